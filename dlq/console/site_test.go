package console_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

const job jetstream.Event[[]byte] = "job"

var everything = []console.Permission{console.Read, console.Manage, console.ReadAudit}

// site is a console below /ops/dlq/, over a service whose jobs fail the first
// time, with their "reason" header as the reason.
type site struct {
	*jetstreamtest.Server
	t       *testing.T
	node    *testbed.Node
	module  *jetstream.Module
	desk    *dlq.Desk
	url     string
	user    atomic.Pointer[console.User]
	retried atomic.Int32
}

func newSite(t *testing.T) *site {
	t.Helper()
	node, err := testbed.NewNode(t.TempDir(), "solo", "")
	require.NoError(t, err)
	require.NoError(t, node.Start())
	t.Cleanup(node.Stop)
	s := &site{Server: jetstreamtest.Connect(t, node.URL()), t: t, node: node}
	cfg := s.Config("jobs")
	cfg.Logger = slog.New(slog.DiscardHandler)
	s.module, err = jetstream.NewModule(cfg)
	require.NoError(t, err)
	job.Handle(s.module, func(_ context.Context, msg *jetstream.Message[[]byte]) error {
		if msg.Header.Get("x-redrive-count") == "" {
			return jetstream.DeadLetter(errors.New(msg.Header.Get("reason")))
		}
		s.retried.Add(1)
		return nil
	})
	s.Start(s.module)

	s.desk, err = dlq.Open(t.Context(), s.Conn(), dlq.Config{})
	require.NoError(t, err)
	t.Cleanup(s.desk.Close)
	mux := http.NewServeMux()
	mux.Handle("/ops/dlq/", console.New(s.desk, console.Config{Identify: func(*http.Request) console.User { return *s.user.Load() }}))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops/dlq/"
	s.grant(everything...)
	return s
}

func (s *site) grant(permissions ...console.Permission) {
	s.user.Store(&console.User{Name: "on-call", Permissions: permissions})
}

// fail makes n cases, and returns the ID of the last.
func (s *site) fail(n int, reason, payload string) string {
	s.t.Helper()
	for range n {
		_, err := job.Publish(s.t.Context(), s.module.Target("jobs"), []byte(payload), jetstream.WithHeader("reason", reason))
		require.NoError(s.t, err)
	}
	s.WaitDrained(s.module)
	return s.cases(dlq.StatusOpen)[0].ID
}

func (s *site) cases(status dlq.Status) []dlq.Case {
	s.t.Helper()
	listing, err := s.desk.List(s.t.Context(), dlq.Filter{Statuses: []dlq.Status{status}}, dlq.Page{})
	require.NoError(s.t, err)
	return listing.Cases
}

// request is a POST if there is a form. header alternates names and values.
func (s *site) request(page string, form url.Values, header ...string) (status int, body string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+page, strings.NewReader(form.Encode()))
	require.NoError(s.t, err)
	if form != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, string(data)
}
