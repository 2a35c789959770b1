package dlq_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

// storeLetter adds a case to those of the orders service. All fail at the same time.
func storeLetter(w *e2e.World, reason, payload string) {
	w.T.Helper()
	w.PublishRaw(e2e.DLQStream, payload, nats.Header{
		"x-dead-letter-reason": {reason}, "x-original-subject": {e2e.CreatedSubject}, "x-original-stream": {e2e.EventStream},
		"x-failed-at": {"2020-01-02T15:04:05.000Z"},
	})
}

func reasonsOf(cases []dlq.Case) (reasons []string) {
	for _, c := range cases {
		reasons = append(reasons, c.Reason)
	}
	return reasons
}

func TestSearchFindsWhatACaseShows(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	packed, err := msgpack.Codec{}.Marshal(map[string]any{"customer": "Åsa", "total": 70000})
	require.NoError(t, err)
	storeLetter(w, "compact", `{"customer":"customer-21","total":10.5}`)
	storeLetter(w, "near", `{"customer":"customer-210","total":10.55}`)
	storeLetter(w, "escaped", `{"customer":"Zo\u00eb \u0026 \ud83d\ude00","motto":"say \"hi\"","name":"Ann "}`)
	storeLetter(w, "spaced", "{ \"items\" : [ 1 ,\n\t2 ] }")
	storeLetter(w, "packed", string(packed))
	storeLetter(w, "plain", `copy C:\new\table`)
	d := w.Desk(dlq.Config{})
	cases := w.Cases(d, dlq.Filter{})

	for want, filters := range map[string][]dlq.Filter{
		"compact": {
			{Text: `"customer": "customer-21"`}, {Text: `  "customer": "customer-21",   "total": 10.5 `}, {Text: "10.50"},
			{Path: "$.customer", Value: `"customer-21"`}, {Path: "$.customer", Value: `"customer-21",`}, {Path: "$.customer", Value: "customer-21 "},
			{Path: "$.total", Value: "10.50"}, {Path: "$.total", Value: "1.05e1"},
		},
		"escaped": {
			{Text: "zoë"}, {Text: "&"}, {Text: "😀"}, {Text: `Zo\u00eb`}, {Text: `say "hi"`}, {Text: `"motto": "say \"hi\""`},
			{Path: "$.customer", Value: "Zoë & 😀"}, {Path: "$.motto", Value: `say "hi"`}, {Path: "$.motto", Value: `"say \"hi\""`},
			{Path: "$.name", Value: "Ann "}, {Path: "$.name", Value: `"Ann "`},
		},
		"spaced": {{Text: `"items":[1,2]`}},
		"packed": {{Text: `"customer": "Åsa"`}, {Text: "70000"}, {Path: "$[?@ > 60000]"}},
		"plain":  {{Text: `C:\new`}, {Text: "table"}, {Text: cases[0].ID + " "}, {Reason: cases[0].ID}},
	} {
		for _, f := range filters {
			assert.Equal(t, []string{want}, reasonsOf(w.Cases(d, f)), "%+v", f)
		}
	}
	for pattern, want := range map[string]int{"order.created": 6, "order.*": 6, "*.ev.>": 6, "created": 0, "order.paid": 0} {
		assert.Len(t, w.Cases(d, dlq.Filter{Subject: pattern}), want, pattern)
	}
	_, err = d.List(t.Context(), dlq.Filter{Text: " "}, dlq.Page{})
	require.ErrorIs(t, err, dlq.ErrInvalidFilter)

	detail, err := d.Get(t.Context(), cases[1].ID)
	require.NoError(t, err)
	assert.JSONEq(t, `{"customer":"Åsa","total":70000}`, string(detail.Readable()))
	assert.Equal(t, packed, detail.Data)
}

func TestPagingGoesOnFromTheLastCaseSeen(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	for i := range 9 {
		storeLetter(w, fmt.Sprint(9-i), "")
	}
	d := w.Desk(dlq.Config{})
	turn := func(page dlq.Page, want ...string) dlq.Listing {
		t.Helper()
		page.Limit = 3
		listing, err := d.List(t.Context(), openCases, page)
		require.NoError(t, err)
		require.Equal(t, want, reasonsOf(listing.Cases))
		return listing
	}
	first := turn(dlq.Page{}, "1", "2", "3")
	storeLetter(w, "new", "")
	second := turn(dlq.Page{After: first.Older}, "4", "5", "6")
	assert.Equal(t, []int{4, 10}, []int{second.Offset, second.Total})
	w.Act(d.Resolve, named(second.Cases...))
	third := turn(dlq.Page{After: second.Older}, "7", "8", "9")
	assert.Empty(t, third.Older)

	w.Act(d.Resolve, named(third.Cases...))
	beyond := turn(dlq.Page{After: second.Older})
	back := turn(dlq.Page{Before: beyond.Newer}, "1", "2", "3")
	assert.Empty(t, turn(dlq.Page{Before: back.Newer}, "new", "1", "2").Newer)

	top, err := d.Audit(t.Context(), dlq.Page{Limit: 4})
	require.NoError(t, err)
	w.Act(d.Resolve, dlq.Filter{})
	rest, err := d.Audit(t.Context(), dlq.Page{After: top.Older, Limit: 4})
	require.NoError(t, err)
	again, err := d.Audit(t.Context(), dlq.Page{Before: rest.Newer, Limit: 4})
	require.NoError(t, err)
	assert.Equal(t, []any{9, "", top.Records}, []any{rest.Offset, rest.Older, again.Records})
}
