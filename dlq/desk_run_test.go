package dlq_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
)

var onCall = dlq.Action{Actor: "on-call"}

func preview(w *e2e.World, d *dlq.Desk, verb dlq.Verb, f dlq.Filter) dlq.Preview {
	w.T.Helper()
	p, err := d.Preview(w.T.Context(), verb, f)
	require.NoError(w.T, err)
	return p
}

func start(w *e2e.World, d *dlq.Desk, p dlq.Preview, a dlq.Action) (id string) {
	w.T.Helper()
	ctx, leave := context.WithCancel(w.T.Context())
	defer leave()
	id, err := d.Start(ctx, p.Proposal, a)
	require.NoError(w.T, err)
	return id
}

func awaitRun(w *e2e.World, d *dlq.Desk, id string, reached func(dlq.Run) bool) (run dlq.Run) {
	w.T.Helper()
	e2e.Eventually(w.T, "the run gets there", func() bool {
		var err error
		run, err = d.Run(w.T.Context(), id)
		require.NoError(w.T, err)
		return reached(run)
	})
	return run
}

func hasEnded(run dlq.Run) bool { return run.State != dlq.RunActive }

func named(cases ...dlq.Case) (f dlq.Filter) {
	for _, c := range cases {
		f.IDs = append(f.IDs, c.ID)
	}
	return f
}

func TestAProposalReachesOnlyItsCasesAsTheyWere(t *testing.T) {
	t.Parallel()
	for _, closed := range []int{3, 60} { // few enough to be listed, and too many
		t.Run(fmt.Sprint(closed), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			failOrders(w, "", closed+7)
			d, other := w.Desk(dlq.Config{}), w.Desk(dlq.Config{})
			cases := w.Cases(d, dlq.Filter{})
			w.Act(d.Resolve, named(cases[:closed]...))
			p := preview(w, d, dlq.VerbPurge, dlq.Filter{Statuses: []dlq.Status{dlq.StatusDiscarded}})
			require.Equal(t, closed, p.Done)
			assert.Equal(t, closed, p.Groups[0].Count)

			// Seven enter the filter, one leaves it, and one leaves and comes back.
			w.Act(other.Reopen, named(cases[0]))
			w.Act(other.Resolve, dlq.Filter{})
			w.Act(other.Reopen, named(cases[1]))
			tally, err := other.Perform(t.Context(), p.Proposal, onCall)
			require.NoError(t, err)
			assert.Equal(t, dlq.Tally{Selected: closed, Done: closed - 2, Skipped: 2}, tally)
			tally, err = d.Perform(t.Context(), p.Proposal, onCall)
			require.NoError(t, err)
			assert.Zero(t, tally.Done)
			assert.Len(t, w.Cases(d, dlq.Filter{}), 9)
		})
	}
}

func TestAProposalLeavesOutALetterThatArrivesLateWithAnEarlyTime(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 60)
	d := w.Desk(dlq.Config{})
	p := preview(w, d, dlq.VerbResolve, dlq.Filter{})
	storeLetter(w, "late", "{}")
	assert.Equal(t, dlq.Tally{Selected: 60, Done: 60}, awaitRun(w, d, start(w, d, p, onCall), hasEnded).Tally)
	assert.Equal(t, "late", w.Cases(d, openCases)[0].Reason)
}

func TestAProposalThatWouldNowDoMoreIsRefused(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	fail := foreignClient(w, natsjs.StreamConfig{Name: "LOG"})
	fail("log.a", "kept", natsjs.Msg.Term)
	fail("log.b", "deleted", natsjs.Msg.Term)
	fail("log.c", "kept too", natsjs.Msg.Term)
	w.AwaitCases(d, 3)
	log, err := w.JS.Stream(t.Context(), "LOG")
	require.NoError(t, err)
	require.NoError(t, log.DeleteMsg(t.Context(), 2))
	p := preview(w, d, dlq.VerbRetry, dlq.Filter{})
	assert.Equal(t, []int{0, 3, 2}, []int{p.Done, p.Refused, p.Forceable})

	_, err = w.Desk(dlq.Config{Replay: map[string]string{"LOG/worker": "log.again"}}).Start(t.Context(), p.Proposal, onCall)
	require.ErrorIs(t, err, dlq.ErrOutdated)
	_, err = d.Start(t.Context(), p.Proposal[1:], onCall)
	require.ErrorIs(t, err, dlq.ErrInvalidAction)
	assert.Equal(t, 2, awaitRun(w, d, start(w, d, p, dlq.Action{Actor: "on-call", Force: true}), hasEnded).Done)
}

func TestAProposalHasOneRunOnEveryDesk(t *testing.T) {
	t.Parallel()
	const n = 100
	w := e2e.NewWorld(t)
	failOrders(w, "", n)
	first, second := w.Desk(dlq.Config{}), w.Desk(dlq.Config{})
	p := preview(w, first, dlq.VerbRetry, dlq.Filter{})
	ids := make(chan string)
	for _, d := range []*dlq.Desk{first, second, first, second} {
		go func() {
			id, err := d.Start(t.Context(), p.Proposal, onCall)
			assert.NoError(t, err)
			ids <- id
		}()
	}
	id := e2e.Receive(t, ids)
	assert.Equal(t, []string{id, id, id}, []string{<-ids, <-ids, <-ids})
	for _, d := range []*dlq.Desk{first, second, w.Desk(dlq.Config{})} {
		run := awaitRun(w, d, id, hasEnded)
		assert.Equal(t, []any{dlq.RunFinished, dlq.Tally{Selected: n, Done: n}}, []any{run.State, run.Tally})
	}
	assert.EqualValues(t, n, w.Stream(e2e.EventStream).State.Msgs)
}

func TestARunIsSeenAndStoppedFromAnotherDeskAndEndsWithItsOwn(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 5)
	other := w.Desk(dlq.Config{})
	d, err := dlq.Open(t.Context(), w.Conn(), dlq.Config{})
	require.NoError(t, err)
	slowly := dlq.Action{Actor: "on-call", Rate: 0.001}
	hasBegun := func(run dlq.Run) bool { return run.Done == 1 }

	id := start(w, d, preview(w, d, dlq.VerbRetry, openCases), slowly)
	awaitRun(w, other, id, hasBegun)
	assert.Len(t, w.Cases(other, openCases), 4)
	active, err := other.ActiveRuns(t.Context())
	require.NoError(t, err)
	require.Len(t, active, 1)
	require.NoError(t, other.Stop(t.Context(), active[0].ID, "night-shift"))
	run := awaitRun(w, other, id, hasEnded)
	assert.Equal(t, []any{dlq.RunStopped, "night-shift", 4}, []any{run.State, run.StoppedBy, run.Left()})
	trail, err := other.Audit(t.Context(), dlq.Page{Limit: 1})
	require.NoError(t, err)
	assert.Equal(t, []any{"night-shift", dlq.ResultStopped}, []any{trail.Records[0].Actor, trail.Records[0].Result})

	id = start(w, d, preview(w, d, dlq.VerbRetry, openCases), slowly)
	awaitRun(w, d, id, hasBegun)
	d.Close()
	run = awaitRun(w, other, id, hasEnded)
	assert.Equal(t, []any{dlq.RunInterrupted, 3}, []any{run.State, run.Left()})
	_, err = other.Run(t.Context(), strings.Repeat("a", len(id)))
	assert.ErrorIs(t, err, dlq.ErrNoRun)
}

func TestARunPurgesThoughTheCaseStreamIsFull(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 3)
	d := w.Desk(dlq.Config{})
	w.Act(d.Resolve, dlq.Filter{})
	w.RetuneStream(casesStream, func(c *natsjs.StreamConfig) { c.MaxMsgs = 3 })
	assert.Equal(t, 3, awaitRun(w, d, start(w, d, preview(w, d, dlq.VerbPurge, dlq.Filter{}), onCall), hasEnded).Done)
}

func TestARetryIsRefusedFirstOrToldIfTheAuditLacksRoom(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 3)
	createStreams(w, natsjs.StreamConfig{Name: auditStream, Subjects: []string{auditStream + ".>"}, MaxMsgs: 1, Discard: natsjs.DiscardNew})
	d := w.Desk(dlq.Config{})
	_, err := d.Retry(t.Context(), named(w.Cases(d, openCases)[0]), onCall)
	require.ErrorContains(t, err, "needs 2 records, and the audit stream JETBIND_DLQ_AUDIT has room for about 1")
	assert.Zero(t, w.Stream(e2e.EventStream).State.Msgs)

	// Force takes one case at a time, so the room is gone before the second.
	w.RetuneStream(auditStream, func(c *natsjs.StreamConfig) { c.MaxMsgs = 4 })
	tally, err := d.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call", Force: true, Progress: func(dlq.Record, dlq.Tally) {
		for range 2 {
			_, _ = w.JS.Publish(t.Context(), auditStream+".other", nil) // until it is full
		}
	}})
	require.ErrorContains(t, err, `the result is "done", but the audit lacks it`)
	assert.Equal(t, dlq.Tally{Selected: 3, Done: 2}, tally)
	assert.EqualValues(t, 2, w.Stream(e2e.EventStream).State.Msgs)
	assert.Len(t, w.Cases(d, openCases), 1)
}

func TestAReopenedCaseIsRetriedAnewAndLinksToWhatFollowed(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(dlq.Config{})
	w.Publish(w.ServeOrders("", e2e.RejectOrder), 1)
	first := w.AwaitCases(d, 1)[0]
	assert.Equal(t, dlq.Tally{Selected: 1, Skipped: 1}, w.Act(d.Reopen, named(first)))
	w.Act(d.Retry, named(first))
	w.AwaitCases(d, 2)
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Reopen, named(first)))
	assert.Len(t, w.Cases(w.Desk(dlq.Config{}), openCases), 2)
	w.Act(d.Retry, named(first)) // within the duplicate window of the first retry

	cases := w.AwaitCases(d, 3)
	detail, err := d.Get(t.Context(), first.ID)
	require.NoError(t, err)
	assert.Equal(t, cases[:2], detail.FailedAgain)
	detail, err = d.Get(t.Context(), cases[0].ID)
	require.NoError(t, err)
	assert.Equal(t, first.ID, detail.RetryOf)
	assert.Empty(t, detail.FailedAgain)
}

func TestALetterWithAHeaderNameThatGoRefusesIsRetried(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	// nats.go does not send such names, so this speaks the protocol as another client would.
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", w.Nodes[0].Address())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	const header, body = "NATS/1.0\r\nOrder No: 7\r\nGröße: L\r\n\r\n", `{"id":7}`
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nHPUB %s %d %d\r\n%s\r\n", e2e.CreatedSubject, len(header), len(header+body), header+body)
	require.NoError(t, err)
	m, d := w.ServeOrders("", e2e.RejectOrder), w.Desk(dlq.Config{})
	w.AwaitCases(d, 1)
	require.NoError(t, m.Stop(t.Context()))

	var told string
	tally := w.Act(d.Retry, dlq.Filter{}, func(a *dlq.Action) { a.Progress = func(r dlq.Record, _ dlq.Tally) { told = r.Detail } })
	require.Equal(t, dlq.Tally{Selected: 1, Done: 1}, tally, told)
	assert.Contains(t, told, `the header "Order No" went as Order%20No`)
	var seen e2e.Recorder[e2e.Order]
	w.ServeOrders("", seen.Handle)
	got := seen.Await(t, 1)[0].Header
	assert.Equal(t, []string{"7", "L"}, []string{got.Get("Order%20No"), got.Get("Gr%C3%B6%C3%9Fe")})
}

func TestAProposalIsRefusedIfACaseMayHaveEnteredItsFilterUnseen(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	foreignClient(w, natsjs.StreamConfig{Name: "LOG"})("log.a", "still there", natsjs.Msg.Term)
	for sequence := range 60 {
		w.PublishRaw(wire.Terminated+"GONE.b", fmt.Sprintf(`{"stream":"GONE","consumer":"b","stream_seq":%d}`, sequence+1), nil)
	}
	p := preview(w, d, dlq.VerbResolve, dlq.Filter{Statuses: []dlq.Status{dlq.StatusUnavailable}})
	require.Equal(t, 60, p.Done)

	// One leaves and one enters, so the count is as it was shown.
	w.Act(d.Resolve, named(p.Cases[0]))
	require.NoError(t, w.JS.DeleteStream(t.Context(), "LOG"))
	_, err := d.Perform(t.Context(), p.Proposal, onCall)
	assert.ErrorIs(t, err, dlq.ErrOutdated)
}

func TestALaterLetterOpensItsCaseAgainOnlyIfItCameAfterTheClosing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 1)
	letters, err := w.JS.Stream(t.Context(), e2e.DLQStream)
	require.NoError(t, err)
	first, err := letters.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	maps.DeleteFunc(first.Header, func(name string, _ []string) bool { return wire.IsServerHeader(name) })
	failAgain := func() { w.PublishRaw(e2e.DLQStream, string(first.Data), first.Header) }
	d := w.Desk(dlq.Config{})
	w.Act(d.Retry, openCases)
	failAgain()
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, openCases))
	assert.EqualValues(t, 2, w.Stream(e2e.EventStream).State.Msgs, "the second retry is no duplicate of the first")

	// The first release wrote the time of a case's first letter, however many it had.
	id := w.Cases(d, dlq.Filter{})[0].ID
	w.PublishRaw(casesStream+"."+id, fmt.Sprintf(`{"version":1,"status":"discarded","covers":%q,"token":"t"}`, first.Time.Format(time.RFC3339Nano)), nil)
	assert.Equal(t, dlq.StatusDiscarded, w.Cases(d, dlq.Filter{})[0].Status)
}
