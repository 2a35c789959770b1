// Package provision reads what a server has of a plan, and creates or updates the
// entities that the service owns. Package diff decides what to write; this one talks
// to the server, and copes with its refusals and with replicas that boot at once.
package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// maxRounds bounds the reading and writing of an entity that others write too.
const maxRounds = 10

// Apply creates, updates and migrates the Auto entities of c. It returns what it did
// with each entity that it got to, in the order of [diff.Changes]. An optional stream
// comes last, and is Postponed if it cannot be made.
func Apply(ctx context.Context, nc *nats.Conn, c plan.Connection) ([]plan.Change, error) {
	required, optional := c.SplitOptional()
	changes, err := applyAll(ctx, nc, required)
	if err != nil || len(optional.Streams) == 0 {
		return changes, err
	}
	more, err := applyAll(ctx, nc, optional)
	if err == nil || ctx.Err() != nil {
		return append(changes, more...), err
	}
	for _, s := range optional.Streams {
		changes = append(changes, plan.Change{Kind: s.Kind, ConfigKey: s.ConfigKey, Action: plan.Postponed, Stream: s.Config, Obstacle: err.Error()})
	}
	return changes, nil
}

// applyAll fails unless it can provide every entity of c.
func applyAll(ctx context.Context, nc *nats.Conn, c plan.Connection) ([]plan.Change, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return nil, err
	}
	defer l.Release()
	a := &applier{api: link.API{Link: l, Domain: c.Domain}, plan: c}
	err = each(c.Streams, func(s plan.Stream) error { return a.awaitMigration(ctx, s) })
	if err != nil {
		return nil, err
	}
	a.before, err = outwaitElection(ctx, func() (plan.Snapshot, error) { return observe(ctx, a.api, c, readEntities) })
	if err != nil {
		return nil, err
	}
	steps := diff.Steps(c, a.before)
	err = refuse(steps)
	if err != nil {
		return nil, err
	}
	a.room = newRoom(a.api)
	err = a.provide(ctx, steps)
	return a.outcome(steps), err
}

// applier is one call of [Apply].
type applier struct {
	api  link.API
	plan plan.Connection
	// before is what there was when the writing began.
	before plan.Snapshot
	room   *room
	// done holds a plan.Change for each entity that has been seen to, by its Entity.
	done sync.Map
}

// readEntities reads the streams and durable consumers of c. Unlike [inspect], it fails
// where it is denied, since nothing may be written over an entity that was not read.
func readEntities(ctx context.Context, api link.API, c plan.Connection) (plan.Snapshot, error) {
	snapshot := newSnapshot(ctx, api)
	var mu sync.Mutex
	err := each(c.Streams, func(s plan.Stream) error {
		info, err := api.Stream(ctx, s.Name())
		if err != nil {
			return unlessNotFound(err, "stream "+s.Name())
		}
		mu.Lock()
		defer mu.Unlock()
		snapshot.Streams[s.Name()] = plan.FoundStream{StreamInfo: *info}
		return nil
	})
	if err != nil {
		return snapshot, err
	}
	snapshot.Topology = topology(api, snapshot.Streams)
	err = each(c.Subscriptions, func(s plan.Subscription) error {
		_, hasStream := snapshot.Streams[s.Stream]
		if s.Consumer == nil || !hasStream {
			return nil
		}
		info, err := api.Consumer(ctx, s.Stream, s.Consumer.Name())
		if err != nil {
			return unlessNotFound(err, "consumer "+s.Stream+"/"+s.Consumer.Name())
		}
		mu.Lock()
		defer mu.Unlock()
		snapshot.Consumers[s.Stream] = append(snapshot.Consumers[s.Stream], plan.FoundConsumer{ConsumerInfo: *info})
		return nil
	})
	return snapshot, err
}

func unlessNotFound(err error, entity string) error {
	if link.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("read %s: %w", entity, err)
}

// provide carries out the steps. Streams compete for the room on a cluster, so each is
// written alone, once all that comes before it in the plan has its share. The consumers
// between two such writes are seen to concurrently.
func (a *applier) provide(ctx context.Context, steps []diff.Step) error {
	var consumers []func() error
	for _, step := range steps {
		isMigrated := func(change plan.Change) bool { return change.Action == plan.Migrated }
		rewritten := step.Change.Writes() || slices.ContainsFunc(step.Consumers, isMigrated)
		stream := step.Change
		if rewritten {
			err := all(consumers)
			if err != nil {
				return err
			}
			consumers = nil
			stream, err = a.provideStream(ctx, step.Stream)
			if err != nil {
				return err
			}
		}
		a.record(stream)
		for i, sub := range step.Stream.Durables {
			if !rewritten && !step.Consumers[i].Writes() {
				a.record(step.Consumers[i])
				continue
			}
			consumers = append(consumers, func() error {
				_, err := a.converge(ctx, &consumerWriter{applier: a, stream: step.Stream, config: stream.Stream, subscription: sub})
				return err
			})
		}
	}
	return all(consumers)
}

func (a *applier) provideStream(ctx context.Context, s diff.Stream) (plan.Change, error) {
	err := a.migrate(ctx, s)
	if err != nil {
		return plan.Change{}, err
	}
	change, err := a.converge(ctx, &streamWriter{applier: a, stream: s})
	if err == nil && change.Action == plan.Created && !s.States("num_replicas") {
		a.room.offer(change)
	}
	return change, err
}

// record notes what was done with an entity. The first note stands, so a migration is
// not hidden by the look that follows it and finds nothing more to do.
func (a *applier) record(change plan.Change) { a.done.LoadOrStore(change.Entity(), change) }

// outcome lists what was recorded, in the order of the steps.
func (a *applier) outcome(steps []diff.Step) []plan.Change {
	var changes []plan.Change
	for _, step := range steps {
		for _, planned := range step.Changes() {
			change, done := a.done.Load(planned.Entity())
			if done {
				changes = append(changes, a.room.amend(change.(plan.Change)))
			}
		}
	}
	return changes
}

// converge has w write until it finds nothing to write, and records the first change.
// The API has no compare-and-set, so another replica's update may undo ours. Later
// rounds insist only on what the handlers need, or two versions could take turns for ever.
func (a *applier) converge(ctx context.Context, w writer) (plan.Change, error) {
	var first plan.Change
	delay := backoff.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	for round := 1; ; round++ {
		change, err := a.negotiate(ctx, w)
		isLast := round >= maxRounds
		if errors.Is(err, errMigrating) && !isLast {
			err = a.awaitMigration(ctx, w.planned().Stream)
			if err == nil {
				continue
			}
		}
		if lostRace(err) && !isLast {
			waited := delay.Wait(ctx)
			if waited {
				continue
			}
		}
		if err != nil {
			return change, fmt.Errorf("%s: %w", change.Entity(), explain(err, change))
		}
		if first.Action == "" {
			first = change
			w.planned().EssentialsOnly = true
		}
		if !change.Writes() || isLast {
			a.record(first)
			return first, nil
		}
	}
}

// negotiate has w write with ever more modest defaults, until the server accepts them
// or refuses something else.
func (a *applier) negotiate(ctx context.Context, w writer) (plan.Change, error) {
	madeRoom := false
	for {
		seen := a.room.timesMade()
		change, err := outwaitElection(ctx, func() (plan.Change, error) { return w.write(ctx) })
		if missesAPeer(err) || madeRoom && lacksRoom(err) {
			waited := a.room.awaitPlacement(ctx)
			if waited {
				continue
			}
		}
		conceded := w.concede(change, err)
		if conceded {
			continue
		}
		// Fewer replicas elsewhere are no remedy for a number that the user asks for.
		insists := change.Consumer == nil && change.Stream.Replicas > 1
		if !lacksRoom(err) || insists {
			return change, err
		}
		madeRoom = a.room.make(ctx, err, seen)
		if !madeRoom {
			return change, err
		}
	}
}

// lostRace reports whether another replica created or deleted the entity since it was read.
func lostRace(err error) bool {
	return slices.Contains([]int{
		link.CodeStreamNameInUse, link.CodeConsumerNameInUse, link.CodeConsumerExists, link.CodeConsumerVanished,
	}, link.Code(err))
}
