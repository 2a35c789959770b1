package binder

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Lint gives design advice on every stream and durable consumer of a snapshot,
// whoever uses them. All of it is warnings, and none is shown at boot. Only
// infrastructure code that would not take effect gives errors.
func Lint(snapshot plan.Snapshot) Report {
	l := linter{checker: &checker{snapshot: snapshot}}
	l.checkFaults()
	var captured subject.Set
	for _, stream := range snapshot.Streams {
		captured = append(captured, subject.SetOf(stream.Config.Subjects...).Within(wire.MaxDeliveries+">")...)
	}
	var uncaptured []string
	for _, name := range slices.Sorted(maps.Keys(snapshot.Streams)) {
		stream := snapshot.Streams[name]
		l.stream(stream)
		for _, consumer := range snapshot.Consumers[name] {
			if consumer.Config.Durable == "" {
				continue
			}
			l.consumer(stream, consumer)
			if consumer.Config.MaxDeliver > 0 && !captured.Covers(wire.MaxDeliveries+name+"."+consumer.Name) {
				uncaptured = append(uncaptured, name+"/"+consumer.Name)
			}
		}
	}
	if len(uncaptured) > 0 {
		l.findings = append(l.findings, Finding{
			Code: CodeAdvisoryUncaptured, Severity: SeverityWarning,
			Problem: "no stream captures the max-deliveries advisory, so a message that uses up its attempts while no service listens leaves no record",
			Found:   plural(len(uncaptured), "consumer") + " with a finite max_deliver, such as " + uncaptured[0],
			Fix:     `run "jetbind dlq capture", or add a stream on ` + wire.MaxDeliveries + ">",
		})
	}
	for _, gap := range snapshot.Gaps {
		l.findings = append(l.findings, Finding{
			Code: CodeUnverified, Severity: SeverityWarning, Stream: gap.Stream, Location: gap.Location,
			Problem: "not linted: " + gap.Reason, Fix: "write the names out, or lint again after the apply",
		})
	}
	return newReport(l.findings)
}

type linter struct{ *checker }

// rule is one piece of advice. It is skipped if a field that it shows is unknown.
type rule struct {
	code    Code
	broken  bool
	problem string
	shows   []string
	fix     func() string
}

func (l linter) apply(e entity, d plan.Declaration, rules []rule) {
	for _, r := range rules {
		if !r.broken || hasAny(d.Unknown, r.shows) {
			continue
		}
		f := Finding{
			Code: r.code, Severity: SeverityWarning, Stream: e.Stream.Name, Location: d.Location,
			Problem: r.problem, Found: e.show(r.shows...), Fix: r.fix(),
		}
		if e.Consumer != nil {
			f.Consumer = e.Consumer.Durable
		}
		l.findings = append(l.findings, f)
	}
}

func words(text string) func() string { return func() string { return text } }

func (l linter) stream(found plan.FoundStream) {
	s := found.Config
	e := entity{checker: l.checker, Change: plan.Change{Action: plan.Bound, Stream: s}}
	edit := func(edit func(*natsjs.StreamConfig)) func() string {
		return func() string { return e.editStream(edit) }
	}
	bucket := strings.HasPrefix(s.Name, natsconfig.BucketPrefix) || strings.HasPrefix(s.Name, "OBJ_")
	workqueue := s.Retention == natsjs.WorkQueuePolicy
	unstated := slices.DeleteFunc([]string{"retention", "storage", "max_age", "discard"}, func(name string) bool {
		return found.Written == nil || bucket || slices.Contains(found.Written, name)
	})
	// Only a live server can show that it is alone.
	alone := l.snapshot.ServerMinor != 0 && !found.IsClustered()
	consumers := max(found.State.Consumers, len(l.snapshot.Consumers[s.Name]))
	limit := l.consumerLimit(s)

	l.apply(e, found.Declaration, []rule{
		{CodeUnstatedPolicy, len(unstated) > 0, "it leaves to defaults, which differ between tools, what happens to its messages",
			unstated, words("state " + list(unstated))},
		{CodeUnboundedStream, !bucket && s.Metadata[wire.Keep] == "" && s.MaxAge == 0 && s.MaxBytes <= 0 && s.MaxMsgs <= 0 && s.MaxMsgsPerSubject <= 0,
			"nothing limits its growth but the disk", []string{"max_age", "max_bytes", "max_msgs"}, l.limitGrowth(e)},
		{CodeExpiresUnhandled, workqueue && s.MaxAge > 0, "on a workqueue, max_age deletes messages that nobody has handled",
			[]string{"retention", "max_age"}, edit(func(s *natsjs.StreamConfig) { s.MaxAge = 0 })},
		{CodeEvictsUnhandled, workqueue && natsconfig.EvictsBySize(s) && !s.AllowMsgSchedules,
			"at its limit it deletes unhandled messages, where it should refuse new ones",
			[]string{"retention", "discard", "max_bytes", "max_msgs"}, edit(func(s *natsjs.StreamConfig) { s.Discard = natsjs.DiscardNew })},
		{CodeFewReplicas, !alone && s.Replicas < 3, "on a cluster, it takes three replicas to outlive the loss of a server",
			[]string{"num_replicas"}, edit(func(s *natsjs.StreamConfig) { s.Replicas = 3 })},
		{CodeMemoryStorage, s.Storage == natsjs.MemoryStorage, "its messages are gone once its servers have all restarted",
			[]string{"storage"}, edit(func(s *natsjs.StreamConfig) { s.Storage = natsjs.FileStorage })},
		{CodeConsumerLimit, limit > 0 && 5*consumers >= 4*limit, fmt.Sprintf("it has %d of the %d consumers that it may have", consumers, limit),
			[]string{"max_consumers"}, edit(func(s *natsjs.StreamConfig) { s.MaxConsumers = 2 * limit })},
		{CodeSourcedSequence, s.Mirror != nil || len(s.Sources) > 0,
			"its messages are copies, so a sequence here is no identity of a business event", nil,
			words("take the message ID or a payload field as the idempotency key")},
	})
}

func (l linter) limitGrowth(e entity) func() string {
	if e.Stream.AllowMsgSchedules && e.Stream.Retention == natsjs.WorkQueuePolicy {
		return words("limit the account's storage and watch the stream's size; with schedules, a limit of its own would evict")
	}
	return func() string {
		return e.editStream(func(s *natsjs.StreamConfig) {
			s.MaxBytes = 1 << 30
			if s.Retention == natsjs.WorkQueuePolicy {
				s.Discard = natsjs.DiscardNew
			}
		})
	}
}

// consumerLimit is 0 if there is none. From 2.15 a server has one that no config shows.
func (l linter) consumerLimit(s natsjs.StreamConfig) int {
	if s.MaxConsumers <= 0 && cmp.Or(l.snapshot.ServerMinor, 15) >= 15 {
		return 1000
	}
	return max(s.MaxConsumers, 0)
}

func (l linter) consumer(stream plan.FoundStream, found plan.FoundConsumer) {
	c := found.Config
	e := entity{
		checker: l.checker, Change: plan.Change{Action: plan.Bound, Stream: stream.Config, Consumer: &c},
		subscription: plan.Subscription{Consumer: &plan.Consumer{}},
	}
	keepsOrder := slices.Contains(c.PriorityGroups, wire.OrderGroup) // Its service counts the attempts.
	edit := func(edit func(*natsjs.ConsumerConfig)) func() string {
		return func() string { return e.editConsumer(edit) }
	}
	// A service counts the attempts in its retry queue itself, since each subscription has its own limit.
	isRetryQueue := strings.HasSuffix(c.Durable, wire.RetryConsumer(""))
	l.apply(e, found.Declaration, []rule{
		{CodeAckPolicy, c.AckPolicy != natsjs.AckExplicitPolicy, "a message counts as handled without an ack of its own",
			[]string{"ack_policy"}, edit(func(c *natsjs.ConsumerConfig) { c.AckPolicy = natsjs.AckExplicitPolicy })},
		{CodeUnboundedAckPending, c.MaxAckPending < 0, "nothing limits how many messages are out at once",
			[]string{"max_ack_pending"}, edit(func(c *natsjs.ConsumerConfig) { c.MaxAckPending = 1000 })},
		{CodeUnlimitedDeliveries, stream.Config.Retention == natsjs.WorkQueuePolicy && c.MaxDeliver <= 0 && !keepsOrder && !isRetryQueue, "a poison message is delivered for ever",
			[]string{"max_deliver"}, edit(func(c *natsjs.ConsumerConfig) { c.MaxDeliver = max(5, len(c.BackOff)+1) })},
		{CodeNoFlowControl, c.DeliverSubject != "" && !c.FlowControl, "it pushes faster than a slow client can read, which then drops messages",
			[]string{"flow_control"}, words("recreate it as a pull consumer, or with flow control and a heartbeat")},
	})
}
