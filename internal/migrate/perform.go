package migrate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// patience is how long a step may keep meeting an election or a reconnect.
	patience = time.Minute
	// undoTimeout bounds the reopening of a stream after the caller has given up.
	undoTimeout = 5 * time.Second
)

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

// record is the state of a migration, as the backup stream holds it. Its format must
// not change, since a later version may have to finish what this one began.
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
	// Floors has, for each consumer, the sequence of the last copy that it has handled.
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
	ttls    ttlCount
}

func newMigration(api link.API, stream string, plan func(context.Context) (*Job, error)) *migration {
	return &migration{api: api, stream: stream, backup: wire.Backup(stream), plan: plan}
}

// perform takes the lock, and goes through the steps that are left. last is the
// record of the dead performer that it takes over from, or nil for a new migration.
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
	err = m.commit(caller)
	if err != nil {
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
			return nil // The backup was deleted with the lease in it, or the new performer deletes it.
		}
		return errOusted
	}
	if caller.Err() != nil && m.canUndo() {
		m.undo(err)
		grace, cancel := context.WithTimeout(context.WithoutCancel(caller), undoTimeout)
		defer cancel()
		err = m.advance(grace)
	}
	if err != nil && !errors.Is(err, errOusted) {
		err = fmt.Errorf("the migration of stream %s is unfinished; keep %s, from which the next start resumes it: %w", m.stream, m.backup, err)
	}
	return err
}

// advance runs the steps that are left. It stores the record before each of them.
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
			err := m.commit(ctx)
			if err != nil {
				return err
			}
			next, err := step(ctx)
			if err == nil {
				m.Phase = next
			}
			return err
		})
		switch {
		case err == nil:
		case ctx.Err() != nil, errors.Is(err, errOusted):
			return err
		case m.canUndo():
			m.undo(err)
		case m.Phase == restoring && !m.Undone && !errors.Is(err, errUsurped):
			// The server will not restore the stream under the new config, so try the old one.
			m.Undone = true
			m.failure = fmt.Errorf("stream %s was not migrated, and was restored as it was: %w", m.stream, err)
		default:
			return err
		}
	}
	return m.cleanUp(ctx)
}

// cleanUp records that the migration has finished, and deletes the streams that it made.
func (m *migration) cleanUp(ctx context.Context) error {
	err := m.commit(ctx)
	if err != nil {
		return err
	}
	err = persist(ctx, func(ctx context.Context) error {
		// Each try proves the lock first, or it might delete the next migration's backup.
		err := m.commit(ctx)
		if err != nil {
			return err
		}
		err = m.deleteStream(ctx, m.trialName())
		if err != nil && !errors.Is(err, link.ErrDenied) {
			return err
		}
		return m.deleteStream(ctx, m.backup)
	})
	if errors.Is(err, errOusted) {
		return nil
	}
	return err
}

// canUndo reports whether the job has deleted nothing yet.
func (m *migration) canUndo() bool { return m.Phase == planning || m.Phase == saving }

// undo gives up the job, and skips to the step that leaves the stream as it was.
func (m *migration) undo(cause error) {
	if m.Phase == planning {
		m.Phase = finished
	} else {
		m.Phase = opening
	}
	m.Undone = true
	m.failure = fmt.Errorf("stream %s was not migrated, and is as it was: %w", m.stream, cause)
}

// commit stores the record. It fails with errOusted if the lock has been lost.
func (m *migration) commit(ctx context.Context) error {
	return persist(ctx, func(ctx context.Context) error { return m.lease.write(ctx, &m.record) })
}

// errUnsettled marks a state that the server should leave by itself.
var errUnsettled = errors.New("the server is not ready")

// persist repeats try through reconnects and elections.
func persist(ctx context.Context, try func(context.Context) error) error {
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	var since time.Time
	var obstacle error
	for {
		err := try(ctx)
		// A try that the context cut short says less than the one before it.
		if obstacle != nil && err != nil && errors.Is(err, ctx.Err()) {
			break
		}
		if !link.IsTransient(err) && !errors.Is(err, errUnsettled) {
			return err
		}
		if obstacle == nil {
			since = time.Now()
		}
		obstacle = err
		if time.Since(since) > patience {
			return err
		}
		if !delay.Wait(ctx) {
			break
		}
	}
	return fmt.Errorf("%w; the last try met: %w", ctx.Err(), obstacle)
}
