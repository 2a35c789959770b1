//go:build unix

package keyed_test

import (
	"cmp"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/wire"
)

var (
	storm = flag.Duration("storm", 0, "for how long TestOrderHoldsThroughAStorm injects faults")
	seed  = flag.Uint64("seed", 1, "chooses the faults of the storm")
)

// newKillableWorld runs its servers as processes, so that to stop one is to kill it.
func newKillableWorld(t *testing.T, clustered bool) *e2e.World {
	node, err := testbed.NewNode(t.TempDir(), "solo", "")
	nodes := []*testbed.Node{node}
	if clustered {
		nodes, err = testbed.NewCluster(t.TempDir(), "")
	}
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	for _, node := range nodes {
		node.Binary = cmp.Or(node.Binary, self)
	}
	w := e2e.StartWorld(t, nodes...)
	w.Needs(11)
	return w
}

func TestOrderHoldsThroughTheFaultsOfReplicas(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	w.Needs(11)
	for name, play := range map[string]func(*testing.T){
		"a rolling deploy": func(t *testing.T) {
			f := newFleet(t, w, "rolling", 3).run(2)
			for _, old := range slices.Sorted(maps.Keys(f.replicas)) {
				f.busyReplica()
				f.add()
				f.busyReplica()
				f.stop(old)
			}
			assert.Zero(t, f.finish().repeats)
		},
		"a long handler": func(t *testing.T) { keepsALongHandlerAlive(t, w) },
		"a kill": func(t *testing.T) {
			f := newFleet(t, w, "killed", 1).run(2)
			f.kill(f.busyReplica())
			f.awaitProgress()
			f.finish()
		},
		"a kill, which breaks the order without the fence": func(t *testing.T) {
			f := newFleet(t, w, "fenceless", 1)
			f.script.NoFence = true
			f.slowTakes = time.Hour // There is a breach only if the kill comes before the step's end.
			// The survivor must go on before the dead replica's messages come again, however busy the machine is.
			f.script.YAML = strings.Replace(f.script.YAML, "max_deliver: 20", "max_deliver: 20, ack_wait: 1m", 1)
			f.run(2).kill(f.busyReplica())
			f.awaitProgress()
			breaches := judge(readJournal(f.script.Journal)).breaches
			require.NotEmpty(t, breaches)
			t.Log(breaches[0])
		},
		"a freeze": func(t *testing.T) {
			f := newFleet(t, w, "frozen", 1).run(2)
			victim := f.busyReplica()
			f.freeze(victim)
			f.awaitProgress()
			f.thaw(victim)
			f.busyReplica()
			f.finish()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(t)
		})
	}
}

func TestOrderHoldsThroughALeaderChangeAndTheLossOfTheLeader(t *testing.T) {
	t.Parallel()
	f := newFleet(t, newKillableWorld(t, true), "orders", 2).run(2)
	f.busyReplica()
	f.changeLeader()
	f.awaitProgress()

	leader := f.leader()
	f.busyReplica()
	leader.Stop()
	require.NoError(t, leader.Start())
	f.awaitProgress()
	f.finish()
}

func TestOrderHoldsThroughTheRestartOfASingleServer(t *testing.T) {
	t.Parallel()
	w := newKillableWorld(t, false)
	f := newFleet(t, w, "orders", 1).run(2)
	f.busyReplica()
	w.RestartServer()
	f.awaitProgress()
	f.finish()
}

func TestOrderHoldsThroughAStorm(t *testing.T) {
	if *storm == 0 {
		t.Skip("it runs only with -storm")
	}
	t.Parallel()
	f := newFleet(t, newKillableWorld(t, true), "orders", 3).run(3)
	random := rand.New(rand.NewPCG(*seed, 0))
	pause := func(atMost time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(atMost)))) }
	faults := map[string]func(victim string){
		"stop a replica":    func(victim string) { f.stop(victim); f.add() },
		"kill a replica":    func(victim string) { f.kill(victim); f.add() },
		"freeze a replica":  func(victim string) { f.freeze(victim); pause(8 * time.Second); f.thaw(victim) },
		"change the leader": func(string) { f.changeLeader() },
		"kill the leader": func(string) {
			leader := f.leader()
			leader.Stop()
			pause(3 * time.Second)
			require.NoError(t, leader.Start())
			require.NoError(t, leader.AwaitCurrent())
		},
		"freeze the leader": func(string) {
			leader := f.leader()
			require.NoError(t, leader.Signal(syscall.SIGSTOP))
			pause(12 * time.Second)
			require.NoError(t, leader.Signal(syscall.SIGCONT))
			require.NoError(t, leader.AwaitCurrent())
		},
	}
	names := slices.Sorted(maps.Keys(faults))
	for end := time.Now().Add(*storm); time.Now().Before(end); {
		name, victim := names[random.IntN(len(names))], f.busyReplica()
		t.Log(name)
		faults[name](victim)
	}
	f.finish()
}

func TestOnlyTheMessageThatKillsItsProcessIsDeadLettered(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(11)
	f := newFleet(t, w, "orders", 1)
	f.script.YAML = strings.Replace(f.script.YAML, "max_deliver: 20", "max_deliver: 20, ack_wait: 300ms", 1)
	f.add()
	f.stop("replica1")
	for _, s := range []step{{Key: "a", N: 1}, {Key: "a", N: 2}, {Key: "b", N: 1, Kills: true}, {Key: "b", N: 2}, {Key: "c", N: 1}} {
		f.send(s)
	}
	for w.Stream(f.stream).State.Msgs > 0 {
		require.Less(t, f.born, 15)
		f.add()
		e2e.Eventually(t, "the replica dies, or the stream is empty", func() bool {
			return f.replicas[f.script.Name].HasEnded() || w.Stream(f.stream).State.Msgs == 0
		})
		// This saves waiting for the dead replica's pin to expire.
		_, err := w.Conn().Request("$JS.API.CONSUMER.UNPIN."+f.stream+"."+f.consumer, []byte(`{"group":"jetbind"}`), e2e.Patience)
		require.NoError(t, err)
	}
	assert.Equal(t, map[string]int{"a": 2, "b": 2, "c": 1}, judge(readJournal(f.script.Journal)).reached)
	assert.EqualValues(t, 1, w.Stream(wire.Identity("orders")+"_dlq-stream").State.Msgs)
}
