package binder_test

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// findingCase takes a site close to a fault, and then one step further.
type findingCase struct {
	verdict, name, says string
	nearMiss, fault     func(*site)
}

func fits(*site) {}

func (s *site) own() {
	s.planned.Management, s.subscription.Consumer.Management = plan.Auto, plan.Auto
}

func (s *site) filter(patterns ...string) { s.consumer.FilterSubjects = patterns }

func (s *site) other(name string, subjects ...string) {
	s.others = append(s.others, natsjs.StreamConfig{Name: name, Subjects: subjects})
}

func (s *site) scheduleWithMaxAge() {
	s.schedule()
	s.stream.MaxAge, s.stream.AllowMsgTTL, s.stream.SubjectDeleteMarkerTTL = time.Hour, true, time.Second
}

func (s *site) fault(cause plan.FaultCause, mend *plan.Change) {
	s.snapshot.Faults = []plan.Fault{{Cause: cause, Location: "streams.yaml:3", Stream: "OTHER", Problem: "it is wrong", Fix: "edit it", Mend: mend}}
}

// bucket has the service read keys back for an hour, from a bucket that keeps them for two.
func (s *site) bucket() {
	planned := plan.NewBucket(plan.KindInbox, "keys", 2*time.Hour, -1)
	planned.Management, planned.Retention = plan.Manual, time.Hour
	s.connection.Streams = append(s.connection.Streams, planned)
	s.others = append(s.others, planned.Config)
}

// keepOrder gives the handlers keys, and the consumer what that takes.
func (s *site) keepOrder() {
	s.subscription.Policy.Order = &plan.Order{Partitions: 1}
	s.consumer.PriorityPolicy, s.consumer.PinnedTTL, s.consumer.MaxDeliver = natsjs.PriorityPolicyPinned, time.Second, -1
}

// leavePartition has a consumer remain from a time when there were two partitions.
func (s *site) leavePartition() {
	s.limits()
	s.rivals = []natsjs.ConsumerConfig{{Durable: "worker_1of2"}}
}

func (s *site) limits() { s.stream.Retention = natsjs.LimitsPolicy }

func (s *site) broadcast() {
	s.limits()
	s.planned.Role, s.planned.Shared, s.planned.ConfigKey = plan.Log, true, "broadcast.stream"
	s.planned.Config.Metadata = map[string]string{wire.Keep: "1h0m0s"}
}

// readForeign has the service read a log that another service is to create.
func (s *site) readForeign() {
	s.broadcast()
	s.planned.Foreign, s.planned.Awaited, s.subscription.Consumer.Management = true, true, plan.Auto
	s.consumer.MaxDeliver = -1
}

// replay has each replica read the whole stream for itself.
func (s *site) replay() {
	s.limits()
	s.planned.Role, s.subscription.Consumer, s.subscription.Reader = plan.Log, nil, &plan.Reader{}
}

func (s *site) sendToSelf(subject string) {
	s.connection.Publications = append(s.connection.Publications, plan.Publication{Subject: subject, Stream: "ORDERS", Own: true})
}

func (s *site) keepHolders() { s.planned.Holders = []string{s.subscription.Holders} }

func (s *site) allowSchedules() {
	s.stream.AllowMsgSchedules, s.stream.AllowRollup, s.stream.Discard = true, true, natsjs.DiscardOld
	s.stream.MaxBytes, s.stream.MaxMsgs = -1, -1
}

func (s *site) schedule() {
	s.allowSchedules()
	s.keepHolders()
	s.planned.Config.AllowMsgSchedules = true
}

func (s *site) recur() {
	s.schedule()
	s.subscription.Policy.Ticks, s.stream.AllowMsgTTL = true, true
}

// source feeds the stream from a new one that takes the subjects.
func (s *site) source(subjects ...string) *natsjs.StreamSource {
	s.other("ORIGIN", subjects...)
	s.stream.Subjects, s.stream.Sources = nil, []*natsjs.StreamSource{{Name: "ORIGIN"}}
	return s.stream.Sources[0]
}

func (s *site) transform(from, to string) {
	s.stream.SubjectTransform = &natsjs.SubjectTransformConfig{Source: from, Destination: to}
}

var cases = []findingCase{
	{"error stream-missing", "", "nats stream add ORDERS --subjects='ext.>' --retention=work ", fits, func(s *site) { s.stream, s.consumer = nil, nil }},
	{"error stream-missing", "of the DLQ", "nats stream add DLQ", fits, func(s *site) { s.dlq = nil }},
	{"error stream-missing", "for schedules", "--allow-schedules",
		func(s *site) { s.recur(); s.planned.Config = *s.stream; s.planned.Config.MaxMsgSize = 3 << 19 },
		func(s *site) { s.stream, s.consumer = nil, nil }},
	{"error consumer-missing", "", "nats consumer add ORDERS worker",
		func(s *site) { s.own(); s.consumer = nil },
		func(s *site) { s.subscription.Consumer.Management = plan.Manual }},
	{"error consumer-missing", "with a start", "--deliver=7",
		func(s *site) {
			s.limits()
			c := &s.subscription.Consumer.Config
			c.DeliverPolicy, c.OptStartSeq, c.MaxAckPending = natsjs.DeliverByStartSequencePolicy, 7, -1
			c.MaxRequestBatch, c.MaxRequestMaxBytes, c.MaxRequestExpires, c.Replicas = 9, 1<<20, time.Minute, 1
		},
		func(s *site) { s.consumer = nil }},
	{"error filter-uncovered", "", "wanted: ext.user.*",
		func(s *site) { s.filter("ext.order.*", "ext.user.>") }, func(s *site) { s.filter("ext.order.*", "ext.user.a") }},
	{"error filter-uncovered", "with one filter", "wanted: ext.user.*", fits,
		func(s *site) { s.filter(); s.consumer.FilterSubject = "ext.order.*" }},
	{"error dlq-subject-uncovered", "", "wanted: DLQ",
		func(s *site) { s.dlq.Subjects = []string{"DLQ", "DLQ.>"} }, func(s *site) { s.dlq.Subjects = []string{"DLQ.>"} }},
	{"error holders-uncovered", "", "wanted: ext._sch.>",
		func(s *site) {
			s.schedule()
			s.stream.Subjects = []string{"ext.order.>", "ext.user.>", "ext._sch.*", "ext._sch.*.>"}
		},
		func(s *site) { s.stream.Subjects = s.stream.Subjects[:3] }},
	{"error holders-consumed", "in part", "ext.*.created", (*site).schedule, func(s *site) { s.filter("ext.*.created", "ext.user.*") }},
	{"error holders-consumed", "without a filter", "found:  >", func(s *site) { s.filter() }, (*site).schedule},
	{"warning holders-consumed", "", "ext._sch.>", func(s *site) { s.filter("ext.>") }, (*site).allowSchedules},
	{"error holders-dropped", "", "interest",
		func(s *site) { s.schedule(); s.limits() }, func(s *site) { s.stream.Retention = natsjs.InterestPolicy }},
	{"error subjects-uncovered", "", "wanted: ext.user.*",
		func(s *site) { s.stream.Subjects = []string{"ext.*.*"} }, func(s *site) { s.stream.Subjects = []string{"ext.*.created"} }},
	{"error subjects-uncovered", "sent to itself", "wanted: ext.audit",
		func(s *site) { s.stream.Subjects = []string{"ext.*.*"} }, func(s *site) { s.sendToSelf("ext.audit") }},
	{"error subjects-uncovered", "through a mirror", "wanted: ext.user.*",
		func(s *site) { s.stream.Mirror = s.source("ext.>"); s.stream.Sources = nil },
		func(s *site) { s.stream.Mirror.FilterSubject = "ext.order.>" }},
	{"error subjects-uncovered", "through a source's transform", "wanted: ext.user.*",
		func(s *site) {
			s.source("in.*.*").SubjectTransforms = []natsjs.SubjectTransformConfig{{Source: "in.*.*", Destination: "ext.$2.$1"}}
		},
		func(s *site) { s.others[0].Subjects = []string{"in.*.order"} }},
	{"error subjects-uncovered", "transformed away", "wanted: ext.user.*",
		func(s *site) { s.transform("ext.audit.*", "log.$1") }, func(s *site) { s.transform("ext.user.gone", "log") }},
	{"error subjects-uncovered", "sent to a stream that only sources it", "wanted: ext.audit",
		func(s *site) { s.source("ext.>"); s.sendToSelf("ext.audit") },
		func(s *site) { s.others[0].Subjects = []string{"ext.*.*"} }},
	{"warning subjects-uncovered", "of a target", "pay.b",
		func(s *site) {
			s.other("PAY", "pay.*")
			s.connection.Publications = []plan.Publication{{Service: "payments", Subject: "pay.a"}, {Service: "payments", Subject: "pay.b"}}
		},
		func(s *site) { s.others[0].Subjects = []string{"pay.a"} }},
	{"warning stream-awaited", "a topic's stream is yet to be made", "start the service that publishes",
		func(s *site) { s.readForeign() }, func(s *site) { s.stream, s.consumer = nil, nil }},
	{"warning retry-queue-unavailable", "even under strict", "already takes subjects",
		func(s *site) {
			s.own()
			s.stream, s.consumer, s.planned.Optional, s.connection.Strict = nil, nil, true, true
		},
		func(s *site) { s.other("OTHER", "ext.>") }},
	{"warning config-unused", "a topic's settings have no effect", "topics.order has no effect",
		fits, func(s *site) { s.connection.UnusedKeys = []string{"topics.order"} }},
	{"warning unverified", "origin", "ORIGIN cannot be read", func(s *site) { s.source("ext.>") }, func(s *site) { s.others = nil }},
	{"warning unverified", "transform", "depends on each message",
		func(s *site) { s.transform("ext.user.*", "ext.user.$1") }, func(s *site) { s.transform("ext.user.*", "ext.user.{{partition(3,1)}}") }},
	{"error ack-policy", "", "ack_policy all", (*site).limits, func(s *site) { s.consumer.AckPolicy = natsjs.AckAllPolicy }},
	{"error push-consumer", "", "recreate the consumer", fits, func(s *site) { s.consumer.DeliverSubject = "push" }},
	{"error headers-only", "", "no payloads", fits, func(s *site) { s.consumer.HeadersOnly = true }},
	{"error dlq-loop", "through a source", "as DLQ",
		func(s *site) { s.stream.Sources = []*natsjs.StreamSource{{Name: "DLQ"}} }, func(s *site) { s.filter() }},
	{"error dlq-loop", "through republishing", "as ext.user.dead",
		func(s *site) { s.dlq.RePublish = &natsjs.RePublish{Source: "DLQ", Destination: "ext.dead"} },
		func(s *site) { s.dlq.RePublish.Destination = "ext.user.dead" }},
	{"error dlq-unusable", "interest", "drops it", fits, func(s *site) { s.dlq.Retention = natsjs.InterestPolicy }},
	{"error dlq-unusable", "no_ack", "no_ack true", func(s *site) { s.dlq.DenyPurge = true }, func(s *site) { s.dlq.NoAck = true }},
	{"error server-too-old", "one-shot", "2.12", func(s *site) { s.schedule(); s.snapshot.ServerMinor = 12 }, func(s *site) { s.snapshot.ServerMinor = 11 }},
	{"error server-too-old", "recurring", "2.14", func(s *site) { s.recur(); s.snapshot.ServerMinor = 14 }, func(s *site) { s.snapshot.ServerMinor = 12 }},
	{"error permission-denied", "", `"$JS.ACK.ORDERS.worker.>"`, func(s *site) { s.unreadable = true },
		func(s *site) {
			s.snapshot.Denied = []plan.Denial{{Subject: "$JS.ACK.ORDERS.worker.1.2.2.0.0", Stream: "ORDERS", Consumer: "worker"}}
		}},
	{"error immutable-change", "", "found:  memory",
		func(s *site) { s.own(); s.stream.Storage = natsjs.MemoryStorage }, func(s *site) { s.planned.Stated = []string{"storage"} }},
	{"error evicts-unhandled", "by a lower limit", "10 held",
		func(s *site) {
			s.own()
			s.planned.Config.MaxMsgs, s.planned.Stated, s.state.Msgs = 9, []string{"max_msgs"}, 9
		},
		func(s *site) { s.state.Msgs = 10 }},
	{"error subjects-claimed", "", "stream RIVAL",
		func(s *site) { s.own(); s.stream, s.consumer = nil, nil; s.other("RIVAL", "ext") }, func(s *site) { s.others[0].Subjects = []string{"*.x"} }},
	{"error filter-claimed", "", "consumer rival",
		func(s *site) {
			s.own()
			s.consumer, s.rivals = nil, []natsjs.ConsumerConfig{{Durable: "rival", FilterSubject: "ext.user.*.*"}}
		},
		func(s *site) { s.rivals[0].FilterSubject = "ext.user.>" }},
	{"error same-cluster", "", "connection default", func(s *site) { s.twin = "there" }, func(s *site) { s.twin = "here" }},

	{"warning retention", "", "found:  limits", fits, (*site).limits},
	{"warning schedules-disabled", "", "--max-msgs=-1 --max-bytes=-1 --discard=old --allow-rollup --allow-schedules", fits, (*site).keepHolders},
	{"warning unlimited-deliveries", "", "after 5 attempts", func(s *site) { s.consumer.MaxDeliver = 99 }, func(s *site) { s.consumer.MaxDeliver = -1 }},
	{"warning exhausted-unseen", "on a log", "--max-deliver=-1",
		func(s *site) { s.limits(); s.other("CAPTURE", "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>") }, func(s *site) { s.others = nil }},
	{"warning exhausted-unseen", "unswept", "STREAM.MSG.GET.ORDERS", fits, func(s *site) { s.unreadable = true }},
	{"warning ack-wait-short", "", "found:  9s",
		func(s *site) { s.subscription.Policy.KeepAlive = 10 * time.Second }, func(s *site) { s.consumer.AckWait = 9 * time.Second }},
	{"warning ack-wait-short", "with backoff", "found:  1s",
		func(s *site) { s.subscription.Policy.KeepAlive = 5 * time.Second }, func(s *site) { s.consumer.BackOff = []time.Duration{time.Second, time.Minute} }},
	{"warning ttl-disabled", "", "allow_msg_ttl", (*site).recur, func(s *site) { s.stream.AllowMsgTTL = false }},
	{"warning holders-expire", "one-shot", "allow_msg_ttl false",
		(*site).scheduleWithMaxAge, func(s *site) { s.stream.AllowMsgTTL, s.stream.SubjectDeleteMarkerTTL = false, 0 }},
	{"warning holders-lost-on-restart", "", "subject_delete_marker_ttl 0s",
		(*site).scheduleWithMaxAge, func(s *site) { s.stream.SubjectDeleteMarkerTTL = 0 }},
	{"error destroyed", "", "at:     jetstream_stream.orders",
		func(s *site) { s.declared.Location = "jetstream_stream.orders" }, func(s *site) { s.declared.Destruction = "replaced" }},
	{"warning unverified", "unknown subjects", "so not checked: subjects",
		func(s *site) { s.declared.Unknown = []string{"description"} },
		func(s *site) { s.declared.Unknown, s.stream.Subjects = []string{"subjects"}, nil }},
	{"warning unverified", "unplaced consumer", "its stream is a local",
		func(s *site) {
			s.snapshot.Gaps = []plan.Gap{{IsConsumer: true, Consumer: "worker", Reason: "its stream is a local"}}
		},
		func(s *site) { s.consumer = nil }},
	{"warning holders-expire", "recurring", "--max-age=0s", (*site).recur, func(s *site) { s.stream.MaxAge = time.Hour }},
	{"warning migration-backup", "", "nats stream rm ORDERS__migration_backup",
		func(s *site) { s.other("OTHER__migration_backup") }, func(s *site) { s.other("ORDERS__migration_backup") }},
	{"warning migration-ignored", "", "allow_destructive_migration",
		func(s *site) {
			s.connection.AllowDestructiveMigration, s.connection.Management = true, plan.Auto
		},
		func(s *site) { s.connection.Management = plan.Manual }},
	{"warning evicts-unhandled", "by size", "--discard=new",
		func(s *site) { s.stream.Discard, s.stream.MaxBytes, s.stream.MaxMsgs = natsjs.DiscardOld, -1, -1 }, func(s *site) { s.stream.MaxMsgs = 9 }},
	{"warning evicts-unhandled", "by subject", "--discard-per-subject",
		func(s *site) { s.stream.MaxMsgsPerSubject, s.stream.DiscardNewPerSubject = 9, true }, func(s *site) { s.stream.DiscardNewPerSubject = false }},
	{"warning evicts-unhandled", "with schedules", "--max-bytes=-1", (*site).schedule, func(s *site) { s.stream.MaxBytes, s.stream.MaxMsgsPerSubject = 1<<20, 9 }},
	{"warning evicts-unhandled", "from the DLQ", "nats stream edit DLQ --discard=new", fits, func(s *site) { s.dlq.Discard = natsjs.DiscardOld }},
	{"warning filter-wider", "", "found:  ext.old",
		func(s *site) { s.filter("ext.order.*", "ext.user.*") }, func(s *site) { s.filter("ext.order.*", "ext.user.*", "ext.old.*") }},
	{"error evicts-unhandled", "by a lower per-subject limit", "events.stream.max_msgs_per_subject",
		func(s *site) {
			s.own()
			s.planned.Config.MaxMsgsPerSubject, s.planned.Stated = 10, []string{"max_msgs_per_subject"}
			s.state = natsjs.StreamState{Msgs: 100, NumSubjects: 91}
		},
		func(s *site) { s.state.NumSubjects = 90 }},
	{"error limit-exceeded", "", "set events.consumer.max_ack_pending",
		func(s *site) { s.own(); s.consumer, s.stream.ConsumerLimits.MaxAckPending = nil, 10 },
		func(s *site) { s.subscription.Consumer.Stated = []string{"max_ack_pending"} }},
	{"error limit-exceeded", "by one consumer more", "set events.stream.max_consumers",
		func(s *site) { s.own(); s.consumer, s.stream.MaxConsumers, s.state.Consumers = nil, 7, 6 }, func(s *site) { s.state.Consumers = 7 }},
	{"warning few-replicas", "", "set events.stream.num_replicas to 3",
		func(s *site) { s.own(); s.stream.Replicas, s.snapshot.Topology = 2, plan.SingleServer },
		func(s *site) { s.snapshot.Topology = plan.Cluster }},
	{"warning retries-unused", "", "--max-deliver=11",
		func(s *site) { s.subscription.Consumer.MinAttempts, s.consumer.MaxDeliver = 11, 11 }, func(s *site) { s.consumer.MaxDeliver = 10 }},
	{"warning expires-unhandled", "from the DLQ", "nats stream edit DLQ --max-age=0s", fits, func(s *site) { s.dlq.MaxAge = time.Hour }},
	{"warning expires-unhandled", "from a log", "broadcast.stream.max_age",
		func(s *site) { s.broadcast(); s.stream.MaxAge, s.planned.Stated = time.Hour, []string{"max_age"} }, func(s *site) { s.planned.Stated = nil }},
	{"warning evicts-unhandled", "from a replayed log", "has to replay",
		(*site).replay, func(s *site) { s.stream.Discard = natsjs.DiscardOld }},
	{"warning never-trimmed", "bound", "--retention=interest",
		func(s *site) { s.broadcast(); s.stream.Retention = natsjs.InterestPolicy }, (*site).limits},
	{"warning never-trimmed", "without the mark", "set broadcast.keep",
		func(s *site) { s.broadcast(); s.own(); s.stream.Metadata = s.planned.Config.Metadata }, func(s *site) { s.stream.Metadata = nil }},
	{"warning retention", "of an ordered stream", "found:  interest",
		(*site).replay, func(s *site) { s.stream.Retention = natsjs.InterestPolicy }},
	{"warning config-drift", "of a stream", "wanted: 512MiB",
		func(s *site) { s.stream.MaxBytes = 1 << 20 }, func(s *site) { s.planned.Stated = []string{"max_bytes"} }},
	{"warning config-drift", "of a consumer", "--wait=10s",
		func(s *site) { s.consumer.AckWait = time.Minute }, func(s *site) { s.subscription.Consumer.Stated = []string{"ack_wait"} }},
	{"warning consumer-expires", "", "set inactive_threshold 0s on the consumer", fits, func(s *site) { s.consumer.InactiveThreshold = time.Hour }},
	{"warning consumer-expires", "by the service's own config", "set inactive_threshold 0s in the service's config", (*site).own,
		func(s *site) {
			s.subscription.Consumer.Config.InactiveThreshold, s.subscription.Consumer.Stated = time.Hour, []string{"inactive_threshold"}
		}},
	{"warning consumer-paused", "", "nats consumer resume ORDERS worker",
		func(s *site) { s.consumer.PauseUntil = new(time.Now().Add(time.Hour)) }, func(s *site) { s.paused = true }},
	{"error refused", "", "at:     streams.yaml:3", fits, func(s *site) { s.fault(plan.Refused, nil) }},
	{"warning not-applied", "yet", "fix:    edit it", fits, func(s *site) { s.fault(plan.Pending, nil) }},
	{"error not-applied", "ever", "nats stream edit ORDERS --ack --force",
		func(s *site) { s.fault(plan.Pending, nil) },
		func(s *site) {
			s.fault(plan.Ignored, &plan.Change{Action: plan.Updated, Stream: *s.stream, Fields: plan.Fields{{Name: "no_ack", Wanted: false}}})
		}},
	{"error bucket-unusable", "forgetful", "nats kv edit keys --ttl=1h0m0s",
		(*site).bucket, func(s *site) { s.others[0].MaxAge = time.Minute }},
	{"error bucket-unusable", "written once", "fix:    nats kv edit keys",
		(*site).bucket, func(s *site) { s.others[0].DiscardNewPerSubject = true }},
	{"error stream-missing", "a bucket", "nats kv add keys --ttl=2h0m0s --history=1", (*site).bucket, func(s *site) { s.others = nil }},
	{"error bucket-unusable", "tiny", "too small", (*site).bucket, func(s *site) { s.others[0].MaxMsgSize = 16 }},
	{"error bucket-unusable", "silent", "confirms no publish", (*site).bucket, func(s *site) { s.others[0].NoAck = true }},
	{"error order-unsafe", "not pinned", "wanted: priority_policy pinned_client",
		(*site).keepOrder, func(s *site) { s.consumer.PriorityPolicy = natsjs.PriorityPolicyOverflow }},
	{"error order-unsafe", "with a limit", "--max-deliver=-1", (*site).keepOrder, func(s *site) { s.consumer.MaxDeliver = 5 }},
	{"error order-unsafe", "with a backoff", "backoff", (*site).keepOrder, func(s *site) { s.consumer.BackOff = []time.Duration{time.Minute} }},
	{"error order-unsafe", "partitions of a workqueue", "remove events.partitions", (*site).keepOrder, func(s *site) { s.subscription.Policy.Order.Partitions = 2 }},
	{"error server-too-old", "for order", "OrderBy needs nats-server 2.11",
		func(s *site) { s.keepOrder(); s.snapshot.ServerMinor = 11 }, func(s *site) { s.snapshot.ServerMinor = 10 }},
	{"warning takeover-slow", "", "priority_timeout", (*site).keepOrder, func(s *site) { s.consumer.PinnedTTL = 2 * time.Minute }},
	{"warning backfill-left", "", "nats consumer rm ORDERS worker__backfill2", (*site).limits,
		func(s *site) { s.rivals = []natsjs.ConsumerConfig{{Durable: "worker__backfill2"}} }},
	{"error filter-uncovered", "on a log", "takes jetbind replay", (*site).limits, func(s *site) { s.filter("ext.order.>") }},
	{"warning former-partitions", "", "nats consumer rm ORDERS worker_1of2", (*site).limits, (*site).leavePartition},
	{"error repartition", "", "opt_start_seq 1", (*site).leavePartition, func(s *site) { s.consumer.DeliverPolicy = natsjs.DeliverNewPolicy }},
	{"warning stream-unwritable", "", "no_ack true", fits, func(s *site) { s.stream.NoAck = true }},
}
