package scheduling

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

func newWatcher(t *testing.T, s Store, ticks *Ticks) *Watcher {
	return &Watcher{
		Store: s, Ticks: ticks, Handles: func(subject string) bool { return subject != "sched.foreign" },
		Log: slog.New(slog.NewTextHandler(t.Output(), nil)), grace: 700 * time.Millisecond,
	}
}

// eventually polls on the test's goroutine, so condition may use require.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for deadline := time.Now().Add(patience); !condition(); <-poll.C {
		require.True(t, time.Now().Before(deadline), "timed out waiting until "+what)
	}
}

func stored(t *testing.T, s Store, filter string) (all []*link.Stored) {
	t.Helper()
	for from := uint64(1); ; from = all[len(all)-1].Sequence + 1 {
		msg, err := s.get(t.Context(), link.Query{Sequence: from, Next: filter})
		require.NoError(t, err)
		if msg == nil {
			return all
		}
		all = append(all, msg)
	}
}

func bodies(messages []*link.Stored) (all []string) {
	for _, msg := range messages {
		all = append(all, string(msg.Data))
	}
	return all
}

func hold(t *testing.T, s Store, once Once) {
	t.Helper()
	msg, err := skewed(s, "", 0).Holder(t.Context(), once)
	require.NoError(t, err)
	_, err = s.API.Publish(t.Context(), msg)
	require.NoError(t, err)
}

// newSmallStore returns one in an account with little storage.
func newSmallStore(t *testing.T) Store {
	t.Helper()
	node, err := testbed.NewNode(t.TempDir(), "solo", "accounts {A {jetstream: {max_file: 200KB}, users: [{user: a, password: a}]}}\nno_auth_user: a")
	require.NoError(t, err)
	node.Binary = ""
	t.Cleanup(node.Stop)
	require.NoError(t, node.Start())
	s := storeAt(t, node.URL(), true)
	require.NoError(t, s.API.Call(t.Context(), "STREAM.CREATE.BALLAST", natsjs.StreamConfig{Name: "BALLAST"}, nil))
	return s
}

// fill uses up the account's storage, and returns the way to free it.
func fill(t *testing.T, s Store) (free func()) {
	t.Helper()
	for size := 128 << 10; size > 0; {
		if _, err := s.API.Publish(t.Context(), &nats.Msg{Subject: "BALLAST", Data: make([]byte, size)}); err != nil {
			require.ErrorIs(t, err, link.ErrFull)
			size /= 2
		}
	}
	return func() { require.NoError(t, s.API.Call(t.Context(), "STREAM.PURGE.BALLAST", nil, nil)) }
}

func TestOverdueOneShotsFireOnceWhenThereIsRoom(t *testing.T) {
	t.Parallel()
	s, ctx := newSmallStore(t), t.Context()
	for _, key := range []string{"kept", "cancelled", "replaced", "also kept"} {
		hold(t, s, later(wire.Escape(key, ""), 1500*time.Millisecond))
	}
	hold(t, s, later("far", time.Hour))
	foreign := later("foreign", 1500*time.Millisecond)
	foreign.Msg.Subject = "sched.foreign"
	hold(t, s, foreign)
	far := last(t, s, "_cron.later.far")
	free := fill(t, s)

	replicas := []*Watcher{newWatcher(t, s, nil), newWatcher(t, s, nil)}
	for _, w := range replicas {
		eventually(t, "it warns", func() bool { return w.Round(ctx) != "" && len(w.suspects) == 4 })
		assert.Contains(t, w.Round(ctx), "overdue (4 found")
	}
	assert.Empty(t, stored(t, s, "sched.>"))

	free()
	require.NoError(t, Cancel(ctx, s.API, s.Prefix, "_cron.later.cancelled"))
	hold(t, s, later("replaced", time.Hour))
	replacement := last(t, s, "_cron.later.replaced")
	eventually(t, "nothing is overdue", func() bool {
		warnings := replicas[0].Round(ctx) + replicas[1].Round(ctx)
		return warnings == "" && len(replicas[0].suspects)+len(replicas[1].suspects) == 0 && len(stored(t, s, "_cron.later.*")) == 3
	})
	fired := stored(t, s, "sched.>")
	assert.ElementsMatch(t, []string{"kept", wire.Escape("also kept", "")}, bodies(fired))
	assert.Equal(t, string(fired[0].Data)+"1.5s", wire.FirstID(fired[0].Header))
	assert.Equal(t, far, last(t, s, far.Subject))
	assert.Equal(t, replacement, last(t, s, replacement.Subject))
}

// The holder may change between the watcher's read and its write.
func TestRewriteYieldsToAnyChange(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	for name, change := range map[string]func(subject string){
		"replaced":  func(string) { hold(t, s, later("replaced", 2*time.Hour)) },
		"cancelled": func(subject string) { require.NoError(t, Cancel(ctx, s.API, s.Prefix, subject)) },
		"fired": func(subject string) {
			hold(t, s, later("fired", 0))
			eventually(t, "it has fired", func() bool { return last(t, s, subject) == nil })
		},
	} {
		hold(t, s, later(name, time.Hour))
		read := last(t, s, "_cron.later."+name)
		change(read.Subject)
		_, err := s.API.Publish(ctx, rewritten(read))
		assert.True(t, isConflict(err), "%s: %v", name, err)
	}
}

func TestRepeatingHolderResumesWithOneTickForThoseMissed(t *testing.T) {
	t.Parallel()
	s, ctx := newSmallStore(t), t.Context()
	soon := time.Now().UTC().Add(2 * time.Second)
	daily := fmt.Sprintf("%d %d %d * * *", soon.Second(), soon.Minute(), soon.Hour())
	require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + "daily", Pattern: "daily", When: daily}))
	require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + "often", Pattern: "often", When: "@every 2s"}))
	free := fill(t, s)

	replicas := []*Watcher{newWatcher(t, s, NewTicks(s)), newWatcher(t, s, NewTicks(s))}
	for _, w := range replicas {
		eventually(t, "it warns", func() bool { return w.Round(ctx) != "" && len(w.suspects) == 2 })
	}
	assert.Empty(t, stored(t, s, "sched.>"))
	free()
	eventually(t, "it ticks again", func() bool {
		return replicas[0].Round(ctx)+replicas[1].Round(ctx) == "" && len(stored(t, s, "sched.often")) >= 2
	})
	ticks := stored(t, s, "sched.daily")
	require.Len(t, ticks, 1)
	assert.Empty(t, replicas[0].Ticks.Obsolete(ctx, ticks[0], 1))
}

// consume does with the stored ticks what a replica on a workqueue does.
func consume(t *testing.T, s Store, ticks *Ticks) (handled []*link.Stored) {
	t.Helper()
	for _, tick := range stored(t, s, "sched.>") {
		if ticks.Obsolete(t.Context(), tick, 1) == "" {
			handled = append(handled, tick)
		}
		require.NoError(t, s.API.Call(t.Context(), "STREAM.MSG.DELETE.S", map[string]any{"seq": tick.Sequence, "no_erase": true}, nil))
	}
	ticks.Record(t.Context())
	return handled
}

func TestHolderWhoseTicksGoToAnotherReplicaIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, allowTTL := range []bool{true, false} {
		t.Run(fmt.Sprint("allow_msg_ttl ", allowTTL), func(t *testing.T) {
			t.Parallel()
			s, ctx := newStore(t, allowTTL), t.Context()
			busy, idle := newWatcher(t, s, NewTicks(s)), newWatcher(t, s, NewTicks(s))
			busy.Glance(ctx)
			require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + "a", Pattern: "a", When: "@every 2s"}))
			before := last(t, s, "_cron.dyn.a")
			handled := 0
			eventually(t, "two ticks are handled", func() bool {
				handled += len(consume(t, s, busy.Ticks))
				require.Empty(t, idle.Round(ctx))
				return handled >= 2
			})
			assert.Equal(t, before, last(t, s, before.Subject))
		})
	}
}

// No replica ran while the storage was full, and the stream has not been silent since.
func TestRepeatingHolderResumesAfterAnUnseenShortage(t *testing.T) {
	t.Parallel()
	s, ctx := newSmallStore(t), t.Context()
	require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + "a", Pattern: "a", When: "@every 2s"}))
	free := fill(t, s)
	witness := newWatcher(t, s, NewTicks(s))
	eventually(t, "it is overdue", func() bool { return witness.Round(ctx) != "" })
	free()
	require.NoError(t, replica(s, "late", daily).Reconcile(ctx))

	w := newWatcher(t, s, NewTicks(s))
	eventually(t, "it ticks again", func() bool { return w.Round(ctx) == "" && last(t, s, "sched.a") != nil })
}

func TestHoldersAreReadOnceUntilTheyAreDue(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	const far, near = 200, 100
	for i := range far {
		hold(t, s, later(fmt.Sprint("far", i), time.Hour))
	}
	for i := range near {
		hold(t, s, later(fmt.Sprint("near", i), 2*time.Second))
	}
	w := newWatcher(t, s, nil)
	reads, err := s.API.Conn.SubscribeSync("$JS.API.STREAM.MSG.GET.S")
	require.NoError(t, err)
	eventually(t, "the near ones have fired and are forgotten", func() bool {
		require.Empty(t, w.Round(ctx))
		info, err := s.API.Stream(ctx, "S")
		require.NoError(t, err)
		return info.State.LastSeq == far+2*near && w.indexes[0].discovered == info.State.LastSeq && w.entries() == far
	})
	count, _, err := reads.Pending()
	require.NoError(t, err)
	assert.GreaterOrEqual(t, count, far)
	assert.Less(t, count, far+near+near/2)
}
