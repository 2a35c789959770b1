package jetstreamtest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

type Order struct{ Cents int }

const OrderCreated jetstream.Event[Order] = "order.created"

func charge(_ context.Context, msg *jetstream.Message[Order]) error {
	if msg.Data.Cents < 0 {
		return fmt.Errorf("cannot charge %d cents", msg.Data.Cents)
	}
	return nil
}

func TestNegativeOrderIsDeadLettered(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	m, err := jetstream.NewModule(server.Config("orders"))
	require.NoError(t, err)
	OrderCreated.Handle(m, charge)
	server.Start(m)

	_, err = OrderCreated.Publish(t.Context(), m.Target("orders"), Order{Cents: -1})
	require.NoError(t, err)
	server.WaitDrained(m)

	letters := server.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.Equal(t, "cannot charge -1 cents", letters[0].Reason)
	assert.Equal(t, 5, letters[0].Attempts)
}

func TestPlanFileIsCurrent(t *testing.T) {
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"nats://unused"}})
	require.NoError(t, err)
	OrderCreated.Handle(m, charge)
	jetstreamtest.KeepPlanFile(t, m, "testdata/orders.plan.json")
}

func newModule[T any](t *testing.T, cfg jetstream.Config, handle func(context.Context, *jetstream.Message[T]) error) *jetstream.Module {
	t.Helper()
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	jetstream.Event[T](OrderCreated).Handle(m, handle)
	return m
}

func send[T any](t *testing.T, to jetstream.Target, payloads ...T) {
	t.Helper()
	for _, payload := range payloads {
		_, err := jetstream.Event[T](OrderCreated).Publish(t.Context(), to, payload)
		require.NoError(t, err)
	}
}

func TestWaitDrainedOutlastsARetryDelay(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	var handled atomic.Int32
	m := newModule(t, server.Config("orders"), func(_ context.Context, msg *jetstream.Message[Order]) error {
		if msg.Attempt == 1 {
			return jetstream.RetryAfter(300*time.Millisecond, nil)
		}
		handled.Add(1)
		return nil
	})
	server.Start(m)
	send(t, m.Target("orders"), make([]Order, 20)...)

	server.WaitDrained(m)

	assert.EqualValues(t, 20, handled.Load())
	assert.Empty(t, server.DeadLetters(m))
}

func TestDeadLettersAreWholeAndOldestFirst(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	cfg := server.Config("orders")
	cfg.Events.Concurrency = 1
	cfg.DLQ = &jetstream.DLQConfig{Stream: jetstream.StreamConfig{MaxMsgSize: new(int32(4096))}}
	m := newModule(t, cfg, func(context.Context, *jetstream.Message[[]byte]) error {
		return jetstream.DeadLetter(errors.New("refused"))
	})
	server.Start(m)
	payloads := [][]byte{[]byte("first"), bytes.Repeat([]byte("in parts "), 2000), []byte("last")}
	send(t, m.Target("orders"), payloads...)
	server.WaitDrained(m)

	var got [][]byte
	for _, letter := range server.DeadLetters(m) {
		got = append(got, letter.Data)
	}
	assert.Equal(t, payloads, got)
}

func TestEachServerAnswersForItsOwnConnection(t *testing.T) {
	t.Parallel()
	primary, other := jetstreamtest.NewServer(t), jetstreamtest.NewServer(t)
	cfg := primary.Config("orders")
	cfg.Servers, cfg.Connections = nil, map[string]jetstream.ConnectionConfig{
		"default": {Servers: []string{primary.URL()}},
		"other":   {Servers: []string{other.URL()}},
	}
	m := newModule(t, cfg, charge)
	OrderCreated.Handle(m, charge, jetstream.OnConnection("other"))
	primary.Start(m)
	send(t, m.Target("orders").Via("other"), Order{Cents: -1})

	other.WaitDrained(m)

	assert.Len(t, other.DeadLetters(m), 1)
	assert.Empty(t, primary.DeadLetters(m))
}

func TestEverythingEndsWithTheTest(t *testing.T) {
	t.Parallel()
	outer := jetstreamtest.NewServer(t)
	var m *jetstream.Module
	var own, watcher *nats.Conn
	t.Run("inner", func(t *testing.T) {
		server := jetstreamtest.NewServer(t)
		m, own = newModule(t, server.Config("orders"), charge), jetstreamtest.Connect(t, outer.URL()).Conn()
		server.Start(m)
		var err error
		watcher, err = nats.Connect(server.URL(), nats.NoReconnect())
		require.NoError(t, err)
	})

	assert.Equal(t, jetstream.Stopped, m.Health().State)
	assert.True(t, own.IsClosed())
	assert.Eventually(t, watcher.IsClosed, 30*time.Second, 10*time.Millisecond, "the server still runs")
	assert.NoError(t, outer.Conn().Flush(), "Connect does not own its server")
}

// fatalRecorder keeps the failure that would have ended the test.
type fatalRecorder struct {
	testing.TB
	message string
}

func (r *fatalRecorder) Fatal(args ...any) {
	r.message = fmt.Sprint(args...)
	runtime.Goexit()
}

func TestRefusedBootFailsTheTestWithTheReport(t *testing.T) {
	t.Parallel()
	recorder := &fatalRecorder{TB: t}
	server := jetstreamtest.NewServer(recorder)
	cfg := server.Config("orders")
	cfg.Provisioning.Management = jetstream.Manual
	m := newModule(t, cfg, charge)

	var wg sync.WaitGroup
	wg.Go(func() { server.Start(m) })
	wg.Wait()

	assert.Contains(t, recorder.message, "stream-missing")
}
