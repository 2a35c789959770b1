package diff

import (
	"fmt"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// tierName is empty unless the account has tiers: separate limits for each number of replicas.
func tierName(account *natsjs.AccountInfo, replicas int) string {
	if account == nil || len(account.Tiers) == 0 {
		return ""
	}
	return fmt.Sprintf("R%d", max(replicas, 1))
}

// tierFor returns the limits for streams with that many replicas, and reports whether
// the account may have any. An account that could not be read has no limits.
func tierFor(account *natsjs.AccountInfo, replicas int) (natsjs.Tier, bool) {
	if account == nil {
		return natsjs.Tier{Limits: natsjs.AccountLimits{MaxStore: -1, MaxMemory: -1}}, true
	}
	if len(account.Tiers) == 0 {
		return account.Tier, true
	}
	tier, offered := account.Tiers[tierName(account, replicas)]
	return tier, offered
}

// ledger counts what a plan's changes take of an account, on top of what exists.
type ledger struct {
	before plan.Snapshot
	bytes  map[budget]int64
	// streams is keyed by the name of the tier.
	streams map[string]int
}

// budget is one of an account's storage limits.
type budget struct {
	tier    string
	storage natsjs.StorageType
}

func newLedger(before plan.Snapshot) ledger {
	return ledger{before: before, bytes: map[budget]int64{}, streams: map[string]int{}}
}

// enter counts a change to a stream, and cancel takes that back.
func (l ledger) enter(change plan.Change)  { l.post(change, 1) }
func (l ledger) cancel(change plan.Change) { l.post(change, -1) }

func (l ledger) post(change plan.Change, sign int) {
	if !change.Writes() {
		return
	}
	found, exists := l.before.Streams[change.Stream.Name]
	if exists {
		l.count(found.Config, -sign)
	}
	l.count(change.Stream, sign)
}

func (l ledger) count(c natsjs.StreamConfig, sign int) {
	tier := tierName(l.before.Account, c.Replicas)
	size := max(c.MaxBytes, 0)
	if tier == "" { // a tier is charged for one replica, and an account without tiers for all
		size *= int64(max(c.Replicas, 1))
	}
	l.bytes[budget{tier, c.Storage}] += int64(sign) * size
	l.streams[tier] += sign
}

// conflicts lists the limits that a change to a stream would exceed, on top of
// the changes that were entered.
func (l ledger) conflicts(change plan.Change) []plan.Conflict {
	if !change.Writes() {
		return nil
	}
	c := change.Stream
	tier, offered := tierFor(l.before.Account, c.Replicas)
	if !offered {
		return []plan.Conflict{conflict("num_replicas", "the account has no tier for streams with %d replicas", c.Replicas)}
	}
	conflicts := streamConflicts(c, tier.Limits)

	b := budget{tierName(l.before.Account, c.Replicas), c.Storage}
	bytesBefore, streamsBefore := l.bytes[b], l.streams[b.tier]
	l.enter(change)
	bytes, streams := l.bytes[b], l.streams[b.tier]
	l.cancel(change)

	most := tier.Limits.MaxStreams
	if most > 0 && streams > streamsBefore && tier.Streams+streams > most {
		conflicts = append(conflicts, conflict("", "the account would have %d streams, and its max_streams is %d", tier.Streams+streams, most))
	}
	limit, reserved := tier.Limits.MaxStore, tier.ReservedStore
	if c.Storage == natsjs.MemoryStorage {
		limit, reserved = tier.Limits.MaxMemory, tier.ReservedMemory
	}
	left := max(limit-int64(reserved), 0)
	if limit >= 0 && bytes > max(bytesBefore, left) {
		conflicts = append(conflicts, conflict("max_bytes",
			"with num_replicas %d the service would reserve %s more %s storage, but the account has %s left of %s", c.Replicas,
			humanize.IBytes(uint64(bytes)), natsconfig.Format("storage", c.Storage), humanize.IBytes(uint64(left)), humanize.IBytes(uint64(limit))))
	}
	return conflicts
}

// streamConflicts lists the limits that a stream exceeds all by itself.
func streamConflicts(c natsjs.StreamConfig, limits natsjs.AccountLimits) []plan.Conflict {
	var conflicts []plan.Conflict
	if limits.MaxBytesRequired && c.MaxBytes <= 0 {
		conflicts = append(conflicts, conflict("max_bytes", "the account requires a max_bytes of every stream"))
	}
	largest := largestStream(limits, c.Storage)
	if exceeds(c.MaxBytes, largest) {
		conflicts = append(conflicts, conflict("max_bytes", "the account allows a max_bytes of at most %s", natsconfig.Format("max_bytes", largest)))
	}
	if exceeds(c.MaxConsumers, limits.MaxConsumers) {
		conflicts = append(conflicts, conflict("max_consumers", "the account allows a max_consumers of at most %d", limits.MaxConsumers))
	}
	return conflicts
}

// exceeds reports whether value is above limit. A limit that is not positive is none.
func exceeds[T ~int | ~int64](value, limit T) bool { return limit > 0 && value > limit }

func largestStream(limits natsjs.AccountLimits, storage natsjs.StorageType) int64 {
	if storage == natsjs.MemoryStorage {
		return limits.MemoryMaxStreamBytes
	}
	return limits.StoreMaxStreamBytes
}

// consumerLimits returns what the account and the stream allow a consumer.
func consumerLimits(stream natsjs.StreamConfig, account *natsjs.AccountInfo) natsjs.StreamConsumerLimits {
	limits := stream.ConsumerLimits
	tier, _ := tierFor(account, stream.Replicas)
	if tier.Limits.MaxAckPending > 0 {
		limits.MaxAckPending = within(tier.Limits.MaxAckPending, limits.MaxAckPending)
	}
	return limits
}

// consumerConflicts lists the limits that a change to a consumer would exceed.
func consumerConflicts(change plan.Change, account *natsjs.AccountInfo) []plan.Conflict {
	if !change.Writes() {
		return nil
	}
	var conflicts []plan.Conflict
	c, stream := change.Consumer, change.Stream
	limits := consumerLimits(stream, account)
	if exceeds(c.MaxAckPending, limits.MaxAckPending) {
		conflicts = append(conflicts, conflict("max_ack_pending", "the account or the stream allows a max_ack_pending of at most %d", limits.MaxAckPending))
	}
	if exceeds(c.InactiveThreshold, limits.InactiveThreshold) {
		conflicts = append(conflicts, conflict("inactive_threshold", "the stream allows an inactive_threshold of at most %v", limits.InactiveThreshold))
	}
	replicas := max(stream.Replicas, 1)
	mustMatch := stream.Retention != natsjs.LimitsPolicy
	if c.Replicas > replicas || mustMatch && c.Replicas > 0 && c.Replicas != replicas {
		conflicts = append(conflicts, conflict("num_replicas", "a consumer cannot have %d replicas on this stream, which has %d", c.Replicas, replicas))
	}
	return conflicts
}

// crowding gives a conflict if the stream has no room for that many more consumers.
func crowding(stream natsjs.StreamConfig, more int, before plan.Snapshot) []plan.Conflict {
	const problem = "it has %d consumers and the service needs %d more, but %s max_consumers is %d"
	tier, _ := tierFor(before.Account, stream.Replicas)
	have := before.Streams[stream.Name].State.Consumers
	switch {
	case more == 0:
	case exceeds(have+more, tier.Limits.MaxConsumers):
		return []plan.Conflict{conflict("", problem, have, more, "the account's", tier.Limits.MaxConsumers)}
	case exceeds(have+more, stream.MaxConsumers):
		return []plan.Conflict{conflict("max_consumers", problem, have, more, "its", stream.MaxConsumers)}
	}
	return nil
}
