package vitals

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

func TestWhatCountsAsStalled(t *testing.T) {
	t.Parallel()
	now := time.Now()
	busy := natsjs.SequenceInfo{Last: new(now.Add(-time.Second))}
	for name, c := range map[string]struct {
		info   natsjs.ConsumerInfo
		oldest time.Duration
		want   bool
	}{
		"idle, with nothing to do":       {},
		"a message came after a lull":    {info: natsjs.ConsumerInfo{NumPending: 1}, oldest: time.Second},
		"nobody takes an old message":    {info: natsjs.ConsumerInfo{NumPending: 1}, oldest: time.Hour, want: true},
		"the same, with its age unknown": {info: natsjs.ConsumerInfo{NumPending: 1}, want: true},
		"a retry waits out its delay":    {info: natsjs.ConsumerInfo{NumAckPending: 1, NumWaiting: 1}},
		"nobody listens for a retry":     {info: natsjs.ConsumerInfo{NumAckPending: 1}, want: true},
		"an old backlog is delivered":    {info: natsjs.ConsumerInfo{NumPending: 9, Delivered: busy}, oldest: time.Hour},
		"an old backlog is acked":        {info: natsjs.ConsumerInfo{NumPending: 9, AckFloor: busy}, oldest: time.Hour},
	} {
		c.info.TimeStamp, c.info.Created = now, now.Add(-24*time.Hour)
		assert.Equal(t, c.want, isStalled(&c.info, c.oldest, time.Minute), name)
	}
}

func TestAStallThatOnlyOneLookSeesIsNotAnnounced(t *testing.T) {
	t.Parallel()
	warnings := map[string]string{}
	var previous Report
	look := func(problems ...Problem) {
		current := Report{Problems: problems}
		announce(previous, current, nil, func(p Problem) { warnings[p.Cause] = p.Text })
		previous = current
	}
	for _, cause := range []string{Stalled, Unclaimed, Unseen} {
		look(Problem{Cause: cause, Text: "wrong"})
		assert.Empty(t, warnings[cause], cause)
		look()
		look(Problem{Cause: cause, Text: "wrong"})
		assert.Empty(t, warnings[cause], cause)
		look(Problem{Cause: cause, Text: "still wrong"})
		assert.Equal(t, "still wrong", warnings[cause])
		look()
		assert.Empty(t, warnings[cause], cause)
	}
	look(Problem{Cause: NearlyFull, Text: "full"})
	look(Problem{Cause: Unseen, Text: "an election"})
	assert.Equal(t, "full", warnings[NearlyFull], "a limit is announced at once, and outlasts one failed read")
}

// site is a real server with the stream S, on the subjects "s.>".
type site struct {
	t      *testing.T
	api    link.API
	server *server.Server
	js     natsjs.JetStream
}

// newSite examines as a user who may not use the denied endpoints.
func newSite(t *testing.T, config natsjs.StreamConfig, denied ...string) site {
	t.Helper()
	options := embedded.Options(t.TempDir())
	limits := &server.Permissions{Publish: &server.SubjectPermission{Deny: denied}}
	options.Users = []*server.User{{Username: "admin", Password: "a"}, {Username: "examiner", Password: "a", Permissions: limits}}
	running, err := embedded.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { embedded.Stop(running) })
	connect := func(user string) *nats.Conn {
		nc, err := nats.Connect(running.ClientURL(), nats.UserInfo(user, "a"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
	l, err := link.Acquire(connect("examiner"))
	require.NoError(t, err)
	t.Cleanup(l.Release)
	js, err := natsjs.New(connect("admin"))
	require.NoError(t, err)
	config.Name, config.Subjects = "S", append(config.Subjects, "s.>")
	_, err = js.CreateStream(t.Context(), config)
	require.NoError(t, err)
	return site{t, link.API{Link: l}, running, js}
}

func (s site) publish(subject string, n int) {
	s.t.Helper()
	before, pendingBefore := s.counts(subject)
	for range n {
		_, err := s.js.Publish(s.t.Context(), subject, nil)
		require.NoError(s.t, err)
	}
	// A consumer counts a message only a moment after the stream has confirmed it.
	require.Eventually(s.t, func() bool {
		stored, pending := s.counts(subject)
		for name, was := range pendingBefore {
			if pending[name] < was+stored-before {
				return false
			}
		}
		return true
	}, time.Minute, time.Millisecond)
}

// counts returns how many messages the stream holds, and how many wait for each
// consumer that takes the subject.
func (s site) counts(published string) (stored int, pending map[string]int) {
	stream, err := s.js.Stream(s.t.Context(), "S")
	require.NoError(s.t, err)
	pending = map[string]int{}
	for name := range stream.ConsumerNames(s.t.Context()).Name() {
		c, err := stream.Consumer(s.t.Context(), name)
		require.NoError(s.t, err)
		info := c.CachedInfo()
		if info.Config.FilterSubject == "" || subject.Contains(info.Config.FilterSubject, published) {
			pending[name] = int(info.NumPending)
		}
	}
	return int(stream.CachedInfo().State.Msgs), pending
}

func (s site) schedule(subject string, after time.Duration) {
	s.t.Helper()
	header := nats.Header{"Nats-Schedule": {"@at " + wire.Time(time.Now().Add(after))}, "Nats-Schedule-Target": {"s.own"}}
	_, err := s.js.PublishMsg(s.t.Context(), &nats.Msg{Subject: subject, Header: header})
	require.NoError(s.t, err)
}

// consumer makes one that has handled its first messages.
func (s site) consumer(name, filter string, handled int) {
	s.t.Helper()
	c, err := s.js.CreateConsumer(s.t.Context(), "S", natsjs.ConsumerConfig{Durable: name, FilterSubject: filter})
	require.NoError(s.t, err)
	for range handled {
		msg, err := c.Next()
		require.NoError(s.t, err)
		require.NoError(s.t, msg.DoubleAck(s.t.Context()))
	}
}

func (s site) examine(o Options) Report {
	s.t.Helper()
	o.Stream = "S"
	report, err := Examine(s.t.Context(), s.api, o)
	require.NoError(s.t, err)
	return report
}

// impatient is how a service with the consumer "own" sees messages that have waited long.
var impatient = Options{Consumers: []string{"own"}, Patience: time.Nanosecond}

func TestAServiceIsToldOfItsOwnStallAndASurveyOfAll(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{}, "$JS.API.CONSUMER.LIST.*")
	s.consumer("own", "s.own", 0)
	s.consumer("other", "s.other", 0)
	s.publish("s.other", 1)
	assert.Empty(t, s.examine(impatient).Problems, "it needs no list of the consumers")
	s.publish("s.own", 2)
	assert.Empty(t, s.examine(Options{Consumers: []string{"own"}}).Problems)
	assert.Contains(t, s.examine(impatient).text(Stalled, "own"), "2 messages in stream S wait for consumer own")
	assert.Contains(t, s.examine(Options{Survey: true}).text(Unseen, ""), "$JS.API.CONSUMER.LIST.S")
}

func TestABacklogWhoseAgeMayNotBeReadIsNotCalledWell(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{}, "$JS.API.STREAM.MSG.GET.*", "$JS.API.DIRECT.>")
	s.consumer("own", "", 0)
	s.publish("s.own", 1)
	assert.Contains(t, s.examine(Options{Survey: true}).text(Unseen, ""), "the waiting messages of stream S could not be read")
}

func TestLimitsThatAreNear(t *testing.T) {
	t.Parallel()
	const queue, refusing = natsjs.WorkQueuePolicy, natsjs.DiscardNew
	for name, c := range map[string]struct {
		config      natsjs.StreamConfig
		handled     int
		unread      bool
		cause, text string
	}{
		"a queue with room":     {config: natsjs.StreamConfig{Retention: queue, MaxMsgs: 11, MaxMsgsPerSubject: 11}},
		"a queue's messages":    {config: natsjs.StreamConfig{Retention: queue, Discard: refusing, MaxMsgs: 10}, cause: NearlyFull, text: "90% full, and at its limit it refuses"},
		"a queue's bytes":       {config: natsjs.StreamConfig{Retention: queue, MaxBytes: 330}, cause: NearlyFull, text: "deletes its oldest"},
		"a queue's subject":     {config: natsjs.StreamConfig{Retention: queue, MaxMsgsPerSubject: 10}, cause: SubjectFull, text: "9 messages on s.own"},
		"a handled log":         {config: natsjs.StreamConfig{MaxMsgs: 10, MaxMsgsPerSubject: 10}, handled: 5},
		"an unhandled log":      {config: natsjs.StreamConfig{MaxMsgs: 10}, cause: NearlyFull, text: "consumer own has yet to handle them"},
		"an unhandled subject":  {config: natsjs.StreamConfig{MaxMsgsPerSubject: 10}, cause: SubjectFull, text: "deletes its oldest"},
		"a log that refuses":    {config: natsjs.StreamConfig{Discard: refusing, MaxMsgs: 10}, handled: 9, cause: NearlyFull, text: "raise its max_bytes"},
		"dead letters":          {config: natsjs.StreamConfig{MaxMsgs: 10}, handled: 9, unread: true, cause: NearlyFull, text: "jetbind dlq purge"},
		"the latest of a value": {config: natsjs.StreamConfig{Retention: queue, MaxMsgsPerSubject: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.config)
			s.publish("s.own", 9)
			s.consumer("own", "", c.handled)
			for _, o := range []Options{{Consumers: []string{"own"}, Unread: c.unread}, {Survey: true, Unread: c.unread}} {
				problems := s.examine(o).Problems
				if c.cause == "" {
					assert.Empty(t, problems)
					continue
				}
				require.Len(t, problems, 1)
				assert.Equal(t, c.cause, problems[0].Cause)
				assert.Contains(t, problems[0].Text, c.text)
			}
		})
	}
}

func TestAStreamThatNearsItsConsumerLimit(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{MaxConsumers: 10})
	for i := range 9 {
		assert.Empty(t, s.examine(Options{}).Problems)
		s.consumer(fmt.Sprint("c", i), "", 0)
	}
	assert.Contains(t, s.examine(Options{}).text(ManyConsumers, ""), "has 9 consumers")
}

func TestTheConsumerThatNeedsTheEarliestMessageIsNamed(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{MaxMsgs: 10, Discard: natsjs.DiscardNew, Metadata: map[string]string{wire.Keep: "1h"}})
	s.publish("s.own", 9)
	s.publish("s.rare", 1)
	s.consumer("own", "s.own", 9)
	s.consumer("idle", "s.never", 0)
	s.consumer("narrow", "s.rare", 0)
	assert.Contains(t, s.examine(Options{Consumers: []string{"own"}}).text(NearlyFull, ""), "it is trimmed only while a service")
	s.consumer("$(retired)", "s.own", 2)
	assert.Contains(t, s.examine(Options{Consumers: []string{"own"}}).text(NearlyFull, ""), "`nats consumer rm S '$(retired)'`")
}

func TestAMessageThatNoFilterTakesIsFoundBehindOthers(t *testing.T) {
	t.Parallel()
	for name, holders := range map[string]int{"by its subject": 1, "among too many subjects": maxSubjects} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy, AllowMsgSchedules: true, Storage: natsjs.MemoryStorage})
			s.consumer("own", "s.own", 0)
			s.consumer("other", "s.other", 0)
			for i := range holders {
				s.schedule(fmt.Sprint("s._sch.", i), time.Hour)
			}
			s.publish("s.own", 1)
			s.publish("s.other", 1)
			assert.Empty(t, s.examine(impatient).text(Unclaimed, ""))

			s.publish("s.typo", 2)
			assert.Empty(t, s.examine(Options{Consumers: []string{"own"}}).Problems, "it is young")
			assert.Regexp(t, "no consumer takes (s.typo|at least 2 )", s.examine(impatient).text(Unclaimed, ""))
		})
	}
}

func TestSchedulesUnderALongPrefixAreNotUnclaimed(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{
		Subjects: []string{"a.b.c.d.e.>"}, Retention: natsjs.WorkQueuePolicy, AllowMsgSchedules: true, Storage: natsjs.MemoryStorage,
	})
	s.consumer("own", "s.own", 0)
	for i := range maxSubjects + 1 {
		s.schedule(fmt.Sprint("a.b.c.d.e._sch.", i), time.Hour)
	}
	assert.Empty(t, s.examine(impatient).Problems)
}

func TestADelayedMessageThatFellDueWithoutRoomIsOverdue(t *testing.T) {
	t.Parallel()
	s := newSite(t, natsjs.StreamConfig{AllowMsgSchedules: true})
	survey := Options{Survey: true, Patience: 200 * time.Millisecond}
	s.schedule("s._sch.far", time.Hour)
	s.schedule("s._sch.near", 2*time.Second)
	full := server.JetStreamAccountLimits{MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1}
	account := s.server.GlobalAccount()
	full.MaxStore = int64(account.JetStreamUsage().Store)
	require.NoError(t, account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": full}))
	assert.Empty(t, s.examine(survey).Problems)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, s.examine(survey).text(Overdue, ""), "s._sch.near")
	}, 30*time.Second, 50*time.Millisecond)
}
