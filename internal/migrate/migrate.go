// Package migrate rebuilds a stream or a consumer whose change the server cannot
// make in place.
//
// A stream is closed, saved as a server snapshot in a backup stream, deleted, and
// restored under its new config. That keeps every message's sequence and stored
// time, so an ack that arrives late still names the message that it was meant for.
// Where the server cannot do that, the messages are copied, under sequences above
// the old ones, so such an ack names none.
//
// The backup stream also holds the migration's record, which is its lock and all
// that another process needs to finish it. Every step can be repeated.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// patience is how long a step may keep meeting an election or a reconnect.
	patience = time.Minute
	// undoTimeout bounds the reopening of a stream after the caller has given up.
	undoTimeout = 5 * time.Second
	// watchInterval is how often [Watch] looks for an abandoned migration.
	watchInterval = 10 * time.Second
)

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
		if err := Await(ctx, api, stream); err != nil {
			return false, err
		}
		m := newMigration(api, stream, plan)
		err := persist(ctx, func(ctx context.Context) (err error) {
			m.Job, err = plan(ctx)
			return err
		})
		if err != nil || m.Job == nil {
			return false, err
		}
		if err := m.checkGrants(ctx); err != nil {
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
	for delay := (backoff.Backoff{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}); ; {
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
			if err := m.perform(ctx, seen.entry); !errors.Is(err, errOusted) {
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
			if err := Await(ctx, api, stream); err != nil && ctx.Err() == nil && !link.IsTransient(err) {
				report(err)
			}
		}
	}
}

// phase names the step that comes next.
type phase string

const (
	planning     phase = ""
	saving       phase = "saving"
	deleting     phase = "deleting"
	restoring    phase = "restoring"
	replacing    phase = "replacing"
	rescheduling phase = "rescheduling"
	opening      phase = "opening"
	finished     phase = "finished"
)

// record is a stored format: a later version may have to finish what this began.
type record struct {
	Performer string `json:"performer"`
	Phase     phase  `json:"phase"`
	Job       *Job   `json:"job,omitempty"`
	// Before is the stream's config as it was found.
	Before Config `json:"before,omitempty"`
	// Paused has the consumers that the migration pauses.
	Paused []string `json:"paused,omitempty"`
	// Saved is the stream as it was once it stood still.
	Saved inventory `json:"saved"`
	// Copying says that the archive holds messages, not a server's snapshot.
	Copying bool    `json:"copying,omitempty"`
	Archive archive `json:"archive"`
	// Floors has, by consumer, the last of the copies that it is done with.
	Floors map[string]uint64 `json:"floors,omitempty"`
	// Undone says that the job failed, and that the old config is being put back.
	Undone bool `json:"undone,omitempty"`
}

// migration is one process's part in a migration.
type migration struct {
	record
	api    link.API
	stream string
	backup string
	plan   func(context.Context) (*Job, error)
	lease  *lease
	// failure is why this process undid the job.
	failure error
	mortal  mortality
}

func newMigration(api link.API, stream string, plan func(context.Context) (*Job, error)) *migration {
	return &migration{api: api, stream: stream, backup: wire.Backup(stream), plan: plan}
}

// perform takes the lock from the writer of last, or first if that is nil, and
// goes through the steps that are left.
func (m *migration) perform(caller context.Context, last *entry) error {
	if last != nil {
		m.record = last.record
	}
	m.lease = newLease(m.api, m.backup, last)
	stop, err := m.lease.answerPings()
	if err != nil {
		return err
	}
	defer stop()
	if err := m.commit(caller); err != nil {
		if last == nil && !errors.Is(err, errOusted) {
			m.discardUnused(caller)
		}
		return err
	}
	ctx, cancel := context.WithCancelCause(caller)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer cancel(nil)
	beating.Go(func() { cancel(m.lease.keep(ctx)) })

	err = m.advance(ctx)
	if errors.Is(context.Cause(ctx), errOusted) {
		if m.Phase == finished {
			return nil // the lease ended with the backup, or whoever took it deletes that
		}
		return errOusted
	}
	if caller.Err() != nil && m.undo(err) {
		grace, cancel := context.WithTimeout(context.WithoutCancel(caller), undoTimeout)
		defer cancel()
		err = m.advance(grace)
	}
	if err != nil && !errors.Is(err, errOusted) {
		err = fmt.Errorf("the migration of stream %s is unfinished; keep %s, from which the next start resumes it: %w", m.stream, m.backup, err)
	}
	return err
}

func (m *migration) advance(ctx context.Context) error {
	steps := map[phase]func(context.Context) (phase, error){
		planning: m.prepare, saving: m.save, deleting: m.deleteOld, restoring: m.restore,
		replacing: m.replace, rescheduling: m.reschedule, opening: m.open,
	}
	for m.Phase != finished {
		step, known := steps[m.Phase]
		if !known {
			return fmt.Errorf("a newer version of jetbind left it in phase %q", m.Phase)
		}
		err := persist(ctx, func(ctx context.Context) error {
			if err := m.commit(ctx); err != nil {
				return err
			}
			next, err := step(ctx)
			if err == nil {
				m.Phase = next
			}
			return err
		})
		if err != nil && (ctx.Err() != nil || errors.Is(err, errOusted) || !m.undo(err) && !m.retreat(err)) {
			return err
		}
	}
	if err := m.commit(ctx); err != nil {
		return err
	}
	// A second try might hit the backup of the next migration, so it needs the lock.
	err := persist(ctx, func(ctx context.Context) error {
		if err := m.commit(ctx); err != nil {
			return err
		}
		if err := m.deleteStream(ctx, m.trialName()); err != nil && !errors.Is(err, link.ErrDenied) {
			return err
		}
		return m.deleteStream(ctx, m.backup)
	})
	if errors.Is(err, errOusted) {
		return nil
	}
	return err
}

// undo gives up a job that has deleted nothing yet, and reports whether it could.
func (m *migration) undo(cause error) bool {
	switch m.Phase {
	case planning:
		m.Phase = finished
	case saving:
		m.Phase = opening
	default:
		return false
	}
	m.Undone, m.failure = true, fmt.Errorf("stream %s was not migrated, and is as it was: %w", m.stream, cause)
	return true
}

// retreat turns to the old config when the server will not restore the new one.
func (m *migration) retreat(cause error) bool {
	if m.Phase != restoring || m.Undone || errors.Is(cause, errUsurped) {
		return false
	}
	m.Undone, m.failure = true, fmt.Errorf("stream %s was not migrated, and was restored as it was: %w", m.stream, cause)
	return true
}

func (m *migration) commit(ctx context.Context) error {
	return persist(ctx, func(ctx context.Context) error { return m.lease.write(ctx, &m.record) })
}

// errUnsettled marks a state that the server should leave by itself.
var errUnsettled = errors.New("the server is not ready")

// persist repeats try through reconnects and elections.
func persist(ctx context.Context, try func(context.Context) error) error {
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	var since time.Time
	for {
		err := try(ctx)
		if !link.IsTransient(err) && !errors.Is(err, errUnsettled) {
			return err
		}
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) > patience {
			return err
		}
		if !delay.Wait(ctx) {
			return fmt.Errorf("%w; the last try met: %w", ctx.Err(), err)
		}
	}
}
