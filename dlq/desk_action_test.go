package dlq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"slices"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/status"
)

func forced(a *dlq.Action) { a.Force = true }

var openCases = dlq.Filter{Statuses: []dlq.Status{dlq.StatusOpen}}

// failOrders leaves n dead letters behind, and nothing running.
func failOrders(w *e2e.World, yaml string, n int) {
	w.T.Helper()
	m := w.ServeOrders(yaml, e2e.RejectOrder, e2e.Quietly)
	w.EnqueueOrders(e2e.IDsUpTo(n)...)
	awaitLength(w, e2e.DLQStream, uint64(n))
	require.NoError(w.T, m.Stop(w.T.Context()))
	w.AwaitQueueLength(0)
}

func TestRetryPassesTheDuplicateWindowAndKeepsTheMessagesIdentity(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	var seen e2e.Recorder[e2e.Order]
	m := w.ServeOrders("", func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		_ = seen.Handle(ctx, msg)
		if len(seen.All()) < 3 {
			return jetstream.DeadLetter(errors.New("not yet"))
		}
		return nil
	})
	_, err := e2e.OrderCreated.Publish(t.Context(), m.Target("orders"), e2e.Order{ID: 7}, jetstream.WithID("X"), jetstream.WithHeader("tenant", "acme"))
	require.NoError(t, err)
	first := w.AwaitCases(d, 1)[0]

	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, openCases, func(a *dlq.Action) { a.DryRun = true }))
	assert.Equal(t, dlq.StatusOpen, detail(w, d, first.ID).Status, "a dry run changes nothing")
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, openCases, func(a *dlq.Action) { a.Note = "fixed in 1.4" }))
	second := w.AwaitCases(d, 2)[0]
	assert.Equal(t, []any{dlq.StatusOpen, 1}, []any{second.Status, second.Redrives})
	assert.Equal(t, dlq.Tally{Selected: 2, Done: 1, Skipped: 1}, w.Act(d.Retry, dlq.Filter{}))

	messages := seen.Await(t, 3)
	origin, _ := messages[0].FirstStored()
	last := messages[2]
	position, _ := last.FirstStored()
	assert.Equal(t, []any{"X", "2", "acme", origin}, []any{last.ID(), last.Header.Get(wire.RedriveCount), last.Header.Get("tenant"), position})

	timeline := detail(w, d, first.ID).Timeline
	retried := timeline[len(timeline)-1]
	assert.Equal(t, []string{"on-call", "fixed in 1.4"}, []string{retried.Actor, retried.Note})
	trail, err := d.Audit(t.Context(), dlq.Page{Limit: 2})
	require.NoError(t, err)
	trail, err = d.Audit(t.Context(), dlq.Page{After: trail.Older, Limit: 10})
	require.NoError(t, err)
	require.Len(t, trail.Records, 2)
	assert.Equal(t, 4, trail.Total)
	assert.Equal(t, []any{first.ID, dlq.ResultDone, dlq.ResultRequested}, []any{trail.Records[0].Case, trail.Records[0].Result, trail.Records[1].Result})
	assert.WithinDuration(t, time.Now(), trail.Records[0].Time, time.Minute)

	audit, err := w.JS.Stream(t.Context(), "JETBIND_DLQ_AUDIT")
	require.NoError(t, err)
	assert.Error(t, audit.Purge(t.Context()), "the audit is append-only")
	assert.Error(t, audit.DeleteMsg(t.Context(), 1))
}

func TestARetryThatWouldReachOthersNeedsAReplaySubjectOrForce(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	foreignClient(w, natsjs.StreamConfig{Name: "LOG"})("log.a", "shared", natsjs.Msg.Term)
	foreignClient(w, natsjs.StreamConfig{
		Name: "IN", Retention: natsjs.WorkQueuePolicy, SubjectTransform: &natsjs.SubjectTransformConfig{Source: "in.>", Destination: "stored.>"},
	})("in.a", "transformed", natsjs.Msg.Nak)
	w.AwaitCases(d, 2)
	var why e2e.Journal[string]
	explain := func(a *dlq.Action) { a.Progress = func(r dlq.Record, _ dlq.Tally) { why.Add(r.Detail) } }

	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, w.Act(d.Retry, dlq.Filter{Stream: "LOG"}, explain))
	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, w.Act(d.Retry, dlq.Filter{Stream: "IN"}, explain, forced))
	assert.Contains(t, why.All()[0], "every consumer")
	assert.Contains(t, why.All()[1], "a replay subject for IN/worker")
	assert.Len(t, w.Cases(d, openCases), 2)

	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, dlq.Filter{Stream: "LOG"}, forced))
	assert.EqualValues(t, 2, w.Stream("LOG").State.Msgs)

	replaying := w.Desk(dlq.Config{Replay: map[string]string{"IN/worker": "replay.>"}})
	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, w.Act(replaying.Retry, openCases))

	// The only consumer is on a stream that copies the replay stream under other subjects.
	replay, err := w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "REPLAY", Subjects: []string{"replay.>"}})
	require.NoError(t, err)
	createStreams(w, natsjs.StreamConfig{Name: "COPY", Sources: []*natsjs.StreamSource{{
		Name: "REPLAY", SubjectTransforms: []natsjs.SubjectTransformConfig{{Source: "replay.>", Destination: "copy.>"}},
	}}})
	_, err = w.JS.CreateConsumer(t.Context(), "COPY", natsjs.ConsumerConfig{Durable: "elsewhere", FilterSubject: "replay.>"})
	require.NoError(t, err)
	assert.Equal(t, dlq.Tally{Selected: 1, Refused: 1}, w.Act(replaying.Retry, openCases))
	_, err = w.JS.CreateConsumer(t.Context(), "COPY", natsjs.ConsumerConfig{Durable: "again", FilterSubject: "copy.stored.*"})
	require.NoError(t, err)
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(replaying.Retry, dlq.Filter{Stream: "IN"}))
	copied, err := replay.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, []string{"replay.stored.a", "transformed", "id-transformed"}, []string{copied.Subject, string(copied.Data), copied.Header.Get(wire.OriginalID)})
}

func TestARetryIntoAFullQueueFailsAndLaterSucceeds(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, ...string) *e2e.World{"1": e2e.NewWorld, "3": e2e.NewCluster} {
		t.Run(name+" replicas", func(t *testing.T) {
			t.Parallel()
			w := start(t)
			yaml := "events: {stream: {max_msgs: 1, num_replicas: " + name + "}}"
			failOrders(w, yaml, 1)
			w.EnqueueOrders(2)
			d := w.Desk(dlq.Config{})
			assert.Equal(t, dlq.Tally{Selected: 1, Failed: 1}, w.Act(d.Retry, dlq.Filter{}))
			assert.Contains(t, w.Cases(d, dlq.Filter{})[0].Cause, "the stream is full")

			var seen e2e.Recorder[e2e.Order]
			w.ServeOrders(yaml, seen.Handle)
			w.AwaitQueueLength(0)
			assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, dlq.Filter{}))
			assert.Equal(t, []int{1, 2}, e2e.SortedIDs(seen.Await(t, 2)))
		})
	}
}

func TestResolveLeavesTheSourceMessage(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	foreignClient(w, natsjs.StreamConfig{Name: "JOBS", Retention: natsjs.WorkQueuePolicy})("jobs.a", "job", natsjs.Msg.Nak)
	id := w.AwaitCases(d, 1)[0].ID
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Resolve, dlq.Filter{}))
	assert.Equal(t, dlq.StatusDiscarded, detail(w, d, id).Status)
	assert.EqualValues(t, 1, w.Stream("JOBS").State.Msgs)

	assert.Equal(t, dlq.Tally{Selected: 1, Skipped: 1}, w.Act(d.Retry, dlq.Filter{}))
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, dlq.Filter{IDs: []string{id}}), "named, it can still be retried")
}

func TestTwoOperatorsRetryEachCaseOnce(t *testing.T) {
	t.Parallel()
	const n = 300
	w := e2e.NewWorld(t)
	// With no window to speak of, only the claims keep a second copy out.
	failOrders(w, "events: {stream: {duplicate_window: 100ms}}", n)
	var done atomic.Int64
	var operators sync.WaitGroup
	for i := range 3 {
		d := w.Desk(dlq.Config{})
		w.Cases(d, openCases)
		operators.Go(func() {
			tally, err := d.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: fmt.Sprint("operator ", i)})
			assert.NoError(t, err)
			done.Add(int64(tally.Done))
		})
	}
	operators.Wait()
	assert.EqualValues(t, n, done.Load())
	assert.EqualValues(t, n, w.Stream(e2e.EventStream).State.Msgs)
}

// playOperator prints a line for each case that it has retried.
func playOperator(url string) error {
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	d, err := dlq.Open(context.Background(), nc, dlq.Config{})
	if err == nil {
		_, err = d.Retry(context.Background(), dlq.Filter{}, dlq.Action{Actor: "child", Progress: func(r dlq.Record, _ dlq.Tally) { fmt.Println(r.Case) }})
	}
	return err
}

func TestARetryThatIsKilledAndRerunLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	const n = 900
	w := e2e.NewWorld(t)
	failOrders(w, "", n)
	child := e2e.StartChild(t, "operator", w.URL())
	for range 20 {
		child.NextLine()
	}
	child.Kill()

	d := w.Desk(dlq.Config{})
	assert.Positive(t, w.Act(d.Retry, dlq.Filter{}).Done, "the kill came too late to show anything")
	assert.Empty(t, w.Cases(d, openCases))
	assert.EqualValues(t, n, w.Stream(e2e.EventStream).State.Msgs)
	var seen e2e.Recorder[e2e.Order]
	w.ServeOrders("", seen.Handle)
	e2e.RequireEachRanOnce(t, seen.Await(t, n), n)
}

func TestARateSpacesTheCasesAndACancelKeepsWhatWasDone(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 5)
	d := w.Desk(dlq.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	tally, err := d.Retry(ctx, dlq.Filter{}, dlq.Action{Actor: "on-call", Rate: 0.001, Progress: func(dlq.Record, dlq.Tally) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, dlq.Tally{Selected: 5, Done: 1}, tally)
	assert.Len(t, w.Cases(d, openCases), 4)
}

func TestPurgeMakesRoomInAFullDLQ(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	d := w.Desk(capturing)
	m := w.ServeOrders("dlq: {stream: {max_msgs: 2}}\nevents: {concurrency: 1}", e2e.RejectOrder)
	w.Publish(m, 1, 2, 3)
	e2e.Eventually(t, "a letter is blocked", func() bool { return m.Health().Connections[0].BlockedDeadLetters == 1 })
	cases := w.AwaitCases(d, 2)
	assert.Equal(t, dlq.Tally{Selected: 2, Skipped: 2}, w.Act(d.Purge, dlq.Filter{}), "open cases stay")

	w.Act(d.Resolve, dlq.Filter{IDs: []string{cases[0].ID}})
	assert.Equal(t, dlq.Tally{Selected: 2, Done: 1, Skipped: 1}, w.Act(d.Purge, dlq.Filter{}))
	w.AwaitQueueLength(0)
	assert.Len(t, w.Cases(d, openCases), 2)
	_, err := d.Get(t.Context(), cases[0].ID)
	assert.ErrorIs(t, err, dlq.ErrNotFound)
}

func TestALetterInPartsIsSearchedRetriedAndPurgedWhole(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	body := strings.Repeat("a", 20_000) + "needle"
	var seen e2e.Recorder[[]byte]
	m := w.Module("dlq: {stream: {max_msg_size: 4KiB}}")
	jetstream.Event[[]byte]("big").Handle(m, func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
		if msg.Header.Get(wire.RedriveCount) == "" {
			return jetstream.DeadLetter(errors.New("too big"))
		}
		return seen.Handle(ctx, msg)
	})
	w.Start(m)
	w.PublishRaw(e2e.EventPrefix+"big", body, nil)
	w.AwaitLetters(m, 1)
	d := w.Desk(dlq.Config{})
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(d.Retry, dlq.Filter{Text: "needle"}))
	assert.Equal(t, body, string(seen.Await(t, 1)[0].Data))
	w.Act(d.Purge, dlq.Filter{})
	assert.Zero(t, w.Stream(e2e.DLQStream).State.Msgs)
}

func TestNothingIsDoneThatTheAuditCannotRecord(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	failOrders(w, "", 1)
	d := w.Desk(dlq.Config{Audit: dlq.StreamConfig{MaxBytes: 1}})
	_, err := d.Retry(t.Context(), dlq.Filter{}, dlq.Action{Actor: "on-call"})
	require.ErrorContains(t, err, "--audit-max-bytes")
	_, err = w.Desk(dlq.Config{}).Retry(t.Context(), dlq.Filter{}, dlq.Action{})
	require.ErrorContains(t, err, "actor")
	assert.Zero(t, w.Stream(e2e.EventStream).State.Msgs)

	roomier := w.Desk(dlq.Config{Audit: dlq.StreamConfig{MaxBytes: 1 << 20}})
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(roomier.Retry, dlq.Filter{}))
}

// withPermissionsOf starts a server, and logs in with the permissions that are exported for a desk.
func withPermissionsOf(t *testing.T, desk provisioning.Plan) (*e2e.World, *nats.Conn) {
	t.Helper()
	block := natsconf.PermissionsFor(desk, desk.Connections[0], natsconf.Options{}).String()
	w := e2e.NewWorld(t, e2e.LoginLimitedTo(strings.TrimSuffix(strings.TrimPrefix(block, "permissions: {"), "}\n")))
	nc, err := nats.Connect(w.URL(), nats.UserInfo("service", "secret"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return w, nc
}

func TestADeskSeesWhoHoldsAPartitionOnItsExportedPermissions(t *testing.T) {
	t.Parallel()
	plan, err := dlq.Config{}.Plan()
	require.NoError(t, err)
	w, nc := withPermissionsOf(t, plan)
	w.Needs(11)
	service := w.Module("name: orders")
	e2e.OrderCreated.Handle(service, e2e.AcceptOrder, jetstream.OrderBy(func(msg *jetstream.Message[e2e.Order]) string { return msg.Subject }))
	w.Start(service)
	d, err := dlq.Open(t.Context(), nc, dlq.Config{})
	require.NoError(t, err)
	t.Cleanup(d.Close)
	e2e.Eventually(t, "the lag names the holder", func() bool {
		report, err := d.Lag(t.Context())
		require.NoError(t, err)
		return slices.ContainsFunc(report.Streams, func(s status.Stream) bool {
			return s.Name == e2e.EventStream && s.Consumers[0].Order.Holder != ""
		})
	})
}

func TestADeskWorksOnItsExportedStreamsAndPermissions(t *testing.T) {
	t.Parallel()
	for _, mode := range []provisioning.ManagementMode{provisioning.Auto, provisioning.Manual} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			own := dlq.StreamConfig{Management: mode}
			cfg := dlq.Config{Cases: own, Audit: own, Capture: own}
			service, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
			require.NoError(t, err)
			e2e.OrderCreated.Handle(service, e2e.AcceptOrder)
			servicePlan, err := service.Plan()
			require.NoError(t, err)
			plan, err := cfg.Plan(servicePlan)
			require.NoError(t, err)
			w, nc := withPermissionsOf(t, plan)
			if mode == provisioning.Manual {
				w.ApplyExport(plan.Connections[0])
			}
			d, err := dlq.Open(t.Context(), nc, cfg)
			require.NoError(t, err)
			t.Cleanup(d.Close)
			const n = 300 // enough for it to try a consumer, which it may not create
			failOrders(w, "", n)
			awaitLength(w, captureStream, n)

			assert.Equal(t, dlq.Tally{Selected: n, Done: n}, w.Act(d.Retry, dlq.Filter{Text: "id"}))
			assert.Equal(t, dlq.Tally{Selected: n, Done: n}, w.Act(d.Purge, dlq.Filter{}))
			assert.Equal(t, []uint64{0, 0, 0}, messagesIn(w, e2e.DLQStream, casesStream, captureStream))
			trail, err := d.Audit(t.Context(), dlq.Page{})
			require.NoError(t, err)
			assert.Len(t, trail.Records, 2*n+2)
			_, err = d.Lag(t.Context())
			assert.NoError(t, err)
		})
	}
}

// These bytes are format version 1. They must open in every later version.
func TestStoredCasesAndRecordsOfVersion1Open(t *testing.T) {
	t.Parallel()
	const id = "nejxtbefajtj5vpv-mjx08agz"
	w := e2e.NewWorld(t)
	for _, config := range []natsjs.StreamConfig{
		{Name: e2e.DLQStream}, {Name: "JETBIND_DLQ_CASES", Subjects: []string{"JETBIND_DLQ_CASES.>"}}, {Name: "JETBIND_DLQ_AUDIT", Subjects: []string{"JETBIND_DLQ_AUDIT.>"}},
	} {
		_, err := w.JS.CreateStream(t.Context(), config)
		require.NoError(t, err)
	}
	w.PublishRaw(e2e.DLQStream, `{"id":1}`, nats.Header{
		"x-dead-letter-version": {"1"}, "x-dead-letter-reason": {"boom"}, "x-dead-letter-service": {"orders"}, "x-delivery-count": {"3"},
		"x-original-subject": {e2e.CreatedSubject}, "x-original-stream": {e2e.EventStream}, "x-original-consumer": {e2e.EventConsumer},
		"x-original-sequence": {"7"}, "x-original-stored-at": {"2026-01-02T15:04:05.123456789Z"}, "x-failed-at": {"2026-01-02T15:04:09.000Z"},
	})
	w.PublishRaw("JETBIND_DLQ_CASES."+id, `{"version":1,"status":"failed","cause":"the stream is full","covers":"2026-01-02T15:04:09Z","refusals":1,"token":"t"}`, nil)
	w.PublishRaw("JETBIND_DLQ_AUDIT."+id[:16], `{"version":1,"actor":"on-call","action":"retry","case":"`+id+`","result":"failed","detail":"the stream is full","note":"n"}`, nil)

	detail := detail(w, w.Desk(dlq.Config{}), w.Cases(w.Desk(dlq.Config{}), dlq.Filter{})[0].ID)
	assert.Equal(t, []any{id, dlq.StatusFailed, "the stream is full"}, []any{detail.ID, detail.Status, detail.Cause})
	last := detail.Timeline[len(detail.Timeline)-1]
	assert.Equal(t, dlq.Moment{Time: last.Time, What: "retry failed: the stream is full", Actor: "on-call", Note: "n"}, last)
}
