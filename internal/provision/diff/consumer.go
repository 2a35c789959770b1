package diff

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate/rules"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// SingleFilterKey is in the metadata of a consumer that had filter_subject until
// Auto had to give it several filters.
const SingleFilterKey = "jetbind-had-one-filter"

// ConsumerChange works out the change to the consumer of one of the stream's Durables.
// stream is the stream's config after its own change, and live is nil if the consumer
// does not exist.
func (s Stream) ConsumerChange(sub plan.Subscription, stream natsjs.StreamConfig, live *natsjs.ConsumerConfig, account *natsjs.AccountInfo) plan.Change {
	wanted := wantedConsumer(sub, stream, live, account)
	change := plan.Change{Kind: sub.Kind, ConfigKey: sub.ConfigKey + ".consumer", Stream: stream}
	if live == nil {
		change.Action, change.Consumer = actionOnAbsent(sub.Consumer.Management), &wanted
		return change
	}

	stated := s.toWrite(sub.Consumer.Stated)
	next := *live
	natsconfig.Copy(&next, wanted, stated...)
	next.Metadata = statedMetadata(live.Metadata, wanted.Metadata, stated)
	if len(live.BackOff) > 0 {
		next.AckWait = live.AckWait // the server would put the first step of the backoff back
	}
	if sub.Consumer.Management == plan.Manual {
		change.Action, change.Consumer = plan.Bound, live
		change.Drift = Fields(*live, next)
		return change
	}
	if !s.EssentialsOnly && hasFormerAckWait(sub, *live) {
		next.AckWait = wanted.AckWait
	}
	if !s.EssentialsOnly && next.MaxDeliver > 0 {
		next.MaxDeliver = max(next.MaxDeliver, sub.Consumer.MinAttempts)
	}
	s.fitOrder(&next, sub, wanted)
	rules.KeepStart(&next, *live, wanted)
	if s.mayMigrate {
		refit(&next, wanted)
	}
	filters := natsconfig.Filters(wanted)
	if !s.pruneFilters {
		filters = widen(natsconfig.Filters(*live), sub.Subjects(), filters)
	}
	refilter(&next, filters)
	addKeyMarks(&next, *live, wanted)
	change.Consumer = &next
	change.Fields = Fields(*live, next)
	change.Action = actionOn(change.Fields)
	return change
}

// wantedConsumer adapts the planned consumer to the stream that it really is on.
func wantedConsumer(sub plan.Subscription, stream natsjs.StreamConfig, live *natsjs.ConsumerConfig, account *natsjs.AccountInfo) natsjs.ConsumerConfig {
	wanted, stated := sub.Consumer.Config, sub.Consumer.Stated
	if slices.Contains(stated, "max_deliver") {
		wanted.MaxDeliver = sub.Policy.Attempts
	}
	// Only on a workqueue can the service find the messages that the server has given
	// up on. Elsewhere it counts the attempts itself, unless the consumer's owner set a limit.
	isLimitedByOwner := sub.Consumer.Management == plan.Manual && live != nil && live.MaxDeliver > 0
	if stream.Retention != natsjs.WorkQueuePolicy && !isLimitedByOwner || sub.Policy.Order != nil {
		wanted.MaxDeliver = -1
	}
	if !slices.Contains(stated, "max_ack_pending") {
		wanted.MaxAckPending = within(wanted.MaxAckPending, consumerLimits(stream, account).MaxAckPending)
	}
	return wanted
}

// refit makes next a pull consumer that is acked message by message. No config
// states these fields, and only a migration can mend them.
func refit(next *natsjs.ConsumerConfig, wanted natsjs.ConsumerConfig) {
	if next.DeliverSubject != "" {
		natsconfig.Copy(next, natsjs.ConsumerConfig{}, "deliver_subject", "deliver_group", "idle_heartbeat", "flow_control", "rate_limit_bps")
	}
	if next.AckPolicy == natsjs.AckNonePolicy {
		natsconfig.Copy(next, wanted, "ack_wait", "max_ack_pending", "max_deliver")
	}
	next.AckPolicy = wanted.AckPolicy
}

// refilter gives an existing consumer the filters, in the field that it was created
// with wherever that can hold them. A NestJS service writes its own field over the
// config that it finds, and the server refuses a config with both.
func refilter(c *natsjs.ConsumerConfig, filters []string) {
	if slices.Equal(subject.Minimize(filters), subject.Minimize(natsconfig.Filters(*c))) {
		return
	}
	hadList := len(c.FilterSubjects) > 0 && c.Metadata[SingleFilterKey] == ""
	natsconfig.SetFilters(c, filters)
	if hadList {
		c.FilterSubject, c.FilterSubjects = "", filters
	}
}
