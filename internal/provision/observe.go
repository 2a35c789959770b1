package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// electionPatience is how long a cluster may be without a leader before that is
// an error.
const electionPatience = 20 * time.Second

// reader reads the entities that bear on a plan.
type reader func(context.Context, link.API, plan.Connection) (plan.Snapshot, error)

// observe reads the entities of c. If Auto has something to write, it adds what the
// writes must be judged by: the account's limits, and the backlogs.
func observe(ctx context.Context, api link.API, c plan.Connection, read reader) (plan.Snapshot, error) {
	snapshot, err := read(ctx, api, c)
	if err != nil || !slices.ContainsFunc(diff.Changes(c, snapshot), plan.Change.Writes) {
		return snapshot, err
	}
	account, err := readAccount(ctx, api)
	if err != nil && (c.PreflightStorageCheck || !errors.Is(err, link.ErrDenied)) {
		return snapshot, fmt.Errorf("read the account's limits: %w", err)
	}
	// The entities must be read after the account, or a stream that another replica
	// creates in between would count both as reserved and as still to be created.
	snapshot, err = read(ctx, api, c)
	if err != nil {
		return snapshot, err
	}
	snapshot.Account = account
	err = addBacklogs(ctx, api, c, snapshot)
	return snapshot, err
}

// readAccount returns the account's limits, and what is reserved of them.
func readAccount(ctx context.Context, api link.API) (*natsjs.AccountInfo, error) {
	account, err := api.Account(ctx)
	if err != nil || len(account.Tiers) > 0 || account.Limits.MaxStore < 0 && account.Limits.MaxMemory < 0 {
		return account, err
	}
	// The server reports each stream's reservation once, but an account without
	// tiers is charged for every replica.
	streams, err := api.Streams(ctx)
	if err != nil && !isUnlistable(err) {
		return nil, err
	}
	reserved := map[natsjs.StorageType]uint64{}
	for _, stream := range streams {
		reserved[stream.Config.Storage] += uint64(max(stream.Config.MaxBytes, 0)) * uint64(stream.Config.Replicas)
	}
	account.ReservedStore = max(account.ReservedStore, reserved[natsjs.FileStorage])
	account.ReservedMemory = max(account.ReservedMemory, reserved[natsjs.MemoryStorage])
	return account, nil
}

// isUnlistable reports whether a listing was denied, or lacks entities that are offline.
func isUnlistable(err error) bool {
	return errors.Is(err, link.ErrDenied) || errors.Is(err, link.ErrIncomplete)
}

// topology goes by a stream if there is one, as JetStream may be behind a leaf node.
func topology(api link.API, streams map[string]plan.FoundStream) plan.Topology {
	for _, stream := range streams {
		if stream.IsClustered() {
			return plan.Cluster
		}
	}
	hasJetStream, _ := api.Conn.ConnectedServerJetStream()
	isLocal := hasJetStream && (api.Domain == "" || api.Domain == api.Conn.ConnectedDomain())
	switch {
	case len(streams) > 0:
		return plan.SingleServer
	case !isLocal:
		return plan.UnknownTopology
	case api.Conn.ConnectedClusterName() == "":
		return plan.SingleServer
	}
	return plan.Cluster
}

// outwaitElection repeats try for as long as it fails for want of a leader.
func outwaitElection[T any](ctx context.Context, try func() (T, error)) (T, error) {
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	began := time.Now()
	for {
		result, err := try()
		if !link.IsTransient(err) || errors.Is(err, link.ErrDisconnected) || time.Since(began) > electionPatience {
			return result, err
		}
		waited := delay.Wait(ctx)
		if !waited {
			return result, fmt.Errorf("%w; the last try met: %w", ctx.Err(), err)
		}
	}
}
