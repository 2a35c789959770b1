package provisioning

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

// The refusals that only provisioning meets.
const (
	codeInvalidStream    = 10052
	codeMaxBytesRequired = 10113
	codeNoTier           = 10120
	codeAckPendingLimit  = 10121
	codeStreamTooLarge   = 10122
	codeBatchLimit       = 10125
)

// placementPatience is how long a cluster may need to learn how much room its
// servers have, after they start or a stream gives some up.
const placementPatience = 3 * time.Second

// concede returns s with a default lowered that the server has refused, or false
// if no default is to blame. A client cannot read a server's own limits, or where
// it has room, and may not be allowed to read the account's.
func concede(s Stream, change Change, err error) (Stream, bool) {
	refusal, ok := errors.AsType[*natsjs.APIError](err)
	if !ok {
		return s, false
	}
	if change.Consumer != nil {
		return concedeConsumer(s, change, refusal)
	}
	c := &s.Config
	isDefault := func(name string) bool { return !s.states(name) && change.sets(name) }
	switch code := int(refusal.ErrorCode); {
	case code == link.CodeNotClustered && isDefault("num_replicas") && c.Replicas > 1:
		c.Replicas, s.shortfall = 1, ""
	case lacksRoom(err) && isDefault("num_replicas") && c.Replicas > 1:
		c.Replicas--
		s.shortfall = cmp.Or(s.shortfall, refusal.Description)
	case code == codeMaxBytesRequired && isDefault("max_bytes") && canBeBounded(*c):
		c.MaxBytes = requiredMaxBytes
	case code == codeStreamTooLarge && isDefault("max_bytes") && c.MaxBytes > mib:
		c.MaxBytes /= 2
	case code == link.CodeTooManyConsumers && isDefault("max_consumers") && c.MaxConsumers > 0:
		c.MaxConsumers = -1 // which leaves the account's limit in force
	case exceedsDuplicateWindow(err) && isDefault("duplicate_window") && c.Duplicates > 0:
		c.Duplicates = 0 // which the server replaces with its limit
	default:
		return s, false
	}
	return s, true
}

func concedeConsumer(s Stream, change Change, refusal *natsjs.APIError) (Stream, bool) {
	s.Consumer = new(*s.Consumer)
	c := &s.Consumer.Config
	isDefault := func(name string) bool { return !slices.Contains(s.Consumer.Stated, name) && change.Action == Created }
	switch code := int(refusal.ErrorCode); {
	case code == codeAckPendingLimit && isDefault("max_ack_pending") && c.MaxAckPending > 0:
		// The text ends with the limit. If it did not, 0 has the server choose.
		limit, _ := strconv.Atoi(refusal.Description[strings.LastIndex(refusal.Description, " ")+1:])
		c.MaxAckPending = min(limit, c.MaxAckPending-1)
	case code == link.CodeInsufficient && isDefault("num_replicas") && c.Replicas == 0 && change.Stream.Retention == natsjs.LimitsPolicy:
		c.Replicas = 1 // max_ha_assets is used up, and only a log lets a consumer differ from it
	default:
		return s, false
	}
	return s, true
}

// lacksRoom reports whether err is a refusal that fewer replicas might avoid.
func lacksRoom(err error) bool {
	return slices.Contains([]int{
		link.CodeNoPeers, link.CodeInsufficient, link.CodeNoStorage, link.CodeNoMemory,
		link.CodeAccountResources, link.CodeTooManyStreams, codeNoTier,
	}, link.Code(err))
}

func exceedsDuplicateWindow(err error) bool {
	return link.Code(err) == codeInvalidStream && strings.Contains(err.Error(), "duplicates window can not be larger then server limit")
}

// missesAPeer reports whether a placement failed for a server that is away, or
// has only just started, and so may succeed in a moment.
func missesAPeer(err error) bool {
	return link.Code(err) == link.CodeNoPeers && strings.Contains(err.Error(), "peer offline")
}

// makeRoom takes the extra replicas from the last stream that this Apply has
// created with the default ones. A service must not fail to boot because its first
// stream took the storage, or the last of max_ha_assets, that the rest of it needs.
func (a *applier) makeRoom(ctx context.Context, refusal error) bool {
	cause, _ := errors.AsType[*natsjs.APIError](refusal)
	for i, change := range slices.Backward(a.changes) {
		if change.Consumer != nil || change.Action != Created || change.Stream.Replicas <= 1 || a.statesReplicas(change.Stream.Name) {
			continue
		}
		live, raw, err := readConfig[natsjs.StreamConfig](ctx, a.api, "STREAM.INFO."+change.Stream.Name)
		if err != nil || live == nil {
			return false
		}
		next := *live
		next.Replicas = 1
		setMetadata(&next, shortfallKey, "with more, the rest of the service did not fit: "+cause.Description)
		if a.api.Call(ctx, "STREAM.UPDATE."+next.Name, patch(raw, *live, next), nil) != nil {
			return false
		}
		a.changes[i].Stream, a.changes[i].Shortfall = next, next.Metadata[shortfallKey]
		a.settled = time.Now().Add(placementPatience)
		return true
	}
	return false
}

func (a *applier) statesReplicas(stream string) bool {
	return slices.ContainsFunc(a.plan.Streams, func(s Stream) bool { return s.Name() == stream && s.states("num_replicas") })
}

// awaitPlacement waits a moment, and reports false once the cluster has had its time.
func (a *applier) awaitPlacement(ctx context.Context) bool {
	return time.Now().Before(a.settled) && backoff.Sleep(ctx, 200*time.Millisecond)
}
