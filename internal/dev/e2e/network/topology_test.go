package network_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

func TestOnlyAClusterThatCanLoseMessagesIsWarnedOf(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, ...string) *e2e.World{"alone": e2e.NewWorld, "cluster": e2e.NewCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := start(t)
			var log strings.Builder
			m := w.Module("", func(cfg *jetstream.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
			w.Start(m)
			require.NoError(t, m.Stop(t.Context()))

			isWarned := strings.Contains(log.String(), "can lose confirmed messages")
			assert.Equal(t, name == "cluster" && w.Minor() < 12, isWarned, log.String())
		})
	}
}

func TestAServiceLeavesALameDuckAndItsCallersSeeNoError(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t, `lame_duck_grace_period: "29s"`)
	lame := w.Nodes[0]
	var seen e2e.Recorder[e2e.Order]
	var warned atomic.Int32
	service := func(node *testbed.Node) *jetstream.Module {
		m := w.Module("events: {stream: {num_replicas: 3}}\ndlq: {stream: {num_replicas: 3}}", func(cfg *jetstream.Config) { cfg.Servers = []string{node.URL()} })
		e2e.OrderCreated.Handle(m, seen.Handle)
		e2e.Quote.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return msg.Data, nil })
		m.Observe(jetstream.Hooks{OnError: func(_ string, err error) {
			if errors.Is(err, jetstream.ErrLameDuck) {
				warned.Add(1)
			}
		}})
		w.Start(m)
		return m
	}
	moving, staying := service(lame), service(w.Nodes[1])

	var stop atomic.Bool
	var sent atomic.Int64
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	for _, m := range []*jetstream.Module{moving, moving, staying, staying} {
		callers.Go(func() {
			for !stop.Load() && !t.Failed() {
				ctx, cancel := context.WithTimeout(t.Context(), e2e.Patience)
				_, callErr := e2e.Quote.Call(ctx, m.Target("orders"), 1)
				_, publishErr := e2e.OrderCreated.Publish(ctx, m.Target("orders"), e2e.Order{ID: int(sent.Add(1))})
				assert.NoError(t, errors.Join(callErr, publishErr))
				cancel()
			}
		})
	}
	seen.Await(t, 100)
	require.NoError(t, lame.EnterLameDuck())
	e2e.Eventually(t, "it has moved", func() bool {
		h := moving.Health()
		return h.Ready && h.Connections[0].Server != lame.Address()
	})
	assert.Positive(t, warned.Load())
	lame.Stop()
	seen.Await(t, int(sent.Load())+100)
	stop.Store(true)
	callers.Wait()
	e2e.Eventually(t, "every order is handled", func() bool { return len(slices.Compact(e2e.SortedIDs(seen.All()))) == int(sent.Load()) })
}

func TestAServiceOnALeafNodeUsesOnlyTheHubsDomain(t *testing.T) {
	t.Parallel()
	port := testbed.FreePort()
	const store = "jetstream { store_dir: $STORE, max_file: 1TB, domain: %s }\n"
	hub := e2e.NewWorld(t, fmt.Sprintf(store+"leafnodes { listen: 127.0.0.1:%d }", "hub", port))
	edge, err := testbed.NewNode(t.TempDir(), "edge", fmt.Sprintf(store+`leafnodes { remotes: [{url: "nats://127.0.0.1:%d"}] }`, "edge", port))
	require.NoError(t, err)
	leaf := e2e.StartWorld(t, edge)
	viaLeaf, err := natsjs.NewWithDomain(leaf.Conn(), "hub")
	require.NoError(t, err)
	e2e.Eventually(t, "the leaf is linked", func() bool {
		_, err := viaLeaf.AccountInfo(t.Context())
		return err == nil
	})

	desk := leaf.Desk(dlq.Config{Domain: "hub", Capture: dlq.StreamConfig{Management: provisioning.Auto}})
	var seen e2e.Recorder[e2e.Order]
	m := leaf.ServeOrders(fmt.Sprintf("domain: hub\nevents: {stream: {allow_msg_schedules: %v}}", hub.Minor() >= 12),
		func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
			if msg.Data.ID == 2 && msg.Header.Get("x-redrive-count") == "" {
				return e2e.RejectOrder(ctx, msg)
			}
			return seen.Handle(ctx, msg)
		})
	leaf.Publish(m, 1, 2)
	leaf.AwaitCases(desk, 1)
	assert.Equal(t, 1, leaf.Act(desk.Retry, dlq.Filter{}).Done)
	assert.Equal(t, []int{1, 2}, e2e.SortedIDs(seen.Await(t, 2)))
	if hub.Minor() >= 12 {
		_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 3}, jetstream.After(time.Second))
		require.NoError(t, err)
		seen.Await(t, 3)
	}

	assert.EqualValues(t, 1, hub.Stream(e2e.DLQStream).State.Msgs)
	own, err := leaf.JS.AccountInfo(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []any{"edge", 0}, []any{own.Domain, own.Streams})
	assert.ErrorContains(t, leaf.BootOnce("domain: hug", e2e.OrderCreated), `domain "hug"`)
}
