package diff

import (
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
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

// addUnkeyed keeps the subjects that are listed as having no key, and adds those of new handlers.
func addUnkeyed(next *natsjs.ConsumerConfig, live, wanted natsjs.ConsumerConfig) {
	subjects := strings.Fields(live.Metadata[wire.Unkeyed] + " " + wanted.Metadata[wire.Unkeyed])
	slices.Sort(subjects)
	list := strings.Join(slices.Compact(subjects), " ")
	if list != next.Metadata[wire.Unkeyed] {
		next.Metadata = natsconfig.WithoutServerKeys(next.Metadata)
		next.Metadata[wire.Unkeyed] = list
	}
}
