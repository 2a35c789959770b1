package console_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

const job jetstream.Event[[]byte] = "job"

const dlqStream = "jobs__microservice_dlq-stream"

var everything = []console.Permission{console.Read, console.Manage, console.ReadAudit}

// site is a console below /ops/dlq/, over a service whose jobs fail the first
// time, with their "reason" header as the reason. "poison" and "panic" always fail.
type site struct {
	*jetstreamtest.Server
	t       *testing.T
	world   *e2e.World
	module  *jetstream.Module
	desk    *dlq.Desk
	url     string
	user    atomic.Pointer[console.User]
	retried atomic.Int32
}

func newSite(t *testing.T) *site { return siteOn(t, e2e.NewWorld(t), "name: jobs") }

func siteOn(t *testing.T, w *e2e.World, yaml string) *site {
	t.Helper()
	s := &site{Server: w.Server, t: t, world: w}
	cfg := w.ReadConfig(yaml)
	var err error
	cfg.Events.Retry = []time.Duration{time.Millisecond}
	cfg.Logger = slog.New(slog.DiscardHandler)
	s.module, err = jetstream.NewModule(cfg)
	require.NoError(t, err)
	job.Handle(s.module, func(_ context.Context, msg *jetstream.Message[[]byte]) error {
		if msg.Header.Get("reason") == "panic" {
			panic("out of range")
		}
		if msg.Header.Get("x-redrive-count") == "" || msg.Header.Get("reason") == "poison" {
			return jetstream.DeadLetter(errors.New(msg.Header.Get("reason")))
		}
		s.retried.Add(1)
		return nil
	})
	s.Start(s.module)

	s.serve()
	return s
}

// withNewDesk returns another console of the same account, which has read nothing yet.
func (s *site) withNewDesk() *site {
	other := &site{Server: s.Server, t: s.t, world: s.world}
	other.serve()
	return other
}

func (s *site) serve() {
	s.desk = s.world.Desk(dlq.Config{})
	mux := http.NewServeMux()
	mux.Handle("/ops/dlq/", console.New(s.desk, console.Config{Identify: func(*http.Request) console.User { return *s.user.Load() }}))
	server := httptest.NewServer(mux)
	s.t.Cleanup(server.Close)
	s.url = server.URL + "/ops/dlq/"
	s.grant(everything...)
}

func (s *site) grant(permissions ...console.Permission) {
	s.user.Store(&console.User{Name: "on-call", Permissions: permissions})
}

// fail makes n cases, and returns the ID of the last.
func (s *site) fail(n int, reason, payload string, opts ...jetstream.SendOption) string {
	s.t.Helper()
	for range n {
		_, err := job.Publish(s.t.Context(), s.module.Target("jobs"), []byte(payload), append(opts, jetstream.WithHeader("reason", reason))...)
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

// elsewhere has another operator resolve the oldest n of the open cases.
func (s *site) elsewhere(n int, note string) {
	s.t.Helper()
	open := s.cases(dlq.StatusOpen)
	var ids []string
	for _, c := range open[len(open)-n:] {
		ids = append(ids, c.ID)
	}
	_, err := s.desk.Resolve(s.t.Context(), dlq.Filter{IDs: ids}, dlq.Action{Actor: "night-shift", Note: note})
	require.NoError(s.t, err)
}

// confirmation returns the form with which the page confirms what the query chooses.
func (s *site) confirmation(query string) url.Values {
	s.t.Helper()
	_, page := s.request("confirm?"+query, nil)
	found := regexp.MustCompile(`name="proposal" value="([^"]+)"`).FindStringSubmatch(page)
	require.NotNil(s.t, found, page)
	return url.Values{"proposal": {found[1]}}
}

// failLongAgo stores the letter of an old failure.
func (s *site) failLongAgo(age time.Duration) {
	s.t.Helper()
	s.world.PublishRaw(dlqStream, "{}", nats.Header{
		"x-dead-letter-reason": {"long ago"}, "x-original-subject": {"old"}, "x-original-stream": {"OLD"}, "x-failed-at": {wire.Time(time.Now().Add(-age))},
	})
}
