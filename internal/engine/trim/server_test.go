package trim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// site is a real server with the stream LOG, whose messages are all due.
type site struct {
	link.API
	t      *testing.T
	js     natsjs.JetStream
	config natsjs.StreamConfig
	// ahead is added to the server's clock, as the trimmer sees it.
	ahead time.Duration
	// meddle runs after each listing of the consumers.
	meddle func()
	stop   func()
}

func newSite(t *testing.T, config natsjs.StreamConfig) *site {
	t.Helper()
	return openSite(t, t.TempDir(), config)
}

func openSite(t *testing.T, storeDir string, config natsjs.StreamConfig) *site {
	t.Helper()
	server, err := embedded.Start(embedded.Options(storeDir))
	require.NoError(t, err)
	t.Cleanup(func() { embedded.Stop(server) })
	nc, err := nats.Connect(server.ClientURL())
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	l, err := link.Acquire(nc)
	require.NoError(t, err)
	t.Cleanup(l.Release)

	config.Name, config.Subjects, config.Metadata = "LOG", []string{"log.>"}, map[string]string{wire.Keep: "1h"}
	s := &site{API: link.API{Link: l}, t: t, config: config, ahead: 2 * time.Hour, meddle: func() {}}
	s.stop = func() { embedded.Stop(server) }
	s.js, err = natsjs.New(nc)
	require.NoError(t, err)
	_, err = s.js.CreateStream(t.Context(), config)
	require.NoError(t, err)
	return s
}

func (s *site) Stream(ctx context.Context, name string) (*natsjs.StreamInfo, error) {
	info, err := s.API.Stream(ctx, name)
	if err == nil {
		info.TimeStamp = info.TimeStamp.Add(s.ahead)
	}
	return info, err
}

func (s *site) Consumers(ctx context.Context, stream string) ([]*natsjs.ConsumerInfo, error) {
	defer s.meddle()
	return s.API.Consumers(ctx, stream)
}

func (s *site) publish(subjects ...string) {
	s.t.Helper()
	for _, subject := range subjects {
		_, err := s.js.Publish(s.t.Context(), "log."+subject, nil)
		require.NoError(s.t, err)
	}
}

func (s *site) consumer(config natsjs.ConsumerConfig) natsjs.Consumer {
	s.t.Helper()
	c, err := s.js.CreateOrUpdateConsumer(s.t.Context(), "LOG", config)
	require.NoError(s.t, err)
	return c
}

func (s *site) next(c natsjs.Consumer) natsjs.Msg {
	s.t.Helper()
	msg, err := c.Next()
	require.NoError(s.t, err)
	return msg
}

func (s *site) handle(c natsjs.Consumer, n int) {
	s.t.Helper()
	for range n {
		require.NoError(s.t, s.next(c).DoubleAck(s.t.Context()))
	}
}

func (s *site) trimmer() *trimmer { return &trimmer{Options: Options{Stream: "LOG"}, api: s} }

// trim makes a pass after the wait for one that was held back, and returns what is left.
func (s *site) trim(t *trimmer) []uint64 {
	s.t.Helper()
	s.ahead += 2 * time.Minute
	_, err := t.pass(s.t.Context())
	require.NoError(s.t, err)
	return s.sequences()
}

func (s *site) sequences() []uint64 {
	s.t.Helper()
	left := []uint64{}
	for from := uint64(1); ; {
		m, err := s.Get(s.t.Context(), "LOG", link.Query{Sequence: from, Next: ">"})
		require.NoError(s.t, err)
		if m == nil {
			return left
		}
		left, from = append(left, m.Sequence), m.Sequence+1
	}
}

func TestALogKeepsWhatIsYoungOrUnhandled(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{})
	s.consumer(natsjs.ConsumerConfig{Durable: "idle", FilterSubject: "log.never"})
	s.consumer(natsjs.ConsumerConfig{Name: "onlooker", AckPolicy: natsjs.AckNonePolicy, InactiveThreshold: time.Hour})
	all := s.consumer(natsjs.ConsumerConfig{Durable: "all"})
	s.consumer(natsjs.ConsumerConfig{Durable: "retired", FilterSubject: "log.rare"})
	s.publish("a", "a", "a", "rare", "a")
	s.handle(all, 1)
	inFlight := s.next(all)
	s.handle(all, 3)

	trimmer := s.trimmer()
	s.ahead = 0
	assert.Equal(t, []uint64{1, 2, 3, 4, 5}, s.trim(trimmer), "all are inside keep")
	s.ahead = 2 * time.Hour
	assert.Equal(t, []uint64{2, 3, 4, 5}, s.trim(trimmer), "one is in flight")
	require.NoError(t, inFlight.DoubleAck(t.Context()))
	assert.Equal(t, []uint64{4, 5}, s.trim(trimmer), "one waits for a consumer that is away")
	require.NoError(t, s.js.DeleteConsumer(t.Context(), "LOG", "retired"))
	assert.Equal(t, []uint64{4, 5}, s.trim(trimmer), "its service may be about to make it anew")
	assert.Empty(t, s.trim(trimmer))
}

func TestAnExhaustedMessageStaysUntilItIsRescued(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{})
	bound := s.consumer(natsjs.ConsumerConfig{Durable: "bound", MaxDeliver: 2})
	s.publish("poison")
	for range 2 {
		require.NoError(t, s.next(bound).Nak())
	}
	require.Eventually(t, func() bool {
		_, _ = bound.FetchNoWait(1) // the server gives up at a pull
		info, err := bound.Info(t.Context())
		return err == nil && info.NumAckPending == 0
	}, 30*time.Second, 10*time.Millisecond)
	s.publish("sound")
	s.handle(bound, 1)

	trimmer := s.trimmer()
	assert.Equal(t, []uint64{1, 2}, s.trim(trimmer))
	assert.Contains(t, trimmer.warning(trimmer.obstacle, time.Hour), "consumer bound has messages that used up its max_deliver")
	_, err := s.Conn.Request(wire.AckSubject("LOG", "bound", 1), []byte("+ACK"), 30*time.Second)
	require.NoError(t, err)
	assert.Empty(t, s.trim(trimmer))
	assert.NoError(t, trimmer.obstacle)
}

func TestReplicasTrimAroundAFarSchedule(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{AllowMsgSchedules: true})
	both := s.consumer(natsjs.ConsumerConfig{Durable: "both", FilterSubjects: []string{"log.a", "log.b"}})
	for i := range 2 {
		_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: fmt.Sprint("log.anywhere.", i), Header: nats.Header{
			natsjs.ScheduleHeader: {"@at 2100-01-01T00:00:00Z"}, "Nats-Schedule-Target": {"log.a"},
		}})
		require.NoError(t, err)
		for range 50 {
			s.publish("a")
		}
	}
	s.handle(both, 100)
	s.publish("b")

	var replicas sync.WaitGroup
	for range 4 {
		replicas.Go(func() {
			trimmer := s.trimmer()
			for left := trimmed; left == trimmed; {
				var err error
				left, err = trimmer.pass(t.Context())
				assert.NoError(t, err)
			}
		})
	}
	replicas.Wait()
	assert.Equal(t, []uint64{1, 52, 103}, s.sequences())
	assert.Equal(t, "log.b", s.next(both).Subject())
}

// A server that cannot read a message from its disk answers that there is none.
func TestAMessageThatCannotBeReadIsNotTakenForNoMessage(t *testing.T) {
	t.Parallel()
	// The second message, on log.a, is the one that cannot be read.
	for name, needs := range map[string]struct {
		filters, newest []string
		third           string
	}{
		"a consumer's only message":       {filters: []string{"log.a"}, third: "log.x"},
		"the first on one of two filters": {filters: []string{"log.a", "log.b"}, third: "log.a"},
		"the only on one of two filters":  {filters: []string{"log.a", "log.b"}, third: "log.x"},
		"the newest":                      {filters: []string{"log.never"}, newest: []string{"log.a"}, third: "log.x"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A stream this small keeps each of these messages in a file of its own.
			storeDir, crowded := t.TempDir(), natsjs.StreamConfig{MaxBytes: 125_000}
			s := openSite(t, storeDir, crowded)
			s.consumer(natsjs.ConsumerConfig{Durable: "away", FilterSubjects: needs.filters})
			for _, subject := range []string{"log.x", "log.a", needs.third, "log.x", "log.x", "log.b"} {
				_, err := s.js.Publish(t.Context(), subject, make([]byte, 20_000))
				require.NoError(t, err)
			}
			s.stop() // This empties the server's cache.
			s = openSite(t, storeDir, crowded)
			file := filepath.Join(storeDir, "jetstream", "$G", "streams", "LOG", "msgs", "2.blk")
			require.NoError(t, os.Rename(file, file+".away"))
			require.NoError(t, os.Mkdir(file, 0o700))
			// The disk recovers at the second listing, which comes just before a purge.
			listings := 0
			s.meddle = func() {
				listings++
				if listings == 2 {
					require.NoError(t, os.Remove(file))
					require.NoError(t, os.Rename(file+".away", file))
				}
			}

			trimmer := s.trimmer()
			trimmer.Newest = needs.newest
			_, err := trimmer.pass(t.Context())
			assert.ErrorIs(t, err, errUnreadable)
			stream, err := s.Stream(t.Context(), "LOG")
			require.NoError(t, err)
			assert.EqualValues(t, 6, stream.State.Msgs)
		})
	}
}

func TestAChangeDuringAPassStopsIt(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*site){
		"a new consumer": func(s *site) { s.consumer(natsjs.ConsumerConfig{Durable: "new"}) },
		"a wider filter": func(s *site) { s.consumer(natsjs.ConsumerConfig{Durable: "narrow", FilterSubject: "log.*"}) },
		"a recreated stream": func(s *site) {
			require.NoError(s.t, s.js.DeleteStream(s.t.Context(), "LOG"))
			_, err := s.js.CreateStream(s.t.Context(), s.config)
			require.NoError(s.t, err)
			s.consumer(natsjs.ConsumerConfig{Durable: "narrow", FilterSubject: "log.b"})
			s.publish("x", "y")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, natsjs.StreamConfig{})
			s.consumer(natsjs.ConsumerConfig{Durable: "narrow", FilterSubject: "log.b"})
			s.publish("a", "a")
			s.meddle = sync.OnceFunc(func() { change(s) })
			_, err := s.trimmer().pass(t.Context())
			require.ErrorIs(t, err, errChanged)
			assert.Equal(t, []uint64{1, 2}, s.sequences())
		})
	}
}
