package diff

import (
	"maps"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/keymark"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// orderFields are those that turning order on or off changes in a consumer.
var orderFields = []string{"priority_policy", "priority_groups", "priority_timeout", "max_deliver", "ack_wait"}

// fitOrder turns order per key on or off in an Auto consumer that exists. Only a boot
// turns it off, so while old and new replicas run side by side, those that need it prevail.
func (s Stream) fitOrder(next *natsjs.ConsumerConfig, sub plan.Subscription, wanted natsjs.ConsumerConfig) {
	isPinned := next.PriorityPolicy == natsjs.PriorityPolicyPinned
	switch {
	case sub.Policy.Order != nil && !isPinned:
		natsconfig.Copy(next, wanted, orderFields...)
		next.BackOff = nil
	case sub.Policy.Order != nil:
		next.MaxDeliver, next.BackOff = wanted.MaxDeliver, nil
	case isPinned && slices.Equal(next.PriorityGroups, []string{wire.OrderGroup}) && !s.EssentialsOnly:
		natsconfig.Copy(next, wanted, orderFields...)
	}
}

// addKeyMarks adds the marks of new handlers to those that a partition's consumer has.
// It keeps that of a removed handler for as long as the filters let its messages in.
func addKeyMarks(next *natsjs.ConsumerConfig, live, wanted natsjs.ConsumerConfig) {
	marks := keymark.Parse(wanted.Metadata[wire.KeyMarks])
	if len(marks) == 0 {
		return
	}
	maps.Copy(marks, keymark.Parse(live.Metadata[wire.KeyMarks]))
	maps.DeleteFunc(marks, func(pattern, _ string) bool {
		return !subject.AnyOverlap(natsconfig.Filters(*next), pattern)
	})
	if marks.String() != next.Metadata[wire.KeyMarks] {
		next.Metadata = natsconfig.WithoutServerKeys(next.Metadata)
		next.Metadata[wire.KeyMarks] = marks.String()
	}
}
