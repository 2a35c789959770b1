package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// harmfulToConsume are the findings under which consuming would lose or multiply
// messages. A filter or stream that merely misses subjects harms nothing that it
// still lets in.
var harmfulToConsume = []binder.Code{binder.CodeDLQLoop, binder.CodeHoldersConsumed, binder.CodeHeadersOnly, binder.CodeAckPolicy, binder.CodeOrderUnsafe}

// rebind proves one stream, and the given subscriptions on it, again after a fault.
// Auto puts back what is missing. It rewrites no setting, which a newer replica may
// have changed on purpose, except for limits that a NestJS service has written.
func (i *infrastructure) rebind(ctx context.Context, api link.API, stream string, subscriptions ...plan.Subscription) (plan.Snapshot, error) {
	part := i.part(stream, subscriptions)
	for applied := false; ; applied = true {
		snapshot, err := provision.Inspect(ctx, api.Conn, part)
		if err != nil {
			return snapshot, err
		}
		for n, s := range part.Subscriptions {
			if i.prunedSinceBoot(s, snapshot) {
				part.Subscriptions[n].Routes = nil // so that its filters are not widened again
			}
		}
		err = i.judgePart(ctx, api, part, snapshot).Err()
		if err != nil {
			return snapshot, err
		}
		if !slices.ContainsFunc(diff.Changes(part, snapshot), plan.Change.Writes) {
			return snapshot, nil
		}
		if applied {
			return snapshot, errors.New("the stream or consumer changed again while it was being mended")
		}
		changes, err := provision.Apply(ctx, api.Conn, part)
		if err != nil {
			return snapshot, err
		}
		i.logMended(changes, part.Streams[0].Awaited && snapshot.Streams[stream].Created.After(i.began))
	}
}

// logMended tells of what a rebind has written. A consumer on a stream that has come
// since the boot was always going to be created late, which is no cause for a warning.
func (i *infrastructure) logMended(changes []plan.Change, streamHasArrived bool) {
	for _, change := range changes {
		switch {
		case !change.Writes():
		case streamHasArrived:
			i.log.Info(change.String(), "kind", change.Kind)
		default:
			i.log.Warn("healed "+change.String(), "kind", change.Kind)
		}
	}
}

// part returns the essentials of one stream, as a plan of their own.
func (i *infrastructure) part(stream string, subscriptions []plan.Subscription) plan.Connection {
	planned, _ := i.plan.Stream(stream)
	planned.Optional = false // Whoever asks for this part needs it.
	return plan.Connection{
		Name: i.plan.Name, Domain: i.plan.Domain,
		Streams:       []plan.Stream{planned},
		Subscriptions: slices.Clone(subscriptions),
		Publications:  slices.DeleteFunc(slices.Clone(i.plan.Publications), func(p plan.Publication) bool { return !p.Own || p.Stream != stream }),
	}.Essentials()
}

// judgePart returns the findings about a part of the plan. A consumer can be judged
// only beside the DLQ, since it must not receive the service's own dead letters.
func (i *infrastructure) judgePart(ctx context.Context, api link.API, part plan.Connection, snapshot plan.Snapshot) binder.Report {
	dlq, hasDLQ := i.plan.DLQ()
	if !hasDLQ || len(part.Subscriptions) == 0 || dlq.Name() == part.Streams[0].Name() {
		return i.judge(part, snapshot)
	}
	// A DLQ that does not answer is taken to be as it was. It must not hold up the healing.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	latest, err := provision.Inspect(ctx, api.Conn, i.part(dlq.Name(), nil))
	if err != nil {
		latest = i.lastSnapshot()
	}
	found, exists := latest.Streams[dlq.Name()]
	if exists {
		snapshot.Streams = maps.Clone(snapshot.Streams)
		snapshot.Streams[dlq.Name()] = found
	}
	part.Streams = []plan.Stream{part.Streams[0], dlq}

	report := i.judge(part, snapshot)
	report.Findings = slices.DeleteFunc(report.Findings, func(f binder.Finding) bool { return f.Stream == dlq.Name() })
	return report
}

// prunedSinceBoot reports whether a newer replica has narrowed the filters on purpose.
func (i *infrastructure) prunedSinceBoot(s plan.Subscription, snapshot plan.Snapshot) bool {
	if s.Consumer == nil || s.Consumer.Management != plan.Auto {
		return false
	}
	found, _ := snapshot.Consumer(s.Stream, s.Consumer.Name())
	at, err := time.Parse(time.RFC3339, found.Config.Metadata[wire.PrunedAt])
	return err == nil && at.After(i.began)
}

// leavesConsumingSafe reports whether a loop may go on after a check has failed so.
func leavesConsumingSafe(err error) bool {
	refusal, isRefusal := errors.AsType[*binder.Error](err)
	return !isRefusal || !slices.ContainsFunc(refusal.Report.Findings, func(f binder.Finding) bool {
		return f.Severity == binder.SeverityError && slices.Contains(harmfulToConsume, f.Code)
	})
}
