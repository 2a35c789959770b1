package scheduling

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
)

// TestMain lets the tests add time zones, which the embedded server then knows too.
func TestMain(m *testing.M) {
	testbed.RunManyAtOnce()
	zones, err := os.MkdirTemp("", "zones")
	if err == nil {
		err = os.Setenv("ZONEINFO", zones)
	}
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(zones) }()
	m.Run()
}

// newZone makes a zone whose clocks are moved by shift at a time when they show 02:00.
func newZone(t *testing.T, name string, at time.Time, shift time.Duration) string {
	t.Helper()
	const shown, day = 2 * 60 * 60, 24 * 60 * 60
	offset := int32(shown - at.Unix()%day)
	file := append([]byte("TZif"), make([]byte, 16)...)
	for _, part := range []any{
		[]int32{0, 0, 0, 1, 2, 2}, // one change, two offsets, and two bytes of names
		int32(at.Unix()), uint8(1),
		offset, uint16(0), offset + int32(shift.Seconds()), uint16(0),
		[]byte("T\x00"),
	} {
		var err error
		file, err = binary.Append(file, binary.BigEndian, part)
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("ZONEINFO"), name), file, 0o600))
	return name
}

func TestTimeOfDayThatTheClocksSkipTicksOnce(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	change := time.Now().Add(4 * time.Second).Truncate(time.Second)
	zone := newZone(t, "spring", change, time.Hour)
	for _, name := range []string{"kept", "cancelled", "changed"} {
		require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + name, Pattern: "a", When: "1 0 2 * * *", Zone: zone, Data: []byte(name)}))
	}
	replicas := []*Watcher{newWatcher(t, s, NewTicks(s)), newWatcher(t, s, NewTicks(s))}
	eventually(t, "the stand-ins are stored", func() bool {
		return replicas[0].Round(ctx)+replicas[1].Round(ctx) == "" && len(stored(t, s, "_cron.extra.>")) == 3
	})
	require.NoError(t, s.Cancel(ctx, Dynamic+"cancelled"))
	require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + "changed", Pattern: "a", When: "0 0 12 * * *", Zone: zone}))

	eventually(t, "they have fired", func() bool { return len(stored(t, s, "_cron.extra.>")) == 0 })
	require.Empty(t, newWatcher(t, s, NewTicks(s)).Round(ctx))
	assert.Empty(t, stored(t, s, "_cron.extra.>"), "a replica that started later stored one again")
	handled := consume(t, s, replicas[0].Ticks)
	require.Equal(t, []string{"kept"}, bodies(handled))
	assert.False(t, handled[0].Time.Before(change.Add(time.Second)), "it came early")
}

// The two ticks are an hour apart, so each is made in a zone of its own.
func TestTimeOfDayThatTheClocksRepeatTicksOnce(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	soon := time.Now().Add(2 * time.Second)
	halfPast := soon.Truncate(time.Minute)
	for name, change := range map[string]time.Time{"first": halfPast.Add(30 * time.Minute), "second": halfPast.Add(-30 * time.Minute)} {
		zone := newZone(t, name, change, -time.Hour)
		when := fmt.Sprintf("%d 30 1 * * *", soon.Second())
		require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + name, Pattern: "a", When: when, Zone: zone, TickTTL: -1, Data: []byte(name)}))
	}
	eventually(t, "the server has made both", func() bool { return len(stored(t, s, "sched.a")) == 2 })
	assert.Equal(t, []string{"second"}, bodies(consume(t, s, NewTicks(s))))
}

func TestOnlyANewerTickOfItsOwnScheduleReplacesATick(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	ttls := map[string]time.Duration{"one": 0, "other": 0, "stated": time.Hour, "every": -1}
	for name, ttl := range ttls {
		require.NoError(t, s.Set(ctx, Recurring{Name: Dynamic + name, Pattern: "a", When: "@every 1s", TickTTL: ttl, Data: []byte(name)}))
	}
	eventually(t, "ticks have piled up", func() bool { return len(stored(t, s, "sched.a")) >= 3*len(ttls) })
	for name := range ttls {
		require.NoError(t, s.Cancel(ctx, Dynamic+name))
	}
	eventually(t, "the next would be due", func() bool { return time.Since(last(t, s, "sched.a").Time) > time.Second })
	made := stored(t, s, "sched.a")
	of := func(name string, ticks []*link.Stored) []*link.Stored {
		return slices.DeleteFunc(slices.Clone(ticks), func(tick *link.Stored) bool { return string(tick.Data) != name })
	}
	oldest := of("one", made)[0]
	assert.Empty(t, oldest.Header.Get("Nats-TTL"))
	assert.Equal(t, "3600s", of("stated", made)[0].Header.Get("Nats-TTL"))
	assert.Empty(t, NewTicks(s).Obsolete(ctx, oldest, 2), "a retry was replaced")

	handled := consume(t, s, NewTicks(s))
	for name, ttl := range ttls {
		want := of(name, made)
		if ttl == 0 {
			want = want[len(want)-1:]
		}
		assert.Equal(t, want, of(name, handled), name)
	}
}

// writeOutdated stores a holder as the previous release and nestjs-jetstream do.
func writeOutdated(t *testing.T, s Store, r Recurring) *link.Stored {
	t.Helper()
	header := nats.Header{
		"Nats-Schedule": {r.When}, "Nats-Schedule-Target": {s.TickPrefix + r.Pattern}, "Nats-TTL": {"never"},
		"x-schedule-pattern": {r.Pattern}, "x-schedule-hash": {r.digest()}, "traceparent": {"kept"},
	}
	if r.TickTTL > 0 {
		header.Set("Nats-Schedule-TTL", fmt.Sprintf("%ds", r.TickTTL/time.Second))
	}
	_, err := s.API.Publish(t.Context(), &nats.Msg{Subject: s.Prefix + r.Name, Header: header})
	require.NoError(t, err)
	return last(t, s, s.Prefix+r.Name)
}

func TestOutdatedHoldersLoseOnlyTheDefaultTTL(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	hour := (time.Now().UTC().Hour() + 12) % 23
	cron := Recurring{Name: Declared + "cron", Pattern: "cron", When: fmt.Sprintf("0 0 %d,%d * * *", hour, hour+1)}
	outdated := cron
	outdated.TickTTL = time.Hour
	upgrades := []*link.Stored{
		writeOutdated(t, s, outdated),
		writeOutdated(t, s, Recurring{Name: Dynamic + "interval", Pattern: "a", When: "@every 1s", TickTTL: time.Second}),
	}
	untouched := []*link.Stored{
		writeOutdated(t, s, Recurring{Name: Dynamic + "stated", Pattern: "b", When: "@daily", TickTTL: time.Minute}),
		writeOutdated(t, s, Recurring{Name: Dynamic + "every", Pattern: "b", When: "@daily", TickTTL: -1}),
		writeOutdated(t, s, Recurring{Name: Dynamic + "between", Pattern: "b", When: "@every 3600s", TickTTL: time.Hour}),
	}
	stated := Recurring{Name: Dynamic + "equal", Pattern: "b", When: "@daily", TickTTL: 24 * time.Hour}
	require.NoError(t, s.Set(ctx, stated))
	untouched = append(untouched, last(t, s, s.Prefix+stated.Name))
	require.NoError(t, replica(s, "new", cron).Reconcile(ctx))

	w := newWatcher(t, s, NewTicks(s))
	w.Glance(ctx)
	for _, old := range upgrades {
		eventually(t, old.Subject+" is rewritten", func() bool {
			consume(t, s, w.Ticks)
			return w.Round(ctx) == "" && last(t, s, old.Subject).Sequence != old.Sequence
		})
		header := last(t, s, old.Subject).Header
		assert.Equal(t, []string{"", keepNewest, old.Header.Get(headerHash), "kept"},
			[]string{header.Get(headerTickTTL), header.Get(headerKeep), header.Get(headerHash), header.Get("traceparent")})
	}
	assert.Equal(t, outdated.digest(), cron.resolved(time.Now()).digest(), "others would rewrite it")
	for _, old := range untouched {
		assert.Equal(t, old, last(t, s, old.Subject))
	}
}

func TestStatingTheOldDefaultTTLIsAChangeThatWaitsForOldReplicas(t *testing.T) {
	t.Parallel()
	s, ctx := newStore(t, true), t.Context()
	byDefault := Recurring{Name: Declared + "a", Pattern: "a", When: "@every 60s"}
	stated := byDefault
	stated.TickTTL = time.Minute
	older, newer := replica(s, "older", byDefault), replica(s, "newer", stated)
	require.NoError(t, older.Reconcile(ctx))
	require.NoError(t, newer.Reconcile(ctx))
	assert.Zero(t, s.parse(last(t, s, "_cron.decl.a")).TickTTL)
	require.NoError(t, older.Withdraw(ctx))
	require.NoError(t, newer.Reconcile(ctx))
	assert.Equal(t, time.Minute, s.parse(last(t, s, "_cron.decl.a")).TickTTL)
}
