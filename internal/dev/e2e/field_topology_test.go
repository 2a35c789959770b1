package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

func TestAServiceLeavesALameDuckAndItsCallersSeeNoError(t *testing.T) {
	t.Parallel()
	w := newCluster(t, `lame_duck_grace_period: "29s"`)
	lame := w.nodes[0]
	var seen recorder[order]
	var warned atomic.Int32
	service := func(node *testbed.Node) *jetstream.Module {
		m := w.module("events: {stream: {num_replicas: 3}}\ndlq: {stream: {num_replicas: 3}}", func(cfg *jetstream.Config) { cfg.Servers = []string{node.URL()} })
		orderCreated.Handle(m, seen.handle)
		quote.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return msg.Data, nil })
		m.Observe(jetstream.Hooks{OnError: func(_ string, err error) {
			if errors.Is(err, jetstream.ErrLameDuck) {
				warned.Add(1)
			}
		}})
		w.Start(m)
		return m
	}
	moving, staying := service(lame), service(w.nodes[1])

	var stop atomic.Bool
	var sent atomic.Int64
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	for _, m := range []*jetstream.Module{moving, moving, staying, staying} {
		callers.Go(func() {
			for !stop.Load() && !t.Failed() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				_, callErr := quote.Call(ctx, m.Target("orders"), 1)
				_, publishErr := orderCreated.Publish(ctx, m.Target("orders"), order{int(sent.Add(1))})
				assert.NoError(t, errors.Join(callErr, publishErr))
				cancel()
			}
		})
	}
	seen.await(t, 100)
	require.NoError(t, lame.EnterLameDuck())
	eventually(t, "it has moved", func() bool {
		h := moving.Health()
		return h.Ready && h.Connections[0].Server != lame.Address()
	})
	assert.Positive(t, warned.Load())
	lame.Stop()
	seen.await(t, int(sent.Load())+100)
	stop.Store(true)
	callers.Wait()
	eventually(t, "every order is handled", func() bool { return len(slices.Compact(sortedIDs(seen.all()))) == int(sent.Load()) })
}

func TestAServiceOnALeafNodeUsesOnlyTheHubsDomain(t *testing.T) {
	t.Parallel()
	port := testbed.FreePort()
	const store = "jetstream { store_dir: $STORE, max_file: 1TB, domain: %s }\n"
	hub := newWorld(t, fmt.Sprintf(store+"leafnodes { listen: 127.0.0.1:%d }", "hub", port))
	edge, err := testbed.NewNode(t.TempDir(), "edge", fmt.Sprintf(store+`leafnodes { remotes: [{url: "nats://127.0.0.1:%d"}] }`, "edge", port))
	require.NoError(t, err)
	leaf := startWorld(t, edge)
	viaLeaf, err := natsjs.NewWithDomain(leaf.Conn(), "hub")
	require.NoError(t, err)
	eventually(t, "the leaf is linked", func() bool {
		_, err := viaLeaf.AccountInfo(t.Context())
		return err == nil
	})

	desk := leaf.desk(dlq.Config{Domain: "hub", Capture: dlq.StreamConfig{Management: provisioning.Auto}})
	var seen recorder[order]
	m := leaf.serveOrders(fmt.Sprintf("domain: hub\nevents: {stream: {allow_msg_schedules: %v}}", hub.minor() >= 12),
		func(ctx context.Context, msg *jetstream.Message[order]) error {
			if msg.Data.ID == 2 && msg.Header.Get("x-redrive-count") == "" {
				return rejectOrder(ctx, msg)
			}
			return seen.handle(ctx, msg)
		})
	leaf.publish(m, 1, 2)
	leaf.awaitCases(desk, 1)
	assert.Equal(t, 1, leaf.act(desk.Retry, dlq.Filter{}).Done)
	assert.Equal(t, []int{1, 2}, sortedIDs(seen.await(t, 2)))
	if hub.minor() >= 12 {
		_, err := orderCreated.Publish(t.Context(), m.Target("orders"), order{3}, jetstream.After(time.Second))
		require.NoError(t, err)
		seen.await(t, 3)
	}

	assert.EqualValues(t, 1, hub.stream(dlqStream).State.Msgs)
	own, err := leaf.js.AccountInfo(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []any{"edge", 0}, []any{own.Domain, own.Streams})
	assert.ErrorContains(t, leaf.bootOnce("domain: hug", orderCreated), `domain "hug"`)
}
