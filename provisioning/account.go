package provisioning

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// readAccount returns the account's limits, and what is reserved of them.
func readAccount(ctx context.Context, api link.API) (*natsjs.AccountInfo, error) {
	account, err := api.Account(ctx)
	if err != nil || len(account.Tiers) > 0 || account.Limits.MaxStore < 0 && account.Limits.MaxMemory < 0 {
		return account, err
	}
	// The server reports each stream's reservation once, but an account without
	// tiers is charged for every replica.
	streams, err := api.Streams(ctx)
	if err != nil && !errors.Is(err, link.ErrDenied) && !errors.Is(err, link.ErrIncomplete) {
		return nil, err
	}
	var file, memory uint64
	for _, stream := range streams {
		size := uint64(max(stream.Config.MaxBytes, 0)) * uint64(stream.Config.Replicas)
		if stream.Config.Storage == natsjs.MemoryStorage {
			memory += size
		} else {
			file += size
		}
	}
	account.ReservedStore, account.ReservedMemory = max(account.ReservedStore, file), max(account.ReservedMemory, memory)
	return account, nil
}

// ledger keeps count of what a plan's changes take of an account.
type ledger struct {
	// account is nil if its limits are not known.
	account *natsjs.AccountInfo
	bytes   map[budget]int64
	streams map[string]int
}

// budget is one of an account's storage limits. Its tier is empty if it has none.
type budget struct {
	tier    string
	storage natsjs.StorageType
}

func newLedger(account *natsjs.AccountInfo) ledger {
	return ledger{account: account, bytes: map[budget]int64{}, streams: map[string]int{}}
}

func (l ledger) tierName(replicas int) string {
	if l.account == nil || len(l.account.Tiers) == 0 {
		return ""
	}
	return fmt.Sprintf("R%d", max(replicas, 1))
}

// tier returns the limits for streams with that many replicas, if the account may have any.
func (l ledger) tier(replicas int) (tier natsjs.Tier, offered bool) {
	switch name := l.tierName(replicas); {
	case l.account == nil:
		return natsjs.Tier{Limits: natsjs.AccountLimits{MaxStore: -1, MaxMemory: -1}}, true
	case name == "":
		return l.account.Tier, true
	default:
		tier, offered = l.account.Tiers[name]
		return tier, offered
	}
}

// enter counts a change to a stream, and cancel takes that back.
func (l ledger) enter(change Change, before Snapshot)  { l.post(change, before, 1) }
func (l ledger) cancel(change Change, before Snapshot) { l.post(change, before, -1) }

func (l ledger) post(change Change, before Snapshot, sign int) {
	if !change.writes() {
		return
	}
	if found, exists := before.Streams[change.Stream.Name]; exists {
		l.count(found.Config, -sign)
	}
	l.count(change.Stream, sign)
}

func (l ledger) count(c natsjs.StreamConfig, sign int) {
	tier, size := l.tierName(c.Replicas), max(c.MaxBytes, 0)
	if tier == "" { // a tier counts one replica; an account without tiers, all
		size *= int64(max(c.Replicas, 1))
	}
	l.bytes[budget{tier, c.Storage}] += int64(sign) * size
	l.streams[tier] += sign
}

// conflicts lists the limits that a change to a stream would exceed, on top of
// those that were entered.
func (l ledger) conflicts(change Change, before Snapshot) []Conflict {
	if !change.writes() {
		return nil
	}
	c := change.Stream
	tier, offered := l.tier(c.Replicas)
	if !offered {
		return []Conflict{{"num_replicas", fmt.Sprintf("the account has no tier for streams with %d replicas", c.Replicas)}}
	}
	conflicts := streamConflicts(c, tier.Limits)

	b := budget{l.tierName(c.Replicas), c.Storage}
	bytesBefore, streamsBefore := l.bytes[b], l.streams[b.tier]
	l.enter(change, before)
	defer l.cancel(change, before)
	if limit := tier.Limits.MaxStreams; limit > 0 && l.streams[b.tier] > streamsBefore && tier.Streams+l.streams[b.tier] > limit {
		conflicts = append(conflicts, Conflict{Problem: fmt.Sprintf(
			"the account would have %d streams, and its max_streams is %d", tier.Streams+l.streams[b.tier], limit)})
	}
	limit, reserved := tier.Limits.MaxStore, tier.ReservedStore
	if c.Storage == natsjs.MemoryStorage {
		limit, reserved = tier.Limits.MaxMemory, tier.ReservedMemory
	}
	if left := max(limit-int64(reserved), 0); limit >= 0 && l.bytes[b] > max(bytesBefore, left) {
		conflicts = append(conflicts, Conflict{"max_bytes", fmt.Sprintf(
			"with num_replicas %d the service would reserve %s more %s storage, but the account has %s left of %s", c.Replicas,
			humanize.IBytes(uint64(l.bytes[b])), natsconfig.Format("storage", c.Storage), humanize.IBytes(uint64(left)), humanize.IBytes(uint64(limit)))})
	}
	return conflicts
}

// streamConflicts lists the limits that a stream exceeds all by itself.
func streamConflicts(c natsjs.StreamConfig, limits natsjs.AccountLimits) (conflicts []Conflict) {
	if limits.MaxBytesRequired && c.MaxBytes <= 0 {
		conflicts = append(conflicts, Conflict{"max_bytes", "the account requires a max_bytes of every stream"})
	}
	if limit := largestStream(limits, c.Storage); limit > 0 && c.MaxBytes > limit {
		conflicts = append(conflicts, Conflict{"max_bytes", "the account allows a max_bytes of at most " + natsconfig.Format("max_bytes", limit)})
	}
	if limit := limits.MaxConsumers; limit > 0 && c.MaxConsumers > limit {
		conflicts = append(conflicts, Conflict{"max_consumers", fmt.Sprint("the account allows a max_consumers of at most ", limit)})
	}
	return conflicts
}

func largestStream(limits natsjs.AccountLimits, storage natsjs.StorageType) int64 {
	if storage == natsjs.MemoryStorage {
		return limits.MemoryMaxStreamBytes
	}
	return limits.StoreMaxStreamBytes
}

// consumerLimits returns what the account and the stream allow a consumer.
func consumerLimits(stream natsjs.StreamConfig, account *natsjs.AccountInfo) natsjs.StreamConsumerLimits {
	limits := stream.ConsumerLimits
	tier, _ := newLedger(account).tier(stream.Replicas)
	if ofAccount := tier.Limits.MaxAckPending; ofAccount > 0 {
		limits.MaxAckPending = within(ofAccount, limits.MaxAckPending)
	}
	return limits
}

// consumerConflicts lists the limits that a change to a consumer would exceed.
func consumerConflicts(change Change, before Snapshot) (conflicts []Conflict) {
	if !change.writes() {
		return nil
	}
	c, stream := change.Consumer, change.Stream
	limits := consumerLimits(stream, before.Account)
	if limit := limits.MaxAckPending; limit > 0 && c.MaxAckPending > limit {
		conflicts = append(conflicts, Conflict{"max_ack_pending", fmt.Sprint("the account or the stream allows a max_ack_pending of at most ", limit)})
	}
	if limit := limits.InactiveThreshold; limit > 0 && c.InactiveThreshold > limit {
		conflicts = append(conflicts, Conflict{"inactive_threshold", fmt.Sprint("the stream allows an inactive_threshold of at most ", limit)})
	}
	mustMatch := stream.Retention != natsjs.LimitsPolicy
	if replicas := max(stream.Replicas, 1); c.Replicas > replicas || mustMatch && c.Replicas > 0 && c.Replicas != replicas {
		conflicts = append(conflicts, Conflict{"num_replicas", fmt.Sprintf("a consumer cannot have %d replicas on this stream, which has %d", c.Replicas, replicas)})
	}
	return conflicts
}

// crowding says so if the stream has no room for the consumer that it lacks.
func crowding(stream natsjs.StreamConfig, before Snapshot) []Conflict {
	tier, _ := newLedger(before.Account).tier(stream.Replicas)
	switch have := before.Streams[stream.Name].State.Consumers; {
	case tier.Limits.MaxConsumers > 0 && have >= tier.Limits.MaxConsumers:
		return []Conflict{{Problem: fmt.Sprintf("it has the %d consumers that the account's max_consumers allows", have)}}
	case stream.MaxConsumers > 0 && have >= stream.MaxConsumers:
		return []Conflict{{"max_consumers", fmt.Sprintf("it has the %d consumers that its max_consumers allows", have)}}
	}
	return nil
}
