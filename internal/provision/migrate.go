package provision

import (
	"cmp"
	"context"
	"errors"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// errMigrating stops a write to a stream whose migration has just begun.
var errMigrating = errors.New("a migration holds the stream; if its backup is gone, check the stream and remove jetbind-migration from its metadata")

// mayBeMigrated reports whether some replica of the service could be migrating s.
func mayBeMigrated(s plan.Stream) bool { return s.Management == plan.Auto && !s.Shared }

func (a *applier) awaitMigration(ctx context.Context, s plan.Stream) error {
	if !mayBeMigrated(s) {
		return nil
	}
	return migrate.Await(ctx, a.api, s.Name())
}

// guard comes between reading an entity and writing it. What was read may be a
// migration's work, which the write would undo. live is the stream's config, if it was read.
func (a *applier) guard(ctx context.Context, s plan.Stream, live natsjs.StreamConfig) error {
	if !mayBeMigrated(s) {
		return nil
	}
	underWay, err := migrate.UnderWay(ctx, a.api, s.Name())
	if err == nil && (underWay || migrate.IsHeld(live)) {
		return errMigrating
	}
	return err
}

// migrate rebuilds whichever of a stream and its consumers need it, and records those
// changes. It records none if another replica made them.
func (a *applier) migrate(ctx context.Context, s diff.Stream) error {
	if !a.plan.AllowDestructiveMigration || !mayBeMigrated(s.Stream) {
		return nil
	}
	var changes []plan.Change
	done, err := migrate.Run(ctx, a.api, s.Name(), func(ctx context.Context) (*migrate.Job, error) {
		var err error
		changes, err = a.migrations(ctx, s)
		if err != nil || len(changes) == 0 {
			return nil, err
		}
		return a.job(ctx, s, changes)
	})
	if !done || err != nil {
		return err
	}
	for _, change := range changes {
		a.record(change)
	}
	return nil
}

// migrations reads the stream and its consumers afresh, and returns the changes that
// take a migration.
func (a *applier) migrations(ctx context.Context, s diff.Stream) ([]plan.Change, error) {
	part := a.plan
	part.Streams = []plan.Stream{s.Stream}
	part.Subscriptions = s.Subscriptions
	snapshot, err := observe(ctx, a.api, part, readEntities)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(diff.Changes(part, snapshot), func(c plan.Change) bool { return c.Action != plan.Migrated }), nil
}

// job describes the migration that makes the changes. It is nil if the stream is gone.
func (a *applier) job(ctx context.Context, s diff.Stream, changes []plan.Change) (*migrate.Job, error) {
	job := &migrate.Job{}
	// A subscription names its holders even after the service has stopped scheduling,
	// which is when a migration could end schedules that are still stored.
	for _, sub := range s.Subscriptions {
		job.Holders = cmp.Or(job.Holders, sub.Holders)
	}
	for _, change := range changes {
		err := conflictError(change)
		if err != nil {
			return nil, err
		}
		switch {
		case change.Consumer == nil:
			live, raw, err := readInfo[natsjs.StreamInfo](ctx, a.api, "STREAM.INFO."+s.Name())
			if err != nil || live == nil {
				return nil, err
			}
			job.Stream = patch(raw, live.Config, change.Stream)
		case job.Consumer == nil:
			job.Consumer = change.Consumer
		default:
			job.MoreConsumers = append(job.MoreConsumers, *change.Consumer)
		}
	}
	return job, nil
}
