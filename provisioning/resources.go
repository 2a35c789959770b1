package provisioning

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/fields"
	"github.com/jetbind/jetbind/internal/link"
)

// explain adds to a server's refusal what was asked for and what to do.
func explain(err error, c Change) error {
	size := fields.Format("max_bytes", c.Stream.MaxBytes)
	switch link.Code(err) {
	case link.CodeNoStorage, link.CodeNoMemory, link.CodeAccountResources, link.CodeInsufficient:
		return fmt.Errorf("too little %s storage for max_bytes %s, which is reserved even while the stream is empty; "+
			"lower stream.max_bytes, or give the server or account more: %w", fields.Format("storage", c.Stream.Storage), size, err)
	case link.CodeNotClustered:
		return fmt.Errorf("num_replicas is %d, but the server is not part of a cluster; set num_replicas to 1: %w", c.Stream.Replicas, err)
	case link.CodeNoPeers:
		return fmt.Errorf("the cluster has fewer than num_replicas = %d servers with room for max_bytes %s; "+
			"lower one of the two, or add servers: %w", c.Stream.Replicas, size, err)
	case link.CodeTooManyStreams, link.CodeTooManyConsumers:
		return fmt.Errorf("raise the limit of the account or stream, or delete what is unused: %w", err)
	case link.CodeSubjectOverlap:
		return fmt.Errorf("another stream takes some of %v; `nats stream ls --subject` names it: %w", c.Stream.Subjects, err)
	case link.CodeFilterNotUnique, link.CodeUnfilteredConsumer:
		return fmt.Errorf("another consumer of the workqueue receives some of %v: %w", link.Filters(*c.Consumer), err)
	case link.CodeUnknownField:
		return fmt.Errorf("the server is too old for one of the settings: %w", err)
	}
	return err
}

// preflight compares what the changes reserve with what the account has left.
// A server's own limit is not visible to clients, so it can still refuse.
func preflight(ctx context.Context, api link.API, changes []Change, before Snapshot) error {
	account, err := api.Account(ctx)
	if err != nil {
		return fmt.Errorf("storage preflight: %w", err)
	}
	type budget struct {
		tier    string
		storage natsjs.StorageType
	}
	needed := map[budget]int64{}
	for _, c := range changes {
		if c.Consumer != nil || c.Action == Bound {
			continue
		}
		more := max(c.Stream.MaxBytes, 0) - max(before.Streams[c.Stream.Name].Config.MaxBytes, 0)
		b, tier := budget{storage: c.Stream.Storage}, account.Tier
		if len(account.Tiers) > 0 {
			b.tier = fmt.Sprintf("R%d", c.Stream.Replicas)
			tier = account.Tiers[b.tier]
		} else {
			more *= int64(c.Stream.Replicas) // a tier counts one replica; an account, all
		}
		needed[b] += more
		limit, reserved := tier.Limits.MaxStore, tier.ReservedStore
		if b.storage == natsjs.MemoryStorage {
			limit, reserved = tier.Limits.MaxMemory, tier.ReservedMemory
		}
		if left := max(limit-int64(reserved), 0); limit >= 0 && more > 0 && needed[b] > left {
			return fmt.Errorf("storage preflight: with %s the service would reserve %s more %s storage, but the account has %s left of %s; "+
				"lower stream.max_bytes, or raise the account's limit", c.Entity(), humanize.IBytes(uint64(needed[b])),
				fields.Format("storage", b.storage), humanize.IBytes(uint64(left)), humanize.IBytes(uint64(limit)))
		}
	}
	return nil
}
