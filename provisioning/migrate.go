package provisioning

import (
	"context"
	"errors"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

// errMigrating stops a write to a stream whose migration has just begun.
var errMigrating = errors.New("a migration holds the stream; if its backup is gone, check the stream and remove jetbind-migration from its metadata")

// planMigration turns the changes to a stream and its consumer that the server
// cannot make into migrations, or notes why it may not.
func planMigration(c Connection, s Stream, snapshot Snapshot, changes []Change) {
	for i := range changes {
		if change := &changes[i]; len(change.immutable()) > 0 {
			if change.Obstacle = obstacle(s, snapshot, *change); change.Obstacle == "" && c.AllowDestructiveMigration {
				change.Action = Migrated
			}
		}
	}
	if s.Consumer == nil || changes[0].Action != Migrated {
		return
	}
	// Only a workqueue is swept. So a consumer that leaves one starts over on what is
	// left, and the service does the counting of attempts.
	was, is := snapshot.Streams[s.Name()].Config.Retention, changes[0].Stream.Retention
	if found, ok := snapshot.Consumer(s.Name(), s.Consumer.Name()); ok && was == natsjs.WorkQueuePolicy && is != was {
		change := &changes[1]
		change.Consumer.MaxDeliver = -1
		change.Action, change.Fields = Migrated, compare(found.Config, *change.Consumer)
	}
}

func obstacle(s Stream, snapshot Snapshot, change Change) string {
	found := snapshot.Streams[s.Name()]
	backup, hasBackup := snapshot.Streams[wire.Backup(s.Name())]
	switch {
	case s.Management == Manual:
		return "the stream is Manual"
	case isShared(s, found.Config):
		return "the stream is shared with other services"
	case s.Consumer != nil && s.Consumer.Management == Manual:
		return "the stream's consumer is Manual"
	case hasBackup && !migrate.IsLive(backup.StreamInfo):
		return migrate.Leftover(backup.StreamInfo)
	case change.Consumer != nil:
		return ""
	}
	isLog := s.Kind == KindOrdered || s.Kind == KindDLQ
	return migrate.Obstacle(found.StreamInfo, change.Stream, isLog, natsconfig.Version(snapshot.ServerMinor))
}

// mayBeMigrated reports whether some replica of the service could be migrating s.
func mayBeMigrated(s Stream) bool {
	return s.Management == Auto && !isShared(s, natsjs.StreamConfig{})
}

func (a *applier) awaitMigration(ctx context.Context, s Stream) error {
	if !mayBeMigrated(s) {
		return nil
	}
	return migrate.Await(ctx, a.api, s.Name())
}

// guard comes between reading an entity and writing it: what was read may be a
// migration's work, which the write would undo.
func (a *applier) guard(ctx context.Context, s Stream, change Change, live *natsjs.StreamConfig) error {
	if change.Action != Created && change.Action != Updated || !mayBeMigrated(s) {
		return nil
	}
	underWay, err := migrate.UnderWay(ctx, a.api, s.Name())
	if err == nil && (underWay || live != nil && migrate.IsHeld(*live)) {
		return errMigrating
	}
	return err
}

// migrate rebuilds what needs it of a stream and its consumer, and returns the
// changes that it made. There are none if another replica made them.
func (a *applier) migrate(ctx context.Context, s Stream) ([]Change, error) {
	if !a.plan.AllowDestructiveMigration || !mayBeMigrated(s) {
		return nil, nil
	}
	var migrated []Change
	plan := func(ctx context.Context) (job *migrate.Job, err error) {
		job, migrated, err = a.job(ctx, s)
		return job, err
	}
	if done, err := migrate.Run(ctx, a.api, s.Name(), plan); !done || err != nil {
		return nil, err
	}
	return migrated, nil
}

func (a *applier) job(ctx context.Context, s Stream) (*migrate.Job, []Change, error) {
	plan := a.plan
	plan.Streams = []Stream{s}
	snapshot, err := observe(ctx, a.api, plan, func() (Snapshot, error) { return a.read(ctx, plan) })
	if err != nil {
		return nil, nil, err
	}
	changes := slices.DeleteFunc(Diff(plan, snapshot), func(c Change) bool { return c.Action != Migrated })
	if len(changes) == 0 {
		return nil, nil, nil
	}
	job := &migrate.Job{Holders: s.Holders}
	for _, change := range changes {
		if err := conflictError(change); err != nil {
			return nil, nil, err
		}
		if job.Consumer = change.Consumer; change.Consumer != nil {
			continue
		}
		live, raw, err := readConfig[natsjs.StreamConfig](ctx, a.api, "STREAM.INFO."+s.Name())
		if err != nil || live == nil {
			return nil, nil, err
		}
		job.Stream = patch(raw, *live, change.Stream)
	}
	return job, changes, nil
}

// refit makes next a pull consumer that is acked message by message. No config
// states these fields, and only a migration can mend them.
func refit(next *natsjs.ConsumerConfig, wanted natsjs.ConsumerConfig) {
	if next.DeliverSubject != "" {
		next.DeliverSubject, next.DeliverGroup, next.IdleHeartbeat, next.FlowControl, next.RateLimit = "", "", 0, false, 0
	}
	if next.AckPolicy == natsjs.AckNonePolicy {
		natsconfig.Copy(next, wanted, "ack_wait", "max_ack_pending", "max_deliver")
	}
	next.AckPolicy = wanted.AckPolicy
}

// asMigrated gives the migration of the entity that change is to, if there was one.
func asMigrated(change Change, migrated []Change) Change {
	for _, m := range migrated {
		if m.Entity() == change.Entity() {
			return m
		}
	}
	return change
}

func refusal(change Change) error {
	err := fmt.Errorf("%s: the server cannot change %s", change.Entity(), describe(change.immutable()))
	if change.Obstacle != "" {
		err = fmt.Errorf("%w, and it cannot be migrated: %s", err, change.Obstacle)
	}
	return err
}
