//go:build unix

package keyed_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	fleetKeys = 6
	// slow is how long the step takes that a fault is aimed at.
	slow = 300 * time.Millisecond
)

// fleet is the replicas of one service, each in a process of its own, under a steady
// flow of steps. With one partition they handle events, and with more, broadcasts.
type fleet struct {
	t                *testing.T
	world            *e2e.World
	script           script
	stream, consumer string
	subject          string
	replicas         map[string]*e2e.ChildProcess
	born             int
	slowTakes        time.Duration

	stopFlow func()
	flow     sync.WaitGroup
	slowNext atomic.Bool
	slowN    atomic.Int64 // that of the last slow step, which has the first key
	mu       sync.Mutex
	sent     map[string]int
}

func newFleet(t *testing.T, w *e2e.World, service string, partitions int) *fleet {
	f := &fleet{t: t, world: w, replicas: map[string]*e2e.ChildProcess{}, sent: map[string]int{}, slowTakes: slow}
	var urls []string
	for _, node := range w.Nodes {
		urls = append(urls, node.URL())
	}
	identity, block := wire.Identity(service), "events"
	f.stream, f.consumer, f.subject = identity+"_ev-stream", identity+"_ev-consumer", identity+".ev."+service
	if partitions > 1 {
		block = "broadcast"
		f.stream, f.consumer, f.subject = "broadcast-stream", wire.PartitionConsumer(identity+"_broadcast-consumer", 0, partitions), "broadcast."+service
	}
	f.script = script{
		Service: service, Broadcast: partitions > 1, Journal: filepath.Join(t.TempDir(), "journal"),
		YAML: fmt.Sprintf("name: %s\nservers: [%s]\n%s: {partitions: %d, retry: [50ms], outage_limit: 0, consumer: {max_deliver: 20}}",
			service, strings.Join(urls, ", "), block, partitions),
	}
	return f
}

func (f *fleet) add() {
	f.born++
	f.script.Name = fmt.Sprint("replica", f.born)
	argument, err := json.Marshal(f.script)
	require.NoError(f.t, err)
	child := e2e.StartChild(f.t, "replica", string(argument))
	require.Equal(f.t, "started", child.NextLine())
	f.replicas[f.script.Name] = child
}

// run starts the replicas and the flow.
func (f *fleet) run(replicas int) *fleet {
	for range replicas {
		f.add()
	}
	ctx, cancel := context.WithCancel(f.t.Context())
	f.stopFlow = cancel
	f.t.Cleanup(f.flow.Wait)
	for k := range fleetKeys {
		f.flow.Go(func() {
			for n := 1; backoff.Sleep(ctx, 70*time.Millisecond); n++ {
				next := step{Key: fmt.Sprint("key", k), N: n, Takes: 5 * time.Millisecond}
				if k == 0 && f.slowNext.CompareAndSwap(true, false) {
					next.Takes = f.slowTakes
					f.slowN.Store(int64(n))
				}
				f.send(next)
			}
		})
	}
	return f
}

// send returns once the step is stored, whatever the servers are going through.
func (f *fleet) send(s step) {
	data, _ := json.Marshal(s)
	for {
		ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
		_, err := f.world.JS.Publish(ctx, f.subject, data, natsjs.WithMsgID(fmt.Sprint(f.subject, s.Key, "/", s.N)))
		cancel()
		if err == nil || !backoff.Sleep(f.t.Context(), 50*time.Millisecond) {
			break
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sent[s.Key] = s.N
}

// busyReplica returns the name of a replica just after it has started a slow step.
func (f *fleet) busyReplica() (name string) {
	f.slowN.Store(0)
	f.slowNext.Store(true)
	e2e.Eventually(f.t, "the slow step starts", func() bool {
		n := int(f.slowN.Load())
		for _, e := range readJournal(f.script.Journal) {
			if e.What == started && e.Key == "key0" && e.N == n {
				name = e.Replica
			}
		}
		return name != ""
	})
	return name
}

func (f *fleet) note(what, replica string) {
	entry{What: what, Replica: replica}.appendTo(f.script.Journal)
}

func (f *fleet) kill(name string) {
	f.replicas[name].Kill()
	f.note(killed, name)
	delete(f.replicas, name)
}

func (f *fleet) freeze(name string) {
	require.NoError(f.t, f.replicas[name].Signal(syscall.SIGSTOP))
	time.Sleep(50 * time.Millisecond) // A signal arrives a moment after it is sent.
	f.note(frozen, name)
}

func (f *fleet) thaw(name string) { require.NoError(f.t, f.replicas[name].Signal(syscall.SIGCONT)) }

func (f *fleet) stop(name string) {
	require.NoError(f.t, f.replicas[name].Signal(syscall.SIGTERM))
	require.Equal(f.t, "stopped: <nil>", f.replicas[name].NextLine())
	f.replicas[name].Kill()
	delete(f.replicas, name)
}

// awaitProgress returns once a step that follows the slow one has started.
func (f *fleet) awaitProgress() {
	e2e.Eventually(f.t, "the slow step's key goes on", func() bool {
		return slices.ContainsFunc(readJournal(f.script.Journal), func(e entry) bool {
			return e.Key == "key0" && e.N > int(f.slowN.Load())
		})
	})
}

// finish ends the flow, waits until every step is handled, and checks their order.
func (f *fleet) finish() verdict {
	f.stopFlow()
	f.flow.Wait()
	var v verdict
	e2e.Eventually(f.t, "every step is handled", func() bool {
		v = judge(readJournal(f.script.Journal))
		return len(v.breaches) > 0 || maps.Equal(v.reached, f.sent)
	})
	assert.Empty(f.t, v.breaches)
	f.t.Logf("%d steps of each key, %d repeats, and at most %v between two starts of one key", f.sent["key0"], v.repeats, f.longestPause())
	return v
}

// longestPause is from the last entry of a key to its next start.
func (f *fleet) longestPause() (longest time.Duration) {
	last := map[string]time.Time{}
	for _, e := range readJournal(f.script.Journal) {
		if e.What == started && !last[e.Key].IsZero() {
			longest = max(longest, e.At.Sub(last[e.Key]))
		}
		last[e.Key] = e.At
	}
	return longest.Round(time.Millisecond)
}

// leader returns the server that leads the first partition's consumer.
func (f *fleet) leader() (leader *testbed.Node) {
	e2e.Eventually(f.t, "the consumer has a leader", func() bool {
		ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
		defer cancel()
		c, err := f.world.JS.Consumer(ctx, f.stream, f.consumer)
		for _, node := range f.world.Nodes {
			if err == nil && node.Name == c.CachedInfo().Cluster.Leader {
				leader = node
			}
		}
		return leader != nil
	})
	return leader
}

func (f *fleet) changeLeader() {
	old := f.leader()
	e2e.Eventually(f.t, "the consumer has another leader", func() bool {
		_, _ = f.world.Conn().Request("$JS.API.CONSUMER.LEADER.STEPDOWN."+f.stream+"."+f.consumer, nil, time.Second)
		return f.leader() != old
	})
}
