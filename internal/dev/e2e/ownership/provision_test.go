package ownership_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/jetstream"
)

// watchWrites returns a function that lists the API's writes since the last call.
func watchWrites(w *e2e.World) func() []string {
	sub, err := w.Conn().SubscribeSync("$JS.API.*.*.>")
	require.NoError(w.T, err)
	require.NoError(w.T, w.Conn().Flush())
	return func() (writes []string) {
		require.NoError(w.T, w.Conn().Flush())
		pending, _, err := sub.Pending()
		require.NoError(w.T, err)
		for range pending {
			msg, err := sub.NextMsg(e2e.Patience)
			require.NoError(w.T, err)
			request := strings.TrimPrefix(msg.Subject, "$JS.API.")
			switch strings.Split(request, ".")[1] {
			case "CREATE", "UPDATE", "DELETE", "PURGE", "RESET":
				writes = append(writes, request)
			}
		}
		return writes
	}
}

func TestAutoWritesOnlyWhatIsStatedAndDiffers(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	assert.Equal(t, "orders:default", w.Stream(e2e.EventStream).Config.Metadata["nestjs-jetstream-owner"])
	want := w.RetuneStream(e2e.EventStream, func(c *natsjs.StreamConfig) {
		c.MaxBytes, c.Subjects, c.Metadata["team"] = 1<<20, append(c.Subjects, "legacy.>"), "platform"
	})
	writes := watchWrites(w)
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	assert.Empty(t, writes())

	const stated = "events: {stream: {max_msgs: 77, storage: file}}"
	require.NoError(t, w.BootOnce(stated, e2e.OrderCreated))
	assert.Equal(t, []string{"STREAM.UPDATE." + e2e.EventStream}, writes())
	want.MaxMsgs = 77
	assert.Equal(t, want, w.Stream(e2e.EventStream).Config)

	for _, version := range []string{"", stated, ""} {
		require.NoError(t, w.BootOnce(version, e2e.OrderCreated))
	}
	assert.Empty(t, writes(), "old and new replicas, in turn")
}

func TestNewLimitsDeleteNothingUnhandled(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	for _, limit := range []int{5, -1} {
		require.NoError(t, w.BootOnce(fmt.Sprintf("events: {stream: {max_msgs_per_subject: %d}}", limit), e2e.OrderCreated))
		assert.Equal(t, limit > 0, w.Stream(e2e.EventStream).Config.DiscardNewPerSubject)
	}
	for range 3 {
		w.PublishRaw(e2e.EventPrefix+"order.created", "{}", nil)
	}
	assert.ErrorContains(t, w.BootOnce("events: {stream: {max_msgs: 2}}", e2e.OrderCreated), "evicts-unhandled")
	assert.EqualValues(t, 3, w.Stream(e2e.EventStream).State.Msgs)
}

func TestAnotherServicesStreamKeepsItsOwnerAndLimits(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	const shared = "dlq: false\nevents: {subject_prefix: job, stream: {name: JOBS, max_msgs: %d}}\nname: %s"
	require.NoError(t, w.BootOnce(fmt.Sprintf(shared, 500, "owner"), "a"))
	want := w.Stream("JOBS").Config
	require.NoError(t, w.BootOnce(fmt.Sprintf(shared, 5, "guest"), "b"))
	assert.Equal(t, want, w.Stream("JOBS").Config)
}

func TestImmutableChangeIsNamedAndTouchesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m, _ := w.ServiceFor("events: {stream: {retention: limits}}", e2e.OrderCreated)
	w.Start(m)
	w.Publish(m, 1, 2)
	w.WaitDrained(m)
	require.NoError(t, m.Stop(t.Context()))

	writes := watchWrites(w)
	err := w.BootOnce("events: {stream: {retention: limits, storage: memory, max_msgs: 9}, consumer: {deliver_policy: new}}\ndlq: {stream: {max_msgs: 9}}", e2e.OrderCreated)
	require.Error(t, err)
	assert.Regexp(t, `storage in place\s+wanted: memory\s+found:  file`, err.Error())
	assert.Regexp(t, `deliver_policy in place\s+wanted: new\s+found:  all`, err.Error())
	assert.Empty(t, writes())
	assert.EqualValues(t, 2, w.Consumer(e2e.EventStream, e2e.EventConsumer).AckFloor.Stream)
}

func TestServersRefusalNamesItsCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ server, service, want string }{
		"file storage": {"jetstream {store_dir: $STORE, max_file: 100MB}", "", "too little file storage for max_bytes 512MiB"},
		"memory":       {"", "events: {stream: {storage: memory, max_bytes: 8GiB}}", "too little memory storage for max_bytes 8GiB"},
		"no cluster":   {"", "events: {stream: {num_replicas: 3}}", "num_replicas is 3, but the server is not part of a cluster"},
		"account":      {"accounts {A {users: [{user: a, password: a}]}}\nno_auth_user: a", "", "enable it for this user's account"},
		"server":       {"jetstream: false", "", "JetStream does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert.ErrorContains(t, e2e.NewWorld(t, c.server).BootOnce(c.service, e2e.OrderCreated), c.want)
		})
	}
}

func TestMoreReplicasThanServersIsExplained(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, e2e.NewCluster(t).BootOnce("events: {stream: {num_replicas: 5}}", e2e.OrderCreated), "fewer than num_replicas = 5 servers")
}

func TestStoragePreflightCreatesAllOrNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, "accounts {A {jetstream: {max_file: 600MB}, users: [{user: a, password: a}]}}", "no_auth_user: a")
	const preflight = "provisioning: {preflight_storage_check: true}\n"
	assert.ErrorContains(t, w.BootOnce(preflight, e2e.OrderCreated), "would reserve 768 MiB more file storage, but the account has 600 MiB left")
	assert.Zero(t, w.StreamCount())
	for range 2 { // what is already reserved does not count again
		assert.NoError(t, w.BootOnce(preflight+"dlq: {stream: {max_bytes: 80MiB}}", e2e.OrderCreated))
	}
}

func TestClaimedSubjectsNameTheOtherStream(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	_, err := w.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: "AUDIT", Subjects: []string{e2e.EventPrefix + "audit"}})
	require.NoError(t, err)
	assert.ErrorContains(t, w.BootOnce("", e2e.OrderCreated), "stream AUDIT already takes subjects of "+e2e.EventPrefix+">")
	assert.Equal(t, 1, w.StreamCount())
}

func TestClaimedFilterNamesTheOtherConsumer(t *testing.T) {
	t.Parallel()
	const jobs = "events: {subject_prefix: job, stream: {name: JOBS}}\nname: "
	t.Run("in turn", func(t *testing.T) {
		t.Parallel()
		w := e2e.NewWorld(t)
		require.NoError(t, w.BootOnce(jobs+"all", ">"))
		assert.ErrorContains(t, w.BootOnce(jobs+"mail", "mail"), "consumer all__microservice_ev-consumer already receives job.mail")
	})
	t.Run("at once", func(t *testing.T) {
		t.Parallel()
		w := e2e.NewWorld(t)
		all, _ := w.ServiceFor(jobs+"all", ">")
		mail, _ := w.ServiceFor(jobs+"mail", "mail")
		errs := w.BootTogether(all, mail)
		require.NotEqual(t, errs[0] == nil, errs[1] == nil, "exactly one must fail: %v", errs)
		assert.Regexp(t, `(?s)filter-claimed.*_ev-consumer already receives.*job\.mail`, errors.Join(errs...).Error())
	})
}

func TestBootSummaryHasAnEntryForEachEntity(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	summary := func(yaml string) string {
		var log strings.Builder
		m := w.Module(yaml, func(c *jetstream.Config) { c.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
		e2e.OrderCreated.Handle(m, new(e2e.Recorder[e2e.Order]).Handle)
		w.Start(m)
		require.NoError(t, m.Stop(t.Context()))
		return log.String()
	}
	first := summary("")
	assert.Contains(t, first, e2e.EventStream+`: created" service=orders kind=event storage=file replicas=1`)
	assert.Contains(t, first, `file storage reserved per node" service=orders size="768 MiB"`)
	second := summary("events: {consumer: {max_deliver: 3}}\ndlq: {management: manual}")
	assert.Contains(t, second, e2e.EventStream+": unchanged")
	assert.Contains(t, second, e2e.EventConsumer+": updated (max_deliver: 5 → 3)")
	assert.Contains(t, second, e2e.DLQStream+": external (bound)")
	assert.Contains(t, second, `size="512 MiB"`)
}

func TestTenReplicasOldAndNewBootAtOnce(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	var replicas []*jetstream.Module
	for range 5 {
		old, _ := w.ServiceFor(e2e.ExtPrefix, "kept", "retired")
		next, _ := w.ServiceFor("events: {subject_prefix: ext, consumer: {ack_wait: 20s}}", "kept", "added")
		replicas = append(replicas, old, next)
	}
	require.NoError(t, errors.Join(w.BootTogether(replicas...)...))
	config := w.Consumer(e2e.EventStream, e2e.EventConsumer).Config
	assert.ElementsMatch(t, []string{"ext.added", "ext.kept", "ext.retired"}, config.FilterSubjects)
	assert.Equal(t, 20*time.Second, config.AckWait)
}

func TestFiltersNarrowOnlyWhenPruned(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce(e2e.ExtPrefix, "a", "b", "c"))
	require.NoError(t, w.BootOnce(e2e.ExtPrefix, "a"))
	assert.Len(t, w.Consumer(e2e.EventStream, e2e.EventConsumer).Config.FilterSubjects, 3)
	require.NoError(t, w.BootOnce(e2e.ExtPrefix+"provisioning: {prune_filters: true}", "a"))
	config := w.Consumer(e2e.EventStream, e2e.EventConsumer).Config
	assert.Equal(t, []string{"ext.a"}, natsconfig.Filters(config))
}

func TestWideningAFilterStrandsNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	old, before := w.ServiceFor(e2e.ExtPrefix, "a")
	w.Start(old)
	w.PublishRaw("ext.b", `{"id":1}`, nil)
	w.PublishRaw("ext.a", `{"id":2}`, nil)
	before.Await(t, 1)
	require.NoError(t, old.Stop(t.Context()))

	next, after := w.ServiceFor(e2e.ExtPrefix, "a", "b")
	w.Start(next)
	e2e.Eventually(t, "the queue is empty", func() bool { return w.Stream(e2e.EventStream).State.Msgs == 0 })
	letters := w.DeadLetters(next)
	if w.Minor() >= 14 || len(letters) == 0 {
		assert.Equal(t, []e2e.Order{{ID: 1}}, after.Data())
		assert.Empty(t, letters)
	} else { // the server cannot rewind a consumer
		assert.Equal(t, "ext.b", letters[0].Subject)
	}
}

func TestServiceWithoutHandlersProvisionsNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce("targets: {payments: {events: {patterns: [due]}}}"))
	assert.Zero(t, w.StreamCount())
}
