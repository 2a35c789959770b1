package upgrade_test

import (
	"strconv"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/provisioning"
)

// The IDs under which e6327ee listed the store's cases.
const (
	exhaustedCase = "r3fk8brsssnvxf6n-1gcnnfjv8"
	inPartsCase   = "srqr4qx4y0pv79ch-1gcnnfjvk"
	resolvedCase  = "47y5jmns5c4c4ab3-1gcnnfjvp"
	retriedCase   = "25sbqsjshx9ydckm-1gcnnfjvq"
	broadcastCase = "xf40amsnrggh3ga6-1gcnnfjvt"
	orderedCase   = "61g0499jtf6167rj-1gcnnfjvr"
	advisoryCase  = "faayd13b1974w422-0"
)

var inParts = "poison in parts " + strings.Repeat("0123456789", 104_815)

var storedCases = map[string]struct {
	status       dlq.Status
	failure      dlq.Type
	reason, text string
}{
	exhaustedCase: {dlq.StatusOpen, dlq.TypeMaxDeliveries, "the database is away", "failing"},
	inPartsCase:   {dlq.StatusOpen, dlq.TypeTerminated, "it is poison", inParts},
	resolvedCase:  {dlq.StatusDiscarded, dlq.TypeTerminated, "it is poison", "poison to resolve"},
	retriedCase:   {dlq.StatusRetried, dlq.TypeTerminated, "it is poison", "poison to retry"},
	broadcastCase: {dlq.StatusOpen, dlq.TypeTerminated, "it is poison", "poison price"},
	orderedCase:   {dlq.StatusOpen, dlq.TypeTerminated, "it is poison", "poison entry"},
	advisoryCase:  {dlq.StatusOpen, dlq.TypeTerminated, "unknown format", "foreign"},
}

func (s *site) openDesk() *dlq.Desk {
	s.t.Helper()
	desk, err := dlq.Open(s.t.Context(), s.Conn(), dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}})
	require.NoError(s.t, err)
	s.t.Cleanup(desk.Close)
	return desk
}

// assertStoredCases also proves that the purged case stays away, and that no other appears.
func assertStoredCases(t *testing.T, desk *dlq.Desk) {
	t.Helper()
	listing, err := desk.List(t.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(t, err)
	assert.Empty(t, listing.Warnings)
	assert.Len(t, listing.Cases, len(storedCases))
	for id, want := range storedCases {
		got, err := desk.Get(t.Context(), id)
		require.NoError(t, err, id)
		assert.Equal(t, []any{id, want.status, want.failure, want.reason}, []any{got.ID, got.Status, got.Type, got.Reason})
		intact := strconv.Quote(want.text) == string(got.Data) // too large for assert.Equal to print
		assert.True(t, intact, "case %s has the payload %.60q", id, got.Data)
	}
}

func TestCasesKeepTheirIDsStatusesAndPayloads(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	desk := s.openDesk()
	require.EqualValues(t, 7, s.stream("orders__microservice_dlq-stream").State.Msgs, "six letters, one of them in two parts")
	assertStoredCases(t, desk)

	// The replay fails on the ordered poison again, which is no new case.
	var seen journal
	orders := s.startOrders(&seen)
	seen.await(t, "entry 3")
	s.WaitDrained(orders)
	assertStoredCases(t, desk)
}

func TestTheAuditIsWhole(t *testing.T) {
	t.Parallel()
	desk := openStore(t).openDesk()
	trail, err := desk.Audit(t.Context(), dlq.Page{})
	require.NoError(t, err)
	assert.Len(t, trail.Records, 8, "four actions, each requested and done")
	var done []string
	for _, r := range trail.Records {
		if r.Result == dlq.ResultDone {
			done = append(done, r.Actor+" "+string(r.Action))
		}
	}
	assert.Equal(t, []string{"bob purge", "bob resolve", "ada retry", "ada resolve"}, done)

	resolved, err := desk.Get(t.Context(), resolvedCase)
	require.NoError(t, err)
	last := resolved.Timeline[len(resolved.Timeline)-1]
	assert.Equal(t, []string{"ada", "a test order"}, []string{last.Actor, last.Note})
}

func TestAStoredBroadcastIsRetriedToItsServiceAloneOnceThatIsUpgraded(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	desk := s.openDesk()
	retry := func() dlq.Tally {
		tally, err := desk.Retry(t.Context(), dlq.Filter{IDs: []string{broadcastCase}}, dlq.Action{Actor: "eve"})
		require.NoError(t, err)
		return tally
	}
	last := s.stream("broadcast-stream").State.LastSeq
	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, retry())

	var seen journal
	s.startOrders(&seen)

	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, retry())
	assert.Equal(t, "broadcast.price", seen.await(t, "poison price").Subject)
	assert.Equal(t, last, s.stream("broadcast-stream").State.LastSeq)
}

func TestStoredCasesCanBeRetriedAndPurged(t *testing.T) {
	t.Parallel()
	s := openStore(t)
	desk, operator := s.openDesk(), dlq.Action{Actor: "eve"}
	var seen journal
	s.startOrders(&seen)

	tally, err := desk.Retry(t.Context(), dlq.Filter{IDs: []string{exhaustedCase, inPartsCase, retriedCase}}, operator)
	require.NoError(t, err)
	assert.Equal(t, dlq.Tally{Selected: 3, Done: 2, Skipped: 1}, tally)
	assert.Equal(t, "acme", seen.await(t, "failing").Header.Get("x-tenant"))
	assert.Equal(t, "acme", seen.await(t, inParts).Header.Get("x-tenant"))

	tally, err = desk.Purge(t.Context(), dlq.Filter{}, operator)
	require.NoError(t, err)
	assert.Equal(t, 4, tally.Done)
	listing, err := s.openDesk().List(t.Context(), dlq.Filter{}, dlq.Page{})
	require.NoError(t, err)
	var left []string
	for _, c := range listing.Cases {
		left = append(left, c.ID)
	}
	assert.ElementsMatch(t, []string{broadcastCase, orderedCase, advisoryCase}, left)

	for _, name := range []string{"STREAM_TRACE_DLQ", "JETBIND_DLQ_CASES"} {
		config := s.stream(name).Config
		assert.Zero(t, config.MaxAge, name)
		assert.Equal(t, natsjs.DiscardNew, config.Discard, name)
	}
}
