package refusal

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
)

// Consumer says why the server would refuse a durable consumer, whatever other
// consumers its stream has. If the stream is nil, what depends on it is left out.
func Consumer(c natsjs.ConsumerConfig, stream *natsjs.StreamConfig, manner Manner) []Reason {
	v := verdict{manner: manner}
	v.texts("durable_name", c.Durable, c.Description, c.Metadata)
	v.numbers(c)
	v.delivery(c)
	v.filters(c)
	v.start(c)
	v.priorities(c)
	if stream != nil {
		v.onStream(c, *stream)
	}
	return v.reasons
}

func (v *verdict) numbers(c natsjs.ConsumerConfig) {
	const unlimited, negative = " must be -1 for no limit, not less", " must not be negative"
	v.adjustIf(c.MaxDeliver < -1, "{max_deliver}"+unlimited)
	v.adjustIf(c.MaxAckPending < -1, "{max_ack_pending}"+unlimited)
	v.adjustIf(c.MaxWaiting < 0, "{max_waiting}"+negative)
	v.adjustIf(c.MaxRequestBatch < 0, "{max_batch}"+negative)
	v.adjustIf(c.MaxRequestExpires < 0, "{max_expires}"+negative)
	v.adjustIf(c.MaxRequestMaxBytes < 0, "{max_bytes}"+negative)
	v.adjustIf(c.IdleHeartbeat < 0, "{idle_heartbeat}"+negative)
	v.adjustIf(c.InactiveThreshold < 0, "{inactive_threshold}"+negative)
	v.adjustIf(c.PinnedTTL < 0, "{priority_timeout}"+negative)
	v.refuseIf(c.Replicas < 0, "{num_replicas}"+negative)
	percent, err := strconv.Atoi(strings.TrimSuffix(c.SampleFrequency, "%"))
	v.refuseIf(c.SampleFrequency != "" && (err != nil || percent < 0), "{sample_freq} must be a percentage")
	if len(c.BackOff) == 0 {
		v.refuseIf(c.AckWait < 0, "{ack_wait}"+negative)
		return
	}
	ackWait := c.AckWait
	if ackWait == 0 && c.AckPolicy != natsjs.AckNonePolicy {
		ackWait = DefaultAckWait
	}
	v.refuseIf(slices.Min(c.BackOff) < 0, "{backoff}"+negative)
	v.adjustIf(ackWait != c.BackOff[0], "{ack_wait}, which is %v, must equal the first step of {backoff}, %v", ackWait, c.BackOff[0])
	v.refuseIf(c.MaxDeliver > 0 && len(c.BackOff) > c.MaxDeliver, "{backoff} must not have more steps than {max_deliver}")
}

// DefaultAckWait is what the server gives a consumer that states none.
const DefaultAckWait = 30 * time.Second

// delivery checks the fields that only a pull consumer, or only a push consumer, may have.
func (v *verdict) delivery(c natsjs.ConsumerConfig) {
	if c.AckPolicy == natsjs.AckFlowControlPolicy {
		v.flowControlAcks(&c)
	}
	if c.DeliverSubject == "" {
		const pushOnly = " is only for a push consumer, which has a {deliver_subject}"
		v.refuseIf(c.RateLimit > 0, "{rate_limit_bps}"+pushOnly)
		v.refuseIf(c.IdleHeartbeat > 0, "{idle_heartbeat}"+pushOnly)
		v.refuseIf(c.FlowControl, "{flow_control}"+pushOnly)
		v.refuseIf(c.MaxRequestExpires > 0 && c.MaxRequestExpires < time.Millisecond, "{max_expires} must be 0 or at least 1ms")
		return
	}
	const pullOnly = " is only for a pull consumer, which has no {deliver_subject}"
	v.refuseIf(c.MaxWaiting > 0, "{max_waiting}"+pullOnly)
	v.refuseIf(c.PriorityPolicy != natsjs.PriorityPolicyNone, "{priority_policy}"+pullOnly)
	v.refuseIf(!isPattern(c.DeliverSubject) || !subject.IsLiteral(c.DeliverSubject), "{deliver_subject} must be a subject without wildcards")
	v.refuseIf(c.MaxAckPending > 0 && c.AckPolicy == natsjs.AckNonePolicy, "{max_ack_pending} cannot be combined with {ack_policy} none")
	v.refuseIf(c.IdleHeartbeat > 0 && c.IdleHeartbeat < shortestWindow, "{idle_heartbeat} must be 0 or at least %v", shortestWindow)
	v.refuseIf(c.FlowControl && c.IdleHeartbeat <= 0, "{flow_control} needs {idle_heartbeat}")
}

// flowControlAcks checks the ack policy with which one stream copies from another,
// and gives c the settings that go with it.
func (v *verdict) flowControlAcks(c *natsjs.ConsumerConfig) {
	const needs = "{ack_policy} flow_control needs "
	v.refuseIf(c.DeliverSubject == "", needs+"a {deliver_subject}")
	v.refuseIf(c.MaxAckPending < 0, needs+"a limit in {max_ack_pending}")
	v.refuseIf(c.AckWait != 0 || len(c.BackOff) > 0 || c.MaxDeliver > 0, needs+"a consumer without {ack_wait}, {backoff} and {max_deliver}")
	v.adjustIf(!c.FlowControl || c.IdleHeartbeat != time.Second, needs+"{flow_control}, and one second for {idle_heartbeat}")
	c.FlowControl, c.IdleHeartbeat = true, time.Second
}

func (v *verdict) filters(c natsjs.ConsumerConfig) {
	v.refuseIf(c.FilterSubject != "" && len(c.FilterSubjects) > 0, "{filter_subject} cannot be combined with {filter_subjects}")
	v.refuseIf(c.FilterSubject != "" && !isPattern(c.FilterSubject), "{filter_subject} is %q, which is no subject", c.FilterSubject)
	for i, filter := range c.FilterSubjects {
		v.refuseIf(!isPattern(filter), "{filter_subjects} has %q, which is no subject", filter)
		for _, earlier := range c.FilterSubjects[:i] {
			if subject.Contains(earlier, filter) || subject.Contains(filter, earlier) {
				v.refuseIf(true, "{filter_subjects} must not have both %s and %s, since one includes the other", earlier, filter)
				return
			}
		}
	}
}

func (v *verdict) start(c natsjs.ConsumerConfig) {
	v.refuseIf((c.DeliverPolicy == natsjs.DeliverByStartSequencePolicy) != (c.OptStartSeq > 0),
		"{opt_start_seq} goes together with a {deliver_policy} that starts at a sequence")
	v.refuseIf((c.DeliverPolicy == natsjs.DeliverByStartTimePolicy) != (c.OptStartTime != nil),
		"{opt_start_time} goes together with a {deliver_policy} that starts at a time")
	v.refuseIf(c.DeliverPolicy == natsjs.DeliverLastPerSubjectPolicy && c.FilterSubject == "" && len(c.FilterSubjects) == 0,
		"{deliver_policy} can start at the last message of each subject only with {filter_subject} or {filter_subjects}")
}

var groupName = regexp.MustCompile(`^[\w/=-]{1,16}$`)

func (v *verdict) priorities(c natsjs.ConsumerConfig) {
	hasPolicy := c.PriorityPolicy != natsjs.PriorityPolicyNone
	v.refuseIf(hasPolicy != (len(c.PriorityGroups) > 0), "{priority_groups} goes together with a {priority_policy}")
	v.refuseIf(c.PinnedTTL > 0 && !hasPolicy, "{priority_timeout} needs a {priority_policy}")
	for _, group := range c.PriorityGroups {
		v.refuseIf(!groupName.MatchString(group), "{priority_groups} has %q; a group has 1 to 16 letters, digits and /_=-", group)
	}
}

func (v *verdict) onStream(c natsjs.ConsumerConfig, stream natsjs.StreamConfig) {
	replicas := max(stream.Replicas, 1)
	v.refuseIf(c.Replicas > replicas, "{num_replicas} must not exceed {stream.num_replicas}, %d", replicas)
	v.refuseIf(c.Replicas > 0 && c.Replicas < replicas && stream.Retention != natsjs.LimitsPolicy,
		"{num_replicas} must equal {stream.num_replicas}, %d, unless {stream.retention} is limits", replicas)
	if stream.Retention == natsjs.WorkQueuePolicy {
		v.refuseIf(c.AckPolicy != natsjs.AckExplicitPolicy && c.AckPolicy != natsjs.AckFlowControlPolicy,
			"{ack_policy} must be explicit, since {stream.retention} is workqueue")
		v.refuseIf(c.DeliverPolicy != natsjs.DeliverAllPolicy,
			"{deliver_policy} skips messages, and must deliver all of them since {stream.retention} is workqueue")
	}

	limits := stream.ConsumerLimits
	if limits.MaxAckPending > 0 {
		v.refuseIf(c.MaxAckPending > limits.MaxAckPending,
			"{max_ack_pending}, which is %d, must not exceed the %d of {stream.consumer_limits}", c.MaxAckPending, limits.MaxAckPending)
		v.adjustIf(c.MaxAckPending == 0, "{max_ack_pending} must be set, to at most the %d of {stream.consumer_limits}", limits.MaxAckPending)
	}
	if limits.InactiveThreshold > 0 {
		v.refuseIf(c.InactiveThreshold > limits.InactiveThreshold,
			"{inactive_threshold} must not exceed the %v of {stream.consumer_limits}", limits.InactiveThreshold)
		v.adjustIf(c.InactiveThreshold == 0, "{inactive_threshold} must be set, to at most the %v of {stream.consumer_limits}", limits.InactiveThreshold)
	}
	if c.DeliverSubject == "" {
		return
	}
	v.refuseIf(c.AckPolicy == natsjs.AckNonePolicy && c.MaxAckPending == 0 && limits.MaxAckPending > 0,
		"{ack_policy} cannot be none for a consumer with a {deliver_subject}, since {stream.consumer_limits} limits pending acks")
	_, own, loops := subject.FirstOverlap([]string{c.DeliverSubject}, subjectsOf(stream))
	v.refuseIf(loops, "{deliver_subject} must not match %s, which is among {stream.subjects}", own)
}
