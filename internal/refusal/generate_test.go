package refusal_test

import (
	"math/rand/v2"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// dice makes configs in which only a few fields leave their defaults. A refusal then
// mostly has one cause, so a missing rule cannot hide behind another.
type dice struct{ *rand.Rand }

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

// to returns an edit that gives the field one of the values.
func to[T any](d dice, field *T, values ...T) func() {
	return func() { *field = pick(d, values...) }
}

func both(edits ...func()) func() {
	return func() {
		for _, edit := range edits {
			edit()
		}
	}
}

// some makes up to four of the edits. Neighbours are likelier to be made together,
// since the fields that one rule concerns are listed side by side.
func (d dice) some(edits ...func()) {
	at := d.IntN(len(edits))
	for range d.IntN(5) {
		edits[at%len(edits)]()
		at += pick(d, 1, 1, 2, 3, d.IntN(len(edits)))
	}
}

var (
	streamNames = []string{"A", "B", "C"}
	longText    = strings.Repeat("x", 5000)
)

func (d dice) patterns(prefix string) []string {
	var patterns []string
	for range 1 + d.IntN(2) {
		patterns = append(patterns, pick(d, prefix+".>", prefix+".*", prefix+".a", prefix+".a.*", prefix+".*.b", "A.b", "*.c", prefix+"..", prefix+".>.a"))
	}
	return patterns
}

func (d dice) transform(prefix string) natsjs.SubjectTransformConfig {
	return natsjs.SubjectTransformConfig{
		Source: pick(d, prefix+".>", prefix+".>", prefix+".*", prefix+".*", prefix+".a", "", ">", "a b"),
		Destination: pick(d, "t.>", "t.>", "t", "t.*", "t.$1", "t.$2", "t.{{wildcard(1)}}", "t.{{ Partition(4, 1) }}", "t.{{partition(4)}}",
			"t.{{left(1,2)}}", "t.{{left(1)}}", "t.{{reverse(1)}}", ">", prefix+".>", "t..u", ""),
	}
}

func (d dice) origin() *natsjs.StreamSource {
	s := &natsjs.StreamSource{Name: pick(d, streamNames...)}
	switch d.IntN(10) {
	case 0:
		s.Name = "no.name"
	case 1:
		s.External = &natsjs.ExternalStream{APIPrefix: pick(d, "$JS.hub.API", "$JS.API", "$JS.*.API")}
	case 2, 3:
		s.FilterSubject = pick(d, "A.>", "z")
	case 4, 5:
		s.FilterSubject = pick(d, "", "", "z")
		s.SubjectTransforms = []natsjs.SubjectTransformConfig{{Source: "A.*.b", Destination: "u"}, {Source: pick(d, "A.a.*", "A.a.b", "z"), Destination: pick(d, "v", "v.>")}}
	}
	return s
}

func (d dice) stream(name string) natsjs.StreamConfig {
	c := natsjs.StreamConfig{Name: name, Subjects: []string{name + ".>"}, Storage: natsjs.MemoryStorage}
	c.Retention = pick(d, natsjs.LimitsPolicy, natsjs.LimitsPolicy, natsjs.WorkQueuePolicy, natsjs.InterestPolicy)
	republish := d.transform(name)
	d.some(
		to(d, &c.Subjects, d.patterns(name), d.patterns(name), nil, []string{pick(d, ">", "$JS.x.>", "$JS.EVENT.x", "$SYS.ACCOUNT.x", "$SYS.x")}),
		to(d, &c.NoAck, true),
		to(d, &c.Replicas, 1, 6, -1),
		to(d, &c.Description, "short", longText),
		to(d, &c.Sealed, false, false, true),
		to(d, pick(d, &c.MaxMsgs, &c.MaxBytes), -1, -2, 100_000),
		to(d, &c.MaxConsumers, 1, 2, -2),
		to(d, &c.ConsumerLimits, natsjs.StreamConsumerLimits{MaxAckPending: 10}, natsjs.StreamConsumerLimits{InactiveThreshold: time.Hour}),
		to(d, &c.MaxAge, time.Minute, time.Minute, time.Hour, time.Millisecond, -1),
		to(d, &c.Duplicates, time.Second, 2*time.Minute, time.Millisecond, -1),
		to(d, &c.MaxMsgsPerSubject, 1, -1, -2),
		to(d, &c.DiscardNewPerSubject, true),
		to(d, &c.Discard, natsjs.DiscardNew),
		to(d, &c.AllowMsgSchedules, true),
		to(d, &c.AllowRollup, true),
		to(d, &c.DenyPurge, true),
		to(d, &c.SubjectDeleteMarkerTTL, time.Second, time.Second, time.Millisecond, -1),
		to(d, &c.AllowMsgTTL, true),
		to(d, &c.AllowMsgCounter, true),
		both(to(d, &c.PersistMode, natsjs.AsyncPersistMode), to(d, &c.Storage, natsjs.FileStorage, natsjs.MemoryStorage)),
		to(d, pick(d, &c.AllowAtomicPublish, &c.AllowAtomicPublish, &c.AllowBatchPublish), true),
		to(d, &c.FirstSeq, 5),
		to(d, &c.SubjectTransform, new(d.transform(name))),
		to(d, &c.RePublish, &natsjs.RePublish{Source: republish.Source, Destination: republish.Destination}, &natsjs.RePublish{Source: ">", Destination: ">"}),
	)
	d.some(to(d, &c.AllowDirect, true), to(d, &c.MaxMsgSize, 1000, 2000, 2000, 1000, -2), func() {})
	switch d.IntN(8) {
	case 0:
		c.Mirror, c.MirrorDirect = d.origin(), pick(d, true, false)
		c.Subjects = pick(d, nil, nil, nil, c.Subjects)
	case 1:
		c.Sources = []*natsjs.StreamSource{d.origin(), d.origin()}[:1+d.IntN(2)]
	}
	return c
}

func (d dice) consumer(stream, name string) natsjs.ConsumerConfig {
	c := natsjs.ConsumerConfig{Durable: name, FilterSubject: pick(d, stream+"."+name, stream+"."+name, stream+".*", ""), MemoryStorage: true}
	d.some(
		both(to(d, &c.FilterSubjects, d.patterns(stream)), to(d, &c.FilterSubject, "", "", "", "a")),
		to(d, &c.DeliverPolicy, natsjs.DeliverNewPolicy, natsjs.DeliverLastPolicy, natsjs.DeliverLastPerSubjectPolicy,
			natsjs.DeliverByStartSequencePolicy, natsjs.DeliverByStartTimePolicy),
		to(d, &c.OptStartSeq, 3),
		to(d, &c.OptStartTime, new(time.Unix(1e9, 0))),
		to(d, &c.MaxDeliver, 1, 2, -1, -2),
		to(d, &c.BackOff, []time.Duration{time.Second}, []time.Duration{30 * time.Second, time.Minute}, []time.Duration{time.Second, -1}),
		to(d, &c.AckWait, time.Second, -1),
		to(d, &c.AckPolicy, natsjs.AckNonePolicy, natsjs.AckAllPolicy, natsjs.AckFlowControlPolicy),
		to(d, &c.MaxAckPending, 5, 50, -1, -2),
		to(d, &c.DeliverSubject, "push", "push", "push", "push.*", stream+".push"),
		to(d, &c.IdleHeartbeat, time.Second, time.Second, time.Millisecond, -1),
		to(d, &c.FlowControl, true),
		to(d, &c.MaxWaiting, 8, -1),
		to(d, &c.RateLimit, 1<<20),
		to(d, &c.PriorityPolicy, natsjs.PriorityPolicyPinned, natsjs.PriorityPolicyOverflow),
		to(d, &c.PriorityGroups, []string{"a"}, []string{"a"}, []string{"a b"}),
		to(d, &c.PinnedTTL, time.Minute, -1),
		to(d, &c.InactiveThreshold, time.Minute, 2*time.Hour, -1),
		to(d, &c.Replicas, 1, 2, -1),
		to(d, pick(d, &c.MaxRequestBatch, &c.MaxRequestMaxBytes), 10, -1),
		to(d, &c.MaxRequestExpires, time.Second, time.Microsecond, -1),
		to(d, &c.SampleFrequency, "50", "50%", "half"),
		to(d, &c.Description, "short", longText),
	)
	return c
}
