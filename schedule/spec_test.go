package schedule_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/schedule"
)

// TestMain seeds the properties; -rapid.seed and -rapid.checks still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

const day = 24 * time.Hour

var normalForms = map[schedule.Spec]schedule.Spec{
	{When: "*/15 * * * *"}:                    {When: "0 */15 * * * *"},
	{When: "0,10 * * * * ?"}:                  {When: "0,10 * * * * ?"},
	{When: "\ufeff 0  9 * *\tMON-Fri\r\n"}:    {When: "0 0 9 * * mon-fri"},
	{When: "0 0 29 2 *"}:                      {When: "0 0 0 29 2 *"},
	{When: "@Weekly", Zone: "Asia/Tokyo"}:     {When: "@weekly", Zone: "Asia/Tokyo"},
	{When: "@hourly", TickTTL: time.Second}:   {When: "@hourly", TickTTL: time.Second},
	{When: "@hourly", TickTTL: -time.Hour}:    {When: "@hourly", TickTTL: -1},
	{When: "@EVERY 1h30m"}:                    {When: "@every 5400s"},
	{When: "@at 2030-01-02t17:04:05.5+02:00"}: {When: "@at 2030-01-02T15:04:05.500Z", TickTTL: -1},
}

var mistakes = map[schedule.Spec]string{
	{When: " "}:                             "empty",
	{When: "* * * *"}:                       "not 4",
	{When: "* * * * * * *"}:                 "not 7",
	{When: "60 * * * *"}:                    "above maximum",
	{When: ", * * * * *"}:                   "not a cron field",
	{When: "*-5 * * * *"}:                   "not a cron field",
	{When: "*/0 * * * *"}:                   "positive",
	{When: "0 0 30 2 *"}:                    "never ticks",
	{When: "@often"}:                        "unrecognized",
	{When: "@daily 9"}:                      "unrecognized",
	{When: "CRON_TZ=UTC 0 9 * * *"}:         "as Zone",
	{When: "@every"}:                        "whole seconds",
	{When: "@every 1500ms"}:                 "whole seconds",
	{When: "@every 6M"}:                     "months or minutes",
	{When: "@every -1s"}:                    "whole seconds",
	{When: "@every 2500000h"}:               "100 years",
	{When: "@at tomorrow"}:                  "must be written",
	{When: "@at 0001-01-01T00:00:00Z"}:      "2000 to 2200",
	{When: "@at 9999-01-01T00:00:00Z"}:      "2000 to 2200",
	{When: "@every 1h", Zone: "UTC"}:        "no time zone",
	{When: "@daily", Zone: "+02:00"}:        "IANA",
	{When: "@daily", Zone: "Local"}:         "IANA",
	{When: "@daily", TickTTL: 1}:            "TickTTL",
	{When: "@daily", TickTTL: 90_000 * day}: "TickTTL",
}

func TestNormalize(t *testing.T) {
	t.Parallel()
	for spec, want := range normalForms {
		got, err := spec.Normalize()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for spec, reason := range mistakes {
		_, err := spec.Normalize()
		assert.ErrorContains(t, err, reason, "%+v", spec)
	}
}

// newStore returns one on a real server.
func newStore(t testing.TB) scheduling.Store {
	t.Helper()
	node, err := testbed.NewNode(t.TempDir(), "solo", "")
	require.NoError(t, err)
	t.Cleanup(node.Stop)
	require.NoError(t, node.Start())
	nc, err := nats.Connect(node.URL())
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	l, err := link.Acquire(nc)
	require.NoError(t, err)
	t.Cleanup(l.Release)
	if l.ConnectedVersion().Below(14) {
		t.Skip("needs nats-server 2.14")
	}
	store := scheduling.Store{API: link.API{Link: l}, Stream: "S", Prefix: "_cron.", TickPrefix: "sched."}
	require.NoError(t, store.API.Call(t.Context(), "STREAM.CREATE.S", natsjs.StreamConfig{
		Name: "S", Subjects: []string{"_cron.>", "sched.>"}, Storage: natsjs.MemoryStorage,
		AllowMsgSchedules: true, AllowRollup: true, AllowMsgTTL: true,
	}, nil))
	return store
}

// agrees checks that a spec which Normalize accepts is stable, and that the server takes it.
func agrees(t rapid.TB, set func(scheduling.Recurring) error, spec schedule.Spec) (accepted bool) {
	normal, err := spec.Normalize()
	if err != nil {
		return false
	}
	again, err := normal.Normalize()
	require.NoError(t, err)
	require.Equal(t, normal, again)
	require.NoError(t, set(scheduling.Recurring{Name: "a", Pattern: "a", When: normal.When, Zone: normal.Zone, TickTTL: normal.TickTTL}), "%+v", normal)
	return true
}

func cronField(low, high int, names ...string) *rapid.Generator[string] {
	value := rapid.OneOf(rapid.Map(rapid.IntRange(low, high+1), func(n int) string { return fmt.Sprint(n) }),
		rapid.SampledFrom(append(names, fmt.Sprintf("%02d", low))))
	return rapid.Custom(func(t *rapid.T) string {
		form := rapid.SampledFrom([]string{"*", "a", "?", "*/n", "a/n", "a,b", "a-z", "a-z/n,b"}).Draw(t, "form")
		return strings.NewReplacer("a", value.Draw(t, "a"), "b", value.Draw(t, "b"), "z", fmt.Sprint(high),
			"n", fmt.Sprint(rapid.IntRange(1, 70).Draw(t, "step"))).Replace(form)
	})
}

var whens = rapid.OneOf(
	rapid.Custom(func(t *rapid.T) string {
		var fields []string
		for _, field := range []*rapid.Generator[string]{
			cronField(0, 59), cronField(0, 59), cronField(0, 23), cronField(1, 31), cronField(1, 12, "FEB", "dec"), cronField(0, 6, "Sun", "sat"),
		}[rapid.IntRange(0, 1).Draw(t, "first"):] {
			fields = append(fields, field.Draw(t, "field"))
		}
		return strings.Join(fields, " ")
	}),
	rapid.StringMatching(`@(yearly|annually|monthly|weekly|daily|midnight|HOURLY)|@every [0-9]{1,7}(\.5)?[smh]`),
	rapid.StringMatching(`@at [12][0-2][0-9]{2}-0[1-9]-[12][0-9]T1[0-9]:00:00(\.[0-9]{1,9})?(Z|[+-]0[0-9]:30)`),
)

func TestTheServerTakesWhatNormalizeAccepts(t *testing.T) {
	t.Parallel()
	store := newStore(t)
	set := func(r scheduling.Recurring) error { return store.Set(t.Context(), r) }
	zones := rapid.SampledFrom([]string{"", "", "UTC", "America/New_York", "America/Santiago", "Australia/Lord_Howe"})
	ttls := rapid.SampledFrom([]time.Duration{0, -1, time.Second, 400 * day})
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		if agrees(t, set, schedule.Spec{When: whens.Draw(t, "when"), Zone: zones.Draw(t, "zone"), TickTTL: ttls.Draw(t, "ttl")}) {
			accepted++
		}
	})
	assert.Greater(t, accepted, 20, "too few specs reached the server")
}

func FuzzNormalize(f *testing.F) {
	for spec := range normalForms {
		f.Add(spec.When, spec.Zone, int64(spec.TickTTL))
	}
	for spec := range mistakes {
		f.Add(spec.When, spec.Zone, int64(spec.TickTTL))
	}
	store := newStore(f)
	f.Fuzz(func(t *testing.T, when, zone string, ttl int64) {
		agrees(t, func(r scheduling.Recurring) error { return store.Set(t.Context(), r) }, schedule.Spec{When: when, Zone: zone, TickTTL: time.Duration(ttl)})
	})
}
