package sending_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	storedCommands  = "rpc: {mode: jetstream}"
	commandConsumer = "orders__microservice_cmd-consumer"
)

func TestCallerLearnsOfAStoredCommandWhoseDeliveryWasLost(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("rpc: {mode: jetstream, consumer: {ack_wait: 1s}}")
	e2e.DoubleCommand.Handle(m, e2e.DoubleIt)
	w.Start(m)
	require.NoError(t, m.Stop(t.Context()))

	// A pull that nobody reads stands for a link that swallows the delivery.
	lost, err := w.Conn().SubscribeSync(w.Conn().NewInbox())
	require.NoError(t, err)
	require.NoError(t, w.Conn().PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+commandStream+"."+commandConsumer, lost.Subject, nil))
	orders := w.OrdersAsCalled(storedCommands)
	failure := make(chan error, 1)
	go func() {
		_, err := e2e.PatientCall(t, e2e.DoubleCommand, orders, 21)
		failure <- err
	}()
	_, err = lost.NextMsg(e2e.Patience)
	require.NoError(t, err)

	w.Start(m)
	answer, answered := errors.AsType[*jetstream.CommandError](e2e.Receive(t, failure))
	require.True(t, answered)
	assert.Contains(t, answer.Message, "dead letter")
	assert.Equal(t, "21", string(w.AwaitLetters(m, 1)[0].Data))
}

func TestStoredCommandRunsOnceThroughAKilledServer(t *testing.T) {
	t.Parallel()
	const calls = 80
	dir := t.TempDir()
	node, err := testbed.NewNode(dir, "solo", "")
	require.NoError(t, err)
	w := e2e.StartWorld(t, node)
	m := w.Module("rpc: {mode: jetstream, concurrency: 200}", e2e.Quietly)
	var runs atomic.Int64
	early, late := make(chan struct{}), make(chan struct{})
	e2e.DoubleCommand.Handle(m, func(ctx context.Context, msg *jetstream.Message[int]) (int, error) {
		runs.Add(1)
		if msg.Data%2 == 0 {
			<-early
		} else {
			<-late
		}
		return e2e.DoubleIt(ctx, msg)
	})
	w.Start(m)
	orders := w.OrdersAsCalled(storedCommands)
	abandon, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for n := range calls {
		callers.Go(func() { _, _ = e2e.DoubleCommand.Call(abandon, orders, n) }) // a reply may be lost with the server
	}
	e2e.Eventually(t, "every command runs", func() bool { return runs.Load() == calls })

	node.Stop()
	e2e.AwaitReadiness(t, m, false)
	close(early)
	// A kill leaves a consumer's state as it was last written, which may be before any delivery.
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "solo/jetstream/$G/streams", commandStream, "obs", commandConsumer, "o.dat")))
	require.NoError(t, node.Start())
	e2e.AwaitReadiness(t, m, true)
	e2e.Eventually(t, "the server has delivered what it forgot", func() bool {
		return w.Conn().IsConnected() && w.Consumer(commandStream, commandConsumer).NumPending == 0
	})
	close(late)
	e2e.Eventually(t, "the commands have left their stream", func() bool { return w.Stream(commandStream).State.Msgs == 0 })
	cancel()
	callers.Wait()
	assert.EqualValues(t, calls, runs.Load())
	assert.Empty(t, w.DeadLetters(m))
}

// A leader without followers writes each try to its log, and cannot confirm it.
func TestStoredCommandRunsOnceThroughALostQuorum(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	if w.Minor() >= 12 {
		t.Skip("needs a nats-server before 2.12")
	}
	m := w.Module(storedCommands, e2e.Quietly)
	e2e.DoubleCommand.Handle(m, e2e.DoubleIt)
	w.Start(m)
	leader := w.Stream(commandStream).Cluster.Leader
	caller := w.Module("name: gateway\n"+storedCommands, func(cfg *jetstream.Config) {
		i := slices.IndexFunc(w.Nodes, func(n *testbed.Node) bool { return n.Name == leader })
		cfg.Servers = []string{w.Nodes[i].URL()}
	})
	w.Start(caller)
	followers := slices.DeleteFunc(slices.Clone(w.Nodes), func(n *testbed.Node) bool { return n.Name == leader })
	for _, node := range followers {
		node.Stop()
	}

	ctx, cancel := context.WithTimeout(t.Context(), 3*link.AckTimeout)
	defer cancel()
	_, err := e2e.DoubleCommand.Call(ctx, caller.Target("orders"), 21)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	for _, node := range followers {
		require.NoError(t, node.Start())
	}
	e2e.Eventually(t, "a later command is answered", func() bool {
		_, err := e2e.PatientCall(t, e2e.DoubleCommand, caller.Target("orders"), 1)
		return err == nil
	})
	assert.LessOrEqual(t, w.Stream(commandStream).State.LastSeq, uint64(2), "each is stored at most once")
}

func TestCommandResultSurvivesMiddlewareOrIsAnError(t *testing.T) {
	t.Parallel()
	type raw = jetstream.Message[[]byte]
	for name, tc := range map[string]struct {
		wrap     func(context.Context, *raw, jetstream.HandlerFunc) error
		answered bool
	}{
		"fresh context": {func(_ context.Context, msg *raw, next jetstream.HandlerFunc) error {
			return next(context.Background(), msg)
		}, true},
		"fresh message": {func(ctx context.Context, msg *raw, next jetstream.HandlerFunc) error {
			return next(ctx, &raw{Data: msg.Data})
		}, true},
		"both fresh": {func(_ context.Context, msg *raw, next jetstream.HandlerFunc) error {
			return next(context.Background(), &raw{Data: msg.Data})
		}, false},
		"handler skipped": {func(context.Context, *raw, jetstream.HandlerFunc) error { return nil }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			m := w.Module("")
			m.Use(jetstream.Middleware{Handle: func(next jetstream.HandlerFunc) jetstream.HandlerFunc {
				return func(ctx context.Context, msg *raw) error { return tc.wrap(ctx, msg, next) }
			}})
			e2e.DoubleCommand.Handle(m, e2e.DoubleIt)
			w.Start(m)
			if tc.answered {
				e2e.AssertDoubles(t, m.Target("orders"), 21)
				return
			}
			_, err := e2e.PatientCall(t, e2e.DoubleCommand, m.Target("orders"), 21)
			assert.ErrorContains(t, err, "Internal server error")
		})
	}
}
