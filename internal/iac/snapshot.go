package iac

import (
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Entity names a stream or a consumer on the server. A name that is not known yet is empty.
type Entity struct {
	Stream, Consumer string
	IsConsumer       bool
}

// EntityOf names what a change concerns.
func EntityOf(c plan.Change) Entity {
	if c.Consumer == nil {
		return Entity{Stream: c.Stream.Name}
	}
	return Entity{Stream: c.Stream.Name, Consumer: c.Consumer.Durable, IsConsumer: true}
}

// Resource is a stream or a consumer that code declares.
type Resource struct {
	plan.Declaration
	Entity Entity
	// One of Stream and Consumer is set. It is the config that the server would hold.
	Stream   natsjs.StreamConfig
	Consumer natsjs.ConsumerConfig
	// Doubt says why the resource cannot be taken for its entity. It is usually empty.
	Doubt string
}

// NewSnapshot returns an empty snapshot, whose fixes are worded by advise.
func NewSnapshot(advise func(plan.Change) string) plan.Snapshot {
	return plan.Snapshot{Streams: map[string]plan.FoundStream{}, Consumers: map[string][]plan.FoundConsumer{}, Advise: advise}
}

// AddTo enters the resource in a snapshot, as a gap if it is in doubt.
func (r *Resource) AddTo(s *plan.Snapshot) {
	e := r.Entity
	switch {
	case r.Doubt != "":
		gap := plan.Gap{Location: r.Location, Stream: e.Stream, Consumer: e.Consumer, IsConsumer: e.IsConsumer, Reason: r.Doubt}
		s.Gaps = append(s.Gaps, gap)
	case e.IsConsumer:
		info := natsjs.ConsumerInfo{Stream: e.Stream, Name: e.Consumer, Config: r.Consumer}
		s.Consumers[e.Stream] = append(s.Consumers[e.Stream], plan.FoundConsumer{ConsumerInfo: info, Declaration: r.Declaration})
	default:
		s.Streams[e.Stream] = plan.FoundStream{StreamInfo: natsjs.StreamInfo{Config: r.Stream}, Declaration: r.Declaration}
	}
}
