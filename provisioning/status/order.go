package status

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/engine/roster"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
)

// answerTime is how long the replicas of a subscription get to say what they work on.
const answerTime = 250 * time.Millisecond

// Order is who works on a consumer that keeps order per key.
type Order struct {
	// Partition counts from 1, up to Partitions.
	Partition  int `json:"partition"`
	Partitions int `json:"partitions"`
	// Holder names the replica that works on it. It is empty if none has answered, as
	// when none runs or the credentials may not ask.
	Holder string `json:"holder,omitempty"`
	// Standby names the subscription's other replicas.
	Standby []string `json:"standby,omitempty"`
}

// orders returns an Order for each of the consumers that is pinned, by its name.
func (r reader) orders(ctx context.Context, stream string, consumers []vitals.Consumer) map[string]*Order {
	orders := map[string]*Order{}
	bySubject := map[string][]*Order{}
	for _, c := range consumers {
		if !slices.Contains(c.Config.PriorityGroups, wire.OrderGroup) {
			continue
		}
		_, partition, partitions := wire.SplitConsumer(c.Name)
		orders[c.Name] = &Order{Partition: partition + 1, Partitions: partitions}
		subject := wire.RosterSubject(stream, c.Name)
		bySubject[subject] = append(bySubject[subject], orders[c.Name])
	}

	var asking sync.WaitGroup
	for subject, partitions := range bySubject {
		asking.Go(func() {
			members, _ := roster.Ask(ctx, r.api, subject, answerTime) // Holder says what an error means.
			for _, order := range partitions {
				order.name(members)
			}
		})
	}
	asking.Wait()
	return orders
}

func (o *Order) name(members []roster.Member) {
	for _, m := range members {
		switch {
		case m.Partitions != o.Partitions:
		case o.Holder == "" && slices.Contains(m.Claims, o.Partition-1):
			o.Holder = m.Name
		default:
			o.Standby = append(o.Standby, m.Name)
		}
	}
}
