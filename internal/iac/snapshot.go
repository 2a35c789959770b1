package iac

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Entity names a stream or a consumer on the server. A name that is not known yet is empty.
type Entity struct {
	Stream, Consumer string
	IsConsumer       bool
}

// Fingerprint is a few characters that tell the entity from any other. It keeps the
// names of two resources apart when their format cannot spell the entities' own.
func (e Entity) Fingerprint() string {
	sum := sha256.Sum256([]byte(e.Stream + "." + e.Consumer))
	return hex.EncodeToString(sum[:4])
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
	consumer := plan.FoundConsumer{Declaration: r.Declaration, ConsumerInfo: natsjs.ConsumerInfo{
		Stream: e.Stream, Name: e.Consumer, Config: r.Consumer, Paused: IsPaused(r.Consumer),
	}}
	switch {
	case r.Doubt != "":
		gap := plan.Gap{Location: r.Location, Stream: e.Stream, Consumer: e.Consumer, IsConsumer: e.IsConsumer, Reason: r.Doubt}
		if e.Stream == "" && e.Consumer != "" {
			gap.Declared = &consumer
		}
		s.Gaps = append(s.Gaps, gap)
	case e.IsConsumer:
		s.Consumers[e.Stream] = append(s.Consumers[e.Stream], consumer)
	default:
		s.Streams[e.Stream] = plan.FoundStream{StreamInfo: natsjs.StreamInfo{Config: r.Stream}, Declaration: r.Declaration}
	}
}

// Fault describes something that is wrong with the resource.
func (r *Resource) Fault(cause plan.FaultCause, problem, fix string) plan.Fault {
	return plan.Fault{Cause: cause, Location: r.Location, Stream: r.Entity.Stream, Consumer: r.Entity.Consumer, Problem: problem, Fix: fix}
}

// IsPaused reports whether the config pauses its consumer at present.
func IsPaused(c natsjs.ConsumerConfig) bool {
	return c.PauseUntil != nil && c.PauseUntil.After(time.Now())
}
