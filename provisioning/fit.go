package provisioning

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

const (
	// shortfallKey is in the metadata of a stream that got fewer than
	// [DefaultReplicas] on a cluster, and holds the reason.
	shortfallKey = "jetbind-replicas-limited"
	// requiredMaxBytes limits a stream that has no default size, where the account wants one.
	requiredMaxBytes = 64 * mib
)

// fit returns the streams of c with their defaults adapted to what the snapshot
// shows of the system. It changes no stated value.
func fit(c Connection, snapshot Snapshot) []Stream {
	streams, room := slices.Clone(c.Streams), newLedger(snapshot.Account)
	// Every stream gets room for one replica before any gets room for more.
	claims := make([]Change, len(streams))
	for i, s := range streams {
		claims[i] = diffStream(withReplicas(s, 1, snapshot), snapshot)
		room.enter(claims[i], snapshot)
	}
	for i, s := range streams {
		room.cancel(claims[i], snapshot)
		streams[i] = withMostReplicas(s, snapshot, room)
		room.enter(diffStream(streams[i], snapshot), snapshot)
	}
	return streams
}

// withMostReplicas gives s as many of the default replicas as the account has room for.
func withMostReplicas(s Stream, snapshot Snapshot, room ledger) Stream {
	most, shortfall := replicaCeiling(s, snapshot.Topology)
	for replicas := most; replicas >= 1; replicas-- {
		candidate := withReplicas(s, replicas, snapshot)
		candidate.shortfall = shortfall
		conflicts := room.conflicts(diffStream(candidate, snapshot), snapshot)
		if len(conflicts) == 0 {
			return candidate
		}
		if replicas == most && most > 1 && snapshot.Topology == Cluster {
			shortfall = conflicts[0].Problem
		}
	}
	// Nothing fits, so the faults that are reported are those of the smallest choice.
	for replicas := 1; replicas < most; replicas++ {
		if _, offered := room.tier(replicas); offered {
			return withReplicas(s, replicas, snapshot)
		}
	}
	return withReplicas(s, most, snapshot)
}

// replicaCeiling is how many replicas s can have at most, and if the service's own
// config keeps that below the default, why.
func replicaCeiling(s Stream, topology Topology) (int, string) {
	var ofConsumer int
	if s.Consumer != nil {
		ofConsumer = s.Consumer.Config.Replicas
	}
	switch {
	case s.states("num_replicas"):
		return max(s.Config.Replicas, 1), ""
	case topology == SingleServer:
		return 1, ""
	case s.Config.PersistMode == natsjs.AsyncPersistMode:
		return 1, "the server does not replicate a stream with persist_mode: async"
	case ofConsumer > DefaultReplicas:
		return ofConsumer, ""
	case ofConsumer > 0 && ofConsumer < DefaultReplicas && s.Config.Retention != natsjs.LimitsPolicy:
		return ofConsumer, "the server wants a queue to have as many as its consumer.num_replicas"
	}
	return DefaultReplicas, ""
}

// withReplicas sets the replicas, unless they are stated, and then brings the other
// defaults within the limits that the account has for that many.
func withReplicas(s Stream, replicas int, snapshot Snapshot) Stream {
	c := &s.Config
	if !s.states("num_replicas") {
		c.Replicas = replicas
	}
	tier, _ := newLedger(snapshot.Account).tier(c.Replicas)
	if !s.states("max_consumers") {
		// These servers cannot change the limit, and a NestJS service, which writes
		// the former one at each boot, could not start beside another.
		if former := formerDefaults[s.Kind].MaxConsumers; former > 0 && natsconfig.Version(snapshot.ServerMinor).Below(12) {
			c.MaxConsumers = former
		}
		c.MaxConsumers = within(c.MaxConsumers, tier.Limits.MaxConsumers)
	}
	if !s.states("max_bytes") {
		if tier.Limits.MaxBytesRequired && canBeBounded(*c) {
			c.MaxBytes = requiredMaxBytes
		}
		c.MaxBytes = within(c.MaxBytes, largestStream(tier.Limits, c.Storage))
	}
	return s
}

// canBeBounded reports whether the stream has no size, and would refuse the
// publisher at one. Under discard: old a size would evict, so only the user may set it.
func canBeBounded(c natsjs.StreamConfig) bool {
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

// noteShortfall records on a stream why it has fewer than the default replicas.
func noteShortfall(next *natsjs.StreamConfig, s Stream) {
	if next.Replicas < DefaultReplicas {
		setMetadata(next, shortfallKey, s.shortfall)
	}
}
