package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/jetstream"
)

// serviceFor makes a module that records the events of the given patterns.
func (w *world) serviceFor(yaml string, events ...jetstream.Event[order]) (*jetstream.Module, *recorder[order]) {
	w.t.Helper()
	m, handled := w.module(yaml), new(recorder[order])
	for _, event := range events {
		event.Handle(m, handled.handle)
	}
	return m, handled
}

// bootOnce starts and stops a service, and returns the error of its boot.
func (w *world) bootOnce(yaml string, events ...jetstream.Event[order]) error {
	w.t.Helper()
	m, _ := w.serviceFor(yaml, events...)
	err := m.Start(w.t.Context())
	require.NoError(w.t, m.Stop(w.t.Context()))
	return err
}

// bootTogether starts the modules at once, and returns the error of each.
func (w *world) bootTogether(modules ...*jetstream.Module) []error {
	errs := make([]error, len(modules))
	var wg sync.WaitGroup
	for i, m := range modules {
		w.t.Cleanup(func() { assert.NoError(w.t, m.Stop(context.Background())) })
		wg.Go(func() { errs[i] = m.Start(w.t.Context()) })
	}
	wg.Wait()
	return errs
}

// watchWrites returns a function that lists the API's writes since the last call.
func (w *world) watchWrites() func() []string {
	sub, err := w.Conn().SubscribeSync("$JS.API.*.*.>")
	require.NoError(w.t, err)
	require.NoError(w.t, w.Conn().Flush())
	return func() (writes []string) {
		require.NoError(w.t, w.Conn().Flush())
		pending, _, err := sub.Pending()
		require.NoError(w.t, err)
		for range pending {
			msg, err := sub.NextMsg(patience)
			require.NoError(w.t, err)
			request := strings.TrimPrefix(msg.Subject, "$JS.API.")
			switch strings.Split(request, ".")[1] {
			case "CREATE", "UPDATE", "DELETE", "PURGE", "RESET":
				writes = append(writes, request)
			}
		}
		return writes
	}
}

func (w *world) streamCount() int {
	info, err := w.js.AccountInfo(w.t.Context())
	require.NoError(w.t, err)
	return info.Streams
}

func (w *world) retuneStream(name string, edit func(*natsjs.StreamConfig)) natsjs.StreamConfig {
	config := w.stream(name).Config
	edit(&config)
	s, err := w.js.UpdateStream(w.t.Context(), config)
	require.NoError(w.t, err)
	return s.CachedInfo().Config
}

func TestAutoWritesOnlyWhatIsStatedAndDiffers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.bootOnce("", orderCreated))
	assert.Equal(t, "orders:default", w.stream(eventStream).Config.Metadata["nestjs-jetstream-owner"])
	want := w.retuneStream(eventStream, func(c *natsjs.StreamConfig) {
		c.MaxBytes, c.Subjects, c.Metadata["team"] = 1<<20, append(c.Subjects, "legacy.>"), "platform"
	})
	writes := w.watchWrites()
	require.NoError(t, w.bootOnce("", orderCreated))
	assert.Empty(t, writes())

	const stated = "events: {stream: {max_msgs: 77, storage: file}}"
	require.NoError(t, w.bootOnce(stated, orderCreated))
	assert.Equal(t, []string{"STREAM.UPDATE." + eventStream}, writes())
	want.MaxMsgs = 77
	assert.Equal(t, want, w.stream(eventStream).Config)

	for _, version := range []string{"", stated, ""} {
		require.NoError(t, w.bootOnce(version, orderCreated))
	}
	assert.Empty(t, writes(), "old and new replicas, in turn")
}

func TestNewLimitsDeleteNothingUnhandled(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.bootOnce("", orderCreated))
	for _, limit := range []int{5, -1} {
		require.NoError(t, w.bootOnce(fmt.Sprintf("events: {stream: {max_msgs_per_subject: %d}}", limit), orderCreated))
		assert.Equal(t, limit > 0, w.stream(eventStream).Config.DiscardNewPerSubject)
	}
	for range 3 {
		w.publishRaw(eventPrefix+"order.created", "{}", nil)
	}
	assert.ErrorContains(t, w.bootOnce("events: {stream: {max_msgs: 2}}", orderCreated), "evicts-unhandled")
	assert.EqualValues(t, 3, w.stream(eventStream).State.Msgs)
}

func TestAnotherServicesStreamKeepsItsOwnerAndLimits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const shared = "dlq: false\nevents: {subject_prefix: job, stream: {name: JOBS, max_msgs: %d}}\nname: %s"
	require.NoError(t, w.bootOnce(fmt.Sprintf(shared, 500, "owner"), "a"))
	want := w.stream("JOBS").Config
	require.NoError(t, w.bootOnce(fmt.Sprintf(shared, 5, "guest"), "b"))
	assert.Equal(t, want, w.stream("JOBS").Config)
}

func TestImmutableChangeIsNamedAndTouchesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	m, _ := w.serviceFor("events: {stream: {retention: limits}}", orderCreated)
	w.Start(m)
	w.publish(m, 1, 2)
	w.WaitDrained(m)
	require.NoError(t, m.Stop(t.Context()))

	writes := w.watchWrites()
	err := w.bootOnce("events: {stream: {storage: memory, max_msgs: 9}, consumer: {deliver_policy: new}}\ndlq: {stream: {max_msgs: 9}}", orderCreated)
	require.Error(t, err)
	assert.Regexp(t, `storage in place\s+wanted: memory\s+found:  file`, err.Error())
	assert.Regexp(t, `deliver_policy in place\s+wanted: new\s+found:  all`, err.Error())
	assert.Empty(t, writes())
	assert.EqualValues(t, 2, w.consumer(eventStream, eventConsumer).AckFloor.Stream)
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
			assert.ErrorContains(t, newWorld(t, c.server).bootOnce(c.service, orderCreated), c.want)
		})
	}
}

func TestMoreReplicasThanServersIsExplained(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, newCluster(t).bootOnce("events: {stream: {num_replicas: 5}}", orderCreated), "fewer than num_replicas = 5 servers")
}

func TestStoragePreflightCreatesAllOrNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "accounts {A {jetstream: {max_file: 600MB}, users: [{user: a, password: a}]}}", "no_auth_user: a")
	const preflight = "provisioning: {preflight_storage_check: true}\n"
	assert.ErrorContains(t, w.bootOnce(preflight, orderCreated), "would reserve 768 MiB more file storage, but the account has 600 MiB left")
	assert.Zero(t, w.streamCount())
	for range 2 { // what is already reserved does not count again
		assert.NoError(t, w.bootOnce(preflight+"dlq: {stream: {max_bytes: 80MiB}}", orderCreated))
	}
}

func TestClaimedSubjectsNameTheOtherStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	_, err := w.js.CreateStream(t.Context(), natsjs.StreamConfig{Name: "AUDIT", Subjects: []string{eventPrefix + "audit"}})
	require.NoError(t, err)
	assert.ErrorContains(t, w.bootOnce("", orderCreated), "stream AUDIT already takes subjects of "+eventPrefix+">")
	assert.Equal(t, 1, w.streamCount())
}

func TestClaimedFilterNamesTheOtherConsumer(t *testing.T) {
	t.Parallel()
	const jobs = "events: {subject_prefix: job, stream: {name: JOBS}}\nname: "
	t.Run("in turn", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		require.NoError(t, w.bootOnce(jobs+"all", ">"))
		assert.ErrorContains(t, w.bootOnce(jobs+"mail", "mail"), "consumer all__microservice_ev-consumer already receives job.mail")
	})
	t.Run("at once", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		all, _ := w.serviceFor(jobs+"all", ">")
		mail, _ := w.serviceFor(jobs+"mail", "mail")
		errs := w.bootTogether(all, mail)
		require.NotEqual(t, errs[0] == nil, errs[1] == nil, "exactly one must fail: %v", errs)
		assert.Regexp(t, `(?s)filter-claimed.*_ev-consumer already receives.*job\.mail`, errors.Join(errs...).Error())
	})
}

func TestBootSummaryHasAnEntryForEachEntity(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	summary := func(yaml string) string {
		var log strings.Builder
		m := w.module(yaml, func(c *jetstream.Config) { c.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
		orderCreated.Handle(m, new(recorder[order]).handle)
		w.Start(m)
		require.NoError(t, m.Stop(t.Context()))
		return log.String()
	}
	first := summary("")
	assert.Contains(t, first, eventStream+`: created" service=orders kind=event storage=file replicas=1`)
	assert.Contains(t, first, `file storage reserved per node" service=orders size="768 MiB"`)
	second := summary("events: {consumer: {max_deliver: 3}}\ndlq: {management: manual}")
	assert.Contains(t, second, eventStream+": unchanged")
	assert.Contains(t, second, eventConsumer+": updated (max_deliver: 5 → 3)")
	assert.Contains(t, second, dlqStream+": external (bound)")
	assert.Contains(t, second, `size="512 MiB"`)
}

const extPrefix = "events: {subject_prefix: ext}\n"

func TestTenReplicasOldAndNewBootAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var replicas []*jetstream.Module
	for range 5 {
		old, _ := w.serviceFor(extPrefix, "kept", "retired")
		next, _ := w.serviceFor("events: {subject_prefix: ext, consumer: {ack_wait: 20s}}", "kept", "added")
		replicas = append(replicas, old, next)
	}
	require.NoError(t, errors.Join(w.bootTogether(replicas...)...))
	config := w.consumer(eventStream, eventConsumer).Config
	assert.ElementsMatch(t, []string{"ext.added", "ext.kept", "ext.retired"}, config.FilterSubjects)
	assert.Equal(t, 20*time.Second, config.AckWait)
}

func TestFiltersNarrowOnlyWhenPruned(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.bootOnce(extPrefix, "a", "b", "c"))
	require.NoError(t, w.bootOnce(extPrefix, "a"))
	assert.Len(t, w.consumer(eventStream, eventConsumer).Config.FilterSubjects, 3)
	require.NoError(t, w.bootOnce(extPrefix+"provisioning: {prune_filters: true}", "a"))
	config := w.consumer(eventStream, eventConsumer).Config
	assert.Equal(t, []string{"ext.a"}, natsconfig.Filters(config))
}

func TestWideningAFilterStrandsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	old, before := w.serviceFor(extPrefix, "a")
	w.Start(old)
	w.publishRaw("ext.b", `{"id":1}`, nil)
	w.publishRaw("ext.a", `{"id":2}`, nil)
	before.await(t, 1)
	require.NoError(t, old.Stop(t.Context()))

	next, after := w.serviceFor(extPrefix, "a", "b")
	w.Start(next)
	eventually(t, "the queue is empty", func() bool { return w.stream(eventStream).State.Msgs == 0 })
	if letters := w.DeadLetters(next); w.minor() >= 14 || len(letters) == 0 {
		assert.Equal(t, []order{{1}}, after.data())
		assert.Empty(t, letters)
	} else { // the server cannot rewind a consumer
		assert.Equal(t, "ext.b", letters[0].Subject)
	}
}

func TestServiceWithoutHandlersProvisionsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	require.NoError(t, w.bootOnce("targets: {payments: {events: {patterns: [due]}}}"))
	assert.Zero(t, w.streamCount())
}
