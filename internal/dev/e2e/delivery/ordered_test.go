package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	ledgerPrefix = "orders__microservice.ordered."
	ledgerStream = "orders__microservice_ordered-stream"
)

func ledgerEntries(first, last int) (entries []int) {
	for n := first; n <= last; n++ {
		entries = append(entries, n)
	}
	return entries
}

func followLedger(w *e2e.World, yaml string, handle func(context.Context, *jetstream.Message[int]) error, edits ...func(*jetstream.Config)) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml, edits...)
	jetstream.Ordered[int]("even").Handle(m, handle)
	jetstream.Ordered[int]("odd").Handle(m, handle)
	w.Start(m)
	return m
}

func createLedger(w *e2e.World) {
	w.T.Helper()
	w.PlatformStream(natsjs.StreamConfig{Name: ledgerStream, Subjects: []string{ledgerPrefix + ">"}})
}

func appendToLedger(w *e2e.World, first, last int) {
	w.T.Helper()
	for _, n := range ledgerEntries(first, last) {
		w.PublishRaw(ledgerPrefix+[]string{"even", "odd"}[n%2], fmt.Sprint(n), nil)
	}
}

func assertLedger(t *testing.T, got *e2e.Recorder[int], want ...int) {
	t.Helper()
	got.Await(t, len(want))
	assert.Equal(t, want, got.Data())
}

func TestEveryReplicaHandlesOrderedMessagesOneAtATime(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	createLedger(w)
	appendToLedger(w, 1, 600) // more than one pull brings
	var replicas [2]e2e.Recorder[int]
	for i := range replicas {
		var running atomic.Int32
		followLedger(w, "", func(ctx context.Context, msg *jetstream.Message[int]) error {
			defer running.Add(-1)
			assert.EqualValues(t, 1, running.Add(1))
			return replicas[i].Handle(ctx, msg)
		})
	}
	appendToLedger(w, 601, 700)
	for i := range replicas {
		assertLedger(t, &replicas[i], ledgerEntries(1, 700)...)
	}
}

func TestOrderedGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*e2e.World, *nats.Conn){
		"server restart": func(w *e2e.World, _ *nats.Conn) { w.RestartServer() },
		"reconnect":      func(w *e2e.World, nc *nats.Conn) { require.NoError(w.T, nc.ForceReconnect()) },
		"expired consumer": func(w *e2e.World, _ *nats.Conn) {
			e2e.Eventually(w.T, "the consumer expires", func() bool { return w.Stream(ledgerStream).State.Consumers == 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			nc, err := nats.Connect(w.URL(), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
			require.NoError(t, err)
			t.Cleanup(nc.Close)
			var got e2e.Recorder[int]
			resume := make(chan struct{})
			m := followLedger(w, "ordered: {consumer: {inactive_threshold: 1s}}", func(ctx context.Context, msg *jetstream.Message[int]) error {
				_ = got.Handle(ctx, msg)
				if msg.Data == 50 {
					<-resume
				}
				return nil
			}, func(cfg *jetstream.Config) { cfg.Servers, cfg.Conn = nil, nc })
			appendToLedger(w, 1, 75)
			got.Await(t, 50)
			disturb(w, nc)
			appendToLedger(w, 76, 100)
			close(resume)
			assertLedger(t, &got, ledgerEntries(1, 100)...)
			e2e.Eventually(t, "it is ready", func() bool { return m.Health().Ready })
		})
	}
}

func TestOrderedMissesNothingThatAReconnectDropped(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	createLedger(w)
	appendToLedger(w, 1, 1500)
	nc, err := nats.Connect(w.URL(), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	var got e2e.Recorder[int]
	followLedger(w, "", func(ctx context.Context, msg *jetstream.Message[int]) error {
		if msg.Data%513 == 1 { // the rest of its batch is on the way
			assert.NoError(t, nc.ForceReconnect())
		}
		return got.Handle(ctx, msg)
	}, func(cfg *jetstream.Config) { cfg.Servers, cfg.Conn = nil, nc })
	assertLedger(t, &got, ledgerEntries(1, 1500)...)
}

func TestOrderedFollowsAClusteredMemoryStreamThatStartsOver(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	var got e2e.Recorder[int]
	resume := make(chan struct{})
	followLedger(w, "ordered: {stream: {storage: memory}}", func(ctx context.Context, msg *jetstream.Message[int]) error {
		_ = got.Handle(ctx, msg)
		if msg.Data == 3 {
			<-resume
		}
		return nil
	})
	appendToLedger(w, 1, 3)
	got.Await(t, 3)
	leader := w.Stream(ledgerStream).Cluster.Leader
	for _, node := range w.Nodes {
		if node.Name == leader {
			node.Stop()
			require.NoError(t, node.Start())
			require.NoError(t, node.AwaitCurrent())
		}
	}
	e2e.Eventually(t, "the stream is back", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := w.JS.Publish(ctx, ledgerPrefix+"even", []byte("4"), natsjs.WithMsgID("4"))
		return err == nil
	})
	appendToLedger(w, 5, 8)
	close(resume)
	assertLedger(t, &got, ledgerEntries(1, 8)...)
}

func TestOrderedStartsWhereItIsTold(t *testing.T) {
	t.Parallel()
	for consumer, first := range map[string]int{
		"deliver_policy: all": 1,
		"deliver_policy: by_start_sequence, opt_start_seq: 2":  2,
		"deliver_policy: by_start_time, opt_start_time: THIRD": 3,
		"deliver_policy: last_per_subject":                     4,
		"deliver_policy: last":                                 5,
		"deliver_policy: new":                                  6,
	} {
		t.Run(consumer, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			createLedger(w)
			appendToLedger(w, 1, 3)
			third := w.Stream(ledgerStream).State.LastTime.Format(time.RFC3339Nano)
			appendToLedger(w, 4, 5)
			var got e2e.Recorder[int]
			followLedger(w, "ordered: {consumer: {"+strings.Replace(consumer, "THIRD", `"`+third+`"`, 1)+"}}", got.Handle)
			appendToLedger(w, 6, 6)
			assertLedger(t, &got, ledgerEntries(first, 6)...)
		})
	}
}

func TestOrderedStartDoesNotMoveWhileTheConsumerIsLost(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"new", "last", "last_per_subject"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			var got e2e.Recorder[int]
			m := w.Module("ordered: {consumer: {deliver_policy: " + policy + "}}")
			jetstream.Ordered[int]("*").Handle(m, got.Handle)
			resume := make(chan struct{})
			m.Observe(jetstream.Hooks{OnLoop: func(h jetstream.LoopHealth) {
				if h.State != jetstream.LoopConsuming {
					<-resume
				}
			}})
			w.Start(m)
			stream, err := w.JS.Stream(t.Context(), ledgerStream)
			require.NoError(t, err)
			require.NoError(t, stream.DeleteConsumer(t.Context(), e2e.Receive(t, stream.ConsumerNames(t.Context()).Name())))
			appendToLedger(w, 1, 6)
			close(resume)
			assertLedger(t, &got, ledgerEntries(1, 6)...)
		})
	}
}

func TestOriginalReplayKeepsAGapLongerThanAPull(t *testing.T) {
	t.Parallel()
	const gap = 3 * time.Second
	w := e2e.NewWorld(t)
	createLedger(w)
	appendToLedger(w, 1, 1)
	<-time.After(gap) // it is the test's input
	appendToLedger(w, 2, 2)

	began, times := time.Now(), make(chan time.Time, 2)
	followLedger(w, "ordered: {consumer: {replay_policy: original}}", func(context.Context, *jetstream.Message[int]) error {
		times <- time.Now()
		return nil
	})
	e2e.Receive(t, times)
	assert.GreaterOrEqual(t, e2e.Receive(t, times).Sub(began), gap)
}

func TestFailingOrderedMessageIsRetriedInPlaceAndIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	createLedger(w)
	appendToLedger(w, 1, 4)
	w.PublishRaw(ledgerPrefix+"odd", "undecodable", nil)
	appendToLedger(w, 6, 6)
	var m *jetstream.Module
	for range 2 {
		var got e2e.Recorder[int]
		m = followLedger(w, "ordered: {retry: [1ms], consumer: {max_deliver: 3}}", func(ctx context.Context, msg *jetstream.Message[int]) error {
			_ = got.Handle(ctx, msg)
			switch {
			case msg.Data == 1 && msg.Attempt == 1:
				panic("once")
			case msg.Data == 2:
				return errors.New("always")
			case msg.Data == 3:
				return jetstream.Drop("obsolete")
			}
			return nil
		})
		assertLedger(t, &got, 1, 1, 2, 2, 2, 3, 4, 6)
	}
	letters := w.DeadLetters(m)
	require.Len(t, letters, 2)
	assert.Equal(t, []any{"2", "always", 3}, []any{string(letters[0].Data), letters[0].Reason, letters[0].Attempts})
	assert.Equal(t, "undecodable", string(letters[1].Data))
}

func TestOrderedWaitsForAFullDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var got e2e.Recorder[int]
	m := followLedger(w, "dlq: {stream: {max_msgs: 1}}", func(ctx context.Context, msg *jetstream.Message[int]) error {
		_ = got.Handle(ctx, msg)
		if msg.Data < 3 {
			return jetstream.DeadLetter(errors.New("bad"))
		}
		return nil
	})
	appendToLedger(w, 1, 3)
	e2e.Eventually(t, "a letter is blocked", func() bool { return m.Health().Connections[0].BlockedDeadLetters == 1 })
	assert.Equal(t, []int{1, 2}, got.Data())
	letters, err := w.JS.Stream(t.Context(), e2e.DLQStream)
	require.NoError(t, err)
	require.NoError(t, letters.Purge(t.Context()))
	assertLedger(t, &got, 1, 2, 3)
	assert.Len(t, w.DeadLetters(m), 1)
}

func TestStopFinishesTheOrderedMessageAndStoresItsDeadLetter(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var got e2e.Recorder[int]
	release := make(chan struct{})
	m := followLedger(w, "", func(ctx context.Context, msg *jetstream.Message[int]) error {
		_ = got.Handle(ctx, msg)
		<-release
		return jetstream.DeadLetter(errors.New("bad"))
	})
	appendToLedger(w, 1, 3)
	got.Await(t, 1)
	stopped := make(chan error)
	go func() { stopped <- m.Stop(t.Context()) }()
	e2e.Eventually(t, "it is stopping", func() bool { return m.Health().State == jetstream.Stopping })
	close(release)
	require.NoError(t, e2e.Receive(t, stopped))
	assert.Equal(t, []int{1}, got.Data())
	assert.Len(t, w.DeadLetters(m), 1)
}

func TestStopDoesNotOutwaitAnOrderedRetry(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var got e2e.Recorder[int]
	m := followLedger(w, "ordered: {retry: [1h]}", func(ctx context.Context, msg *jetstream.Message[int]) error {
		_ = got.Handle(ctx, msg)
		return errors.New("not yet")
	})
	appendToLedger(w, 1, 2)
	got.Await(t, 1)
	require.NoError(t, m.Stop(t.Context()))
	assert.Equal(t, []int{1}, got.Data())
	assert.Empty(t, w.DeadLetters(m))
}
