// Package migrate rebuilds a stream or a consumer whose change the server cannot
// make in place.
//
// A stream is closed, saved as a server snapshot in a backup stream, deleted, and
// restored under its new config. That keeps every message's sequence and stored
// time, so an ack that arrives late still names the message that it was meant for.
// Where the server cannot do that, the messages are copied. The copies get sequences
// above the old ones, so a late ack names no message at all.
//
// The backup stream also holds the migration's record. The record is the lock, whose
// holder is called the performer, and has all that another process needs to take
// over if the performer dies. Every step can be repeated.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

// watchInterval is how often [Watch] looks for an abandoned migration.
const watchInterval = 10 * time.Second

// Job says what to rebuild.
type Job struct {
	// Stream is the stream's new config, or nil if the stream can stay.
	Stream Config `json:"stream,omitempty"`
	// Consumer is the new config of a consumer to replace, if any.
	Consumer *natsjs.ConsumerConfig `json:"consumer,omitempty"`
	// MoreConsumers are replaced too. They are stored apart from the first, which is
	// the only one that the first release knows of.
	MoreConsumers []natsjs.ConsumerConfig `json:"more_consumers,omitempty"`
	// Holders is the wildcard under which the stream keeps schedules, if any.
	Holders string `json:"holders,omitempty"`
}

// consumers returns the new config of each consumer to replace.
func (j *Job) consumers() []natsjs.ConsumerConfig {
	if j.Consumer == nil {
		return nil
	}
	return append([]natsjs.ConsumerConfig{*j.Consumer}, j.MoreConsumers...)
}

// replacement returns the new config of the named consumer, or nil if it stays as it is.
func (j *Job) replacement(name string) *natsjs.ConsumerConfig {
	for _, c := range j.consumers() {
		if c.Durable == name {
			return &c
		}
	}
	return nil
}

// Run migrates a stream, unless another process gets there first; then it waits
// for that one. plan returns nil if nothing is left to do, and is asked again under
// the lock. Run reports whether it carried out a job.
func Run(ctx context.Context, api link.API, stream string, plan func(context.Context) (*Job, error)) (bool, error) {
	for {
		err := Await(ctx, api, stream)
		if err != nil {
			return false, err
		}
		m := newMigration(api, stream, plan)
		err = persist(ctx, func(ctx context.Context) (err error) {
			m.Job, err = plan(ctx)
			return err
		})
		if err != nil || m.Job == nil {
			return false, err
		}
		err = m.checkGrants(ctx)
		if err != nil {
			return false, fmt.Errorf("stream %s cannot be migrated: %w", stream, err)
		}
		err = persist(ctx, m.createBackup)
		if err == nil {
			err = m.perform(ctx, nil)
		}
		if !errors.Is(err, errOusted) {
			return err == nil && m.Job != nil, errors.Join(err, m.failure)
		}
	}
}

// Await returns once no migration of the stream is under way. It finishes one
// whose performer has died.
func Await(ctx context.Context, api link.API, stream string) error {
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		m := newMigration(api, stream, nil)
		var seen sighting
		err := persist(ctx, func(ctx context.Context) (err error) {
			seen, err = m.look(ctx)
			return err
		})
		if err != nil || !seen.underWay {
			return err
		}
		if seen.abandoned {
			err := m.perform(ctx, seen.entry)
			if !errors.Is(err, errOusted) {
				return err
			}
		}
		if !delay.Wait(ctx) {
			return fmt.Errorf("wait for the migration of stream %s: %w", stream, ctx.Err())
		}
	}
}

// UnderWay reports whether a migration of the stream has begun and not ended.
func UnderWay(ctx context.Context, api link.API, stream string) (bool, error) {
	seen, err := newMigration(api, stream, nil).look(ctx)
	return seen.underWay, err
}

// Watch finishes the abandoned migrations of the streams, until ctx ends.
func Watch(ctx context.Context, api link.API, streams []string, report func(error)) {
	for backoff.Sleep(ctx, watchInterval) {
		for _, stream := range streams {
			err := Await(ctx, api, stream)
			if err != nil && ctx.Err() == nil && !link.IsTransient(err) {
				report(err)
			}
		}
	}
}
