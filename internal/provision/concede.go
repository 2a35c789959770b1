package provision

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// A client cannot read a server's own limits, or where a cluster has room, and it may
// not be allowed to read the account's limits. So some defaults turn out to be too high
// only when the server refuses them. This file lowers those, one refusal at a time.

// The refusals that only provisioning meets.
const (
	codeInvalidStream    = 10052
	codeMaxBytesRequired = 10113
	codeNoTier           = 10120
	codeAckPendingLimit  = 10121
	codeStreamTooLarge   = 10122
	codeBatchLimit       = 10125
)

// smallestMaxBytes is where the halving of a stream's default size ends.
const smallestMaxBytes = 1 << 20

func (w *streamWriter) concede(change plan.Change, err error) bool {
	refusal, refused := errors.AsType[*natsjs.APIError](err)
	if !refused {
		return false
	}
	s := &w.stream
	c := &s.Config
	isDefault := func(name string) bool {
		isWritten := slices.ContainsFunc(change.Fields, func(f plan.Field) bool { return f.Name == name })
		return !s.States(name) && (change.Action == plan.Created || isWritten)
	}
	switch code := int(refusal.ErrorCode); {
	case code == link.CodeNotClustered && isDefault("num_replicas") && c.Replicas > 1:
		c.Replicas, s.Shortfall = 1, ""
	case lacksRoom(err) && isDefault("num_replicas") && c.Replicas > 1:
		c.Replicas--
		s.Shortfall = cmp.Or(s.Shortfall, refusal.Description)
	case code == codeMaxBytesRequired && isDefault("max_bytes") && diff.CanBeBounded(*c):
		c.MaxBytes = diff.RequiredMaxBytes
	case code == codeStreamTooLarge && isDefault("max_bytes") && c.MaxBytes > smallestMaxBytes:
		c.MaxBytes /= 2
	case code == link.CodeTooManyConsumers && isDefault("max_consumers") && c.MaxConsumers > 0:
		c.MaxConsumers = -1 // which leaves the account's limit in force
	case exceedsDuplicateWindow(err) && isDefault("duplicate_window") && c.Duplicates > 0:
		c.Duplicates = 0 // which the server replaces with its limit
	default:
		return false
	}
	return true
}

func (w *consumerWriter) concede(change plan.Change, err error) bool {
	refusal, refused := errors.AsType[*natsjs.APIError](err)
	if !refused || change.Action != plan.Created {
		return false
	}
	consumer := *w.subscription.Consumer // a copy, since the plan is the caller's
	c := &consumer.Config
	isDefault := func(name string) bool { return !slices.Contains(consumer.Stated, name) }
	switch code := int(refusal.ErrorCode); {
	case code == codeAckPendingLimit && isDefault("max_ack_pending") && c.MaxAckPending > 0:
		// The last word of the refusal is the limit. If it is no number, the value
		// becomes 0, for which the server takes its own limit.
		lastWord := refusal.Description[strings.LastIndex(refusal.Description, " ")+1:]
		limit, _ := strconv.Atoi(lastWord)
		c.MaxAckPending = min(limit, c.MaxAckPending-1)
	case code == link.CodeInsufficient && isDefault("num_replicas") && c.Replicas == 0 && change.Stream.Retention == natsjs.LimitsPolicy:
		c.Replicas = 1 // max_ha_assets is used up, and on a log a consumer may have fewer replicas than its stream
	default:
		return false
	}
	w.subscription.Consumer = &consumer
	return true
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
