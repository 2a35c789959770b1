package expiry

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/link"
)

// site is a real server with the stream S, its consumer "worker", and a watcher
// that logs the losses.
type site struct {
	t       *testing.T
	js      natsjs.JetStream
	watcher *Watcher
	log     strings.Builder
}

func newSite(t *testing.T) *site {
	t.Helper()
	server, err := embedded.Start(embedded.Options(t.TempDir()))
	require.NoError(t, err)
	t.Cleanup(func() { embedded.Stop(server) })
	nc, err := nats.Connect(server.ClientURL())
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	l, err := link.Acquire(nc)
	require.NoError(t, err)
	t.Cleanup(l.Release)

	s := &site{t: t}
	s.js, err = natsjs.New(nc)
	require.NoError(t, err)
	s.watcher = NewWatcher(Options{API: link.API{Link: l}, Stream: "S", Consumer: "worker", Log: slog.New(slog.NewTextHandler(&s.log, nil))})
	return s
}

func (s *site) limit(config natsjs.StreamConfig) {
	s.t.Helper()
	config.Name, config.Subjects = "S", []string{"s.>"}
	_, err := s.js.CreateOrUpdateStream(s.t.Context(), config)
	require.NoError(s.t, err)
}

func (s *site) filter(subject string) {
	s.t.Helper()
	_, err := s.js.CreateOrUpdateConsumer(s.t.Context(), "S", natsjs.ConsumerConfig{Durable: "worker", FilterSubject: subject})
	require.NoError(s.t, err)
}

func (s *site) publish(subject string, n int) {
	s.t.Helper()
	for range n {
		_, err := s.js.Publish(s.t.Context(), subject, nil)
		require.NoError(s.t, err)
	}
}

func (s *site) deleteFirst() {
	s.t.Helper()
	require.NoError(s.t, s.watcher.options.API.Call(s.t.Context(), "STREAM.MSG.DELETE.S", map[string]int{"seq": 1}, nil))
}

func TestAGapThatNoLimitMadeIsNotBlamedOnOneLater(t *testing.T) {
	t.Parallel()
	// Each leaves the messages 2 and 3, with message 1 gone for a reason that is no loss.
	for name, makeGap := range map[string]func(*site){
		"it was deleted by hand": func(s *site) {
			s.limit(natsjs.StreamConfig{MaxAge: time.Hour})
			s.filter("")
			s.publish("s.own", 3)
			s.deleteFirst()
		},
		"the stream had no limit yet": func(s *site) {
			s.limit(natsjs.StreamConfig{})
			s.filter("")
			s.publish("s.own", 3)
			s.deleteFirst()
		},
		"the filter did not take it": func(s *site) {
			s.limit(natsjs.StreamConfig{MaxMsgs: 2})
			s.filter("s.own")
			s.publish("s.other", 1)
			s.publish("s.own", 2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			makeGap(s)
			s.watcher.Check(t.Context())
			s.limit(natsjs.StreamConfig{MaxMsgs: 2})
			s.filter("")
			s.watcher.Check(t.Context())
			require.Empty(t, s.log.String())

			s.publish("s.own", 1)
			s.watcher.Check(t.Context())
			assert.Contains(t, s.log.String(), "first_sequence=2 last_sequence=2")
		})
	}
}
