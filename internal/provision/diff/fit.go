package diff

import (
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	// shortfallKey is in the metadata of a stream that got fewer than
	// [plan.DefaultReplicas] on a cluster, and holds the reason.
	shortfallKey = "jetbind-replicas-limited"
	// RequiredMaxBytes limits a stream that has no default size, where the account wants one.
	RequiredMaxBytes = 64 * mib
)

// fit adapts the defaults of the streams to what the snapshot shows of the system.
// It changes no stated value.
func fit(streams []Stream, snapshot plan.Snapshot) []Stream {
	room := newLedger(snapshot)
	// Every stream gets room for one replica before any gets room for more.
	claims := make([]plan.Change, len(streams))
	for i, s := range streams {
		claims[i] = s.withReplicas(1, snapshot).Change(snapshot)
		room.enter(claims[i])
	}
	fitted := make([]Stream, len(streams))
	for i, s := range streams {
		room.cancel(claims[i])
		fitted[i] = s.withMostReplicas(snapshot, room)
		room.enter(fitted[i].Change(snapshot))
	}
	return fitted
}

// withMostReplicas gives s as many of the default replicas as the account has room for.
func (s Stream) withMostReplicas(snapshot plan.Snapshot, room ledger) Stream {
	most, shortfall := s.replicaCeiling(snapshot.Topology)
	for replicas := most; replicas >= 1; replicas-- {
		candidate := s.withReplicas(replicas, snapshot)
		candidate.Shortfall = shortfall
		conflicts := room.conflicts(candidate.Change(snapshot))
		if len(conflicts) == 0 {
			return candidate
		}
		if replicas == most && most > 1 && snapshot.Topology == plan.Cluster {
			shortfall = conflicts[0].Problem
		}
	}
	// Nothing fits, so the faults that are reported are those of the smallest choice.
	for replicas := 1; replicas < most; replicas++ {
		_, offered := tierFor(snapshot.Account, replicas)
		if offered {
			return s.withReplicas(replicas, snapshot)
		}
	}
	return s.withReplicas(most, snapshot)
}

// replicaCeiling is how many replicas s can have at most. If the service's own config
// keeps that below the default, it also says why.
func (s Stream) replicaCeiling(topology plan.Topology) (int, string) {
	ofConsumers := 0
	for _, sub := range s.Durables {
		ofConsumers = max(ofConsumers, sub.Consumer.Config.Replicas)
	}
	switch {
	case s.States("num_replicas"):
		return max(s.Config.Replicas, 1), ""
	case topology == plan.SingleServer:
		return 1, ""
	case s.Config.PersistMode == natsjs.AsyncPersistMode:
		return 1, "the server does not replicate a stream with persist_mode: async"
	case ofConsumers > plan.DefaultReplicas:
		return ofConsumers, ""
	case ofConsumers > 0 && ofConsumers < plan.DefaultReplicas && s.Config.Retention != natsjs.LimitsPolicy:
		return ofConsumers, "the server wants a queue to have as many as its consumer.num_replicas"
	}
	return plan.DefaultReplicas, ""
}

// withReplicas sets the replicas, unless they are stated, and then brings the other
// defaults within the limits that the account has for that many.
func (s Stream) withReplicas(replicas int, snapshot plan.Snapshot) Stream {
	c := &s.Config
	if !s.States("num_replicas") {
		c.Replicas = replicas
	}
	tier, _ := tierFor(snapshot.Account, c.Replicas)
	if !s.States("max_consumers") {
		// Before 2.12 a server cannot change this limit. A NestJS service writes the
		// former default at each boot, and so could not start beside any other value.
		former := s.formerMaxConsumers()
		if former > 0 && natsconfig.Version(snapshot.ServerMinor).Below(12) {
			c.MaxConsumers = former
		}
		c.MaxConsumers = within(c.MaxConsumers, tier.Limits.MaxConsumers)
	}
	if !s.States("max_bytes") {
		if tier.Limits.MaxBytesRequired && CanBeBounded(*c) {
			c.MaxBytes = RequiredMaxBytes
		}
		c.MaxBytes = within(c.MaxBytes, largestStream(tier.Limits, c.Storage))
	}
	return s
}

// CanBeBounded reports whether the stream has no size, and would refuse the
// publisher at one. Under discard: old a size would evict, so only the user may set it.
func CanBeBounded(c natsjs.StreamConfig) bool {
	return c.MaxBytes <= 0 && c.Discard == natsjs.DiscardNew
}

// within lowers value to limit. For both, what is not positive is unlimited; the
// server accepts an unlimited value under any limit.
func within[T int | int64](value, limit T) T {
	if limit > 0 {
		return min(value, limit)
	}
	return value
}

// NoteShortfall records the reason on a stream that has fewer than the default replicas.
func NoteShortfall(c *natsjs.StreamConfig, reason string) {
	if c.Replicas < plan.DefaultReplicas {
		setMetadata(c, shortfallKey, reason)
	}
}
