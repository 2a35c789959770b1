package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/migrate/rules"
)

const (
	// forever is how long consumers are paused: a dead performer's successor may come late.
	forever = 100 * 365 * 24 * time.Hour

	codeRestoreNameInUse = 10130
)

var errUsurped = errors.New("something else has created the stream anew and it holds messages; move them and delete it")

// prepare decides on the job, and notes what will have to be put back.
func (m *migration) prepare(ctx context.Context) (next phase, err error) {
	if m.Job = nil; m.plan != nil {
		m.Job, err = m.plan(ctx)
	}
	if err != nil || m.Job == nil {
		return finished, err
	}
	if m.Before, err = m.readConfig(ctx); err != nil {
		return "", err
	}
	found, err := m.takeInventory(ctx)
	if err != nil {
		return "", err
	}
	if err := m.check(ctx, found.Consumers); err != nil {
		return "", err
	}
	version := m.api.Version(ctx)
	m.Paused, m.Copying = nil, m.Job.Stream != nil && rules.NeedsCopying(m.Before.typed(), m.Job.Stream.typed(), version)
	for _, c := range found.durables() {
		if !c.Paused && (m.Job.Stream != nil || m.replaces(c.Name)) && !version.Below(11) {
			m.Paused = append(m.Paused, c.Name)
		}
	}
	// Most of the reading is done here, while the stream is still open.
	return saving, m.countMortal(ctx, found.State.LastSeq)
}

// save brings the stream to a standstill, and copies it to the backup.
func (m *migration) save(ctx context.Context) (phase, error) {
	held := m.Before.held()
	if m.Job.Stream != nil {
		held = held.closed(m.closedSubject())
	}
	if err := m.pause(ctx, time.Now().Add(forever)); err != nil {
		return "", err
	}
	if err := m.writeConfig(ctx, held); err != nil {
		return "", err
	}
	before, err := m.awaitStandstill(ctx)
	if m.Saved = before; err != nil || m.Job.Stream == nil {
		return replacing, err
	}
	// Publishers could go on between the planning and the closing.
	if excess := rules.Overflow(before.State, m.Job.Stream.typed()); excess != "" {
		return "", errors.New(excess)
	}
	if err := m.countMortal(ctx, before.State.LastSeq); err != nil {
		return "", err
	}
	content := m.saveSnapshot
	if m.Copying {
		content = m.saveCopies
	}
	if err := m.writeArchive(ctx, content); err != nil {
		return "", wrap(err, "save it in "+m.backup)
	}
	after, err := m.takeInventory(ctx)
	if err != nil {
		return "", err
	}
	// A one-shot that fires meanwhile may be saved as neither holder nor message.
	fired, err := m.anySince(ctx, before.State.LastSeq, func(h nats.Header) bool { return h.Get(headerScheduleNext) == "purge" })
	if err != nil {
		return "", err
	}
	if fired || !after.sameProgress(before) {
		return "", fmt.Errorf("%w: a consumer moved on or a schedule fired while the stream was saved", errUnsettled)
	}
	m.Saved.State.Msgs, m.Saved.Mortal = min(before.State.Msgs, after.State.Msgs), m.mortal.count
	if m.Copying {
		return deleting, m.countCopies(ctx)
	}
	_, err = io.Copy(io.Discard, m.readArchive(ctx))
	return deleting, err
}

// deleteOld deletes the stream, if the backup still has all that it accepted.
func (m *migration) deleteOld(ctx context.Context) (phase, error) {
	if err := m.awaitReplicas(ctx, m.backup); err != nil {
		return "", err
	}
	info, err := m.api.Stream(ctx, m.stream)
	if link.IsNotFound(err) || err == nil && !IsHeld(info.Config) && !info.Created.Equal(m.Saved.Created) {
		return restoring, nil
	} else if err != nil {
		return "", err
	}
	if len(info.Config.Subjects) != 1 || info.Config.Subjects[0] != m.closedSubject() {
		return saving, nil
	}
	// What a schedule has fired since does not count: its holder is saved, and fires again.
	accepted, err := m.anySince(ctx, m.Saved.State.LastSeq, func(h nats.Header) bool { return h.Get(headerScheduler) == "" })
	if err != nil || accepted {
		return saving, err
	}
	if err := m.lease.write(ctx, nil); err != nil {
		return "", err
	}
	return restoring, m.deleteStream(ctx, m.stream)
}

// anySince reports whether a message after sequence matches.
func (m *migration) anySince(ctx context.Context, sequence uint64, match func(nats.Header) bool) (bool, error) {
	for stored, err := range m.messages(ctx, sequence) {
		if err != nil || match(stored.Header) {
			return err == nil, err
		}
	}
	return false, nil
}

// restore makes the new stream, still closed, and counts what it holds.
func (m *migration) restore(ctx context.Context) (phase, error) {
	if err := m.clearName(ctx); err != nil {
		return "", err
	}
	fill := m.restoreSnapshot
	if m.Copying {
		fill = m.restoreCopies
	}
	err := fill(ctx, m.staged())
	if code := link.Code(err); code == codeRestoreNameInUse || code == link.CodeStreamNameInUse {
		err = fmt.Errorf("%w: %w", errUnsettled, err) // a dead performer's restore has yet to time out
	}
	if err != nil {
		return "", wrap(err, "restore it")
	}
	if err := persist(ctx, func(ctx context.Context) error { return m.awaitReplicas(ctx, m.stream) }); err != nil {
		return "", err
	}
	if !m.Copying {
		if err := m.awaitConsumers(ctx); err != nil {
			return "", err
		}
	}
	return replacing, persist(ctx, m.verify)
}

// clearName deletes a stream that an unfinished restore left, or an empty one
// that somebody made in the meantime.
func (m *migration) clearName(ctx context.Context) error {
	config, err := m.readConfig(ctx)
	if link.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if !IsHeld(config.typed()) {
		if err := m.writeConfig(ctx, config.closed(m.closedSubject())); err != nil {
			return err
		}
		info, err := m.api.Stream(ctx, m.stream)
		if err != nil {
			return err
		}
		if info.State.Msgs > 0 {
			return errors.Join(errUsurped, m.writeConfig(ctx, config))
		}
	}
	if err := m.lease.write(ctx, nil); err != nil {
		return err
	}
	return m.deleteStream(ctx, m.stream)
}

// awaitReplicas fails until a majority of a stream's copies is up to date.
func (m *migration) awaitReplicas(ctx context.Context, name string) error {
	info, err := m.api.Stream(ctx, name)
	if link.IsNotFound(err) {
		return fmt.Errorf("%w: %w", errUnsettled, err)
	}
	if err != nil || info.Cluster == nil || info.Config.Replicas <= 1 {
		return err
	}
	current := 1
	for _, peer := range info.Cluster.Replicas {
		if peer.Current {
			current++
		}
	}
	if info.Cluster.Leader == "" || current <= info.Config.Replicas/2 {
		return fmt.Errorf("%w: %d of the %d replicas of %s are current", errUnsettled, current, info.Config.Replicas, name)
	}
	return nil
}

// replace makes anew the consumers that the job names or the snapshot lacked.
func (m *migration) replace(ctx context.Context) (phase, error) {
	for _, old := range m.Saved.durables() {
		if m.Job.Stream == nil && !m.replaces(old.Name) {
			continue
		}
		if err := m.carryOver(ctx, old); err != nil {
			return "", wrap(err, "consumer "+old.Name)
		}
	}
	if m.Copying && m.target().typed().AllowMsgSchedules {
		return rescheduling, nil
	}
	return opening, nil
}

// open gives the stream its subjects and limits, and lets the consumers go on.
func (m *migration) open(ctx context.Context) (phase, error) {
	if err := m.writeConfig(ctx, m.target()); err != nil {
		return "", err
	}
	err := m.pause(ctx, time.Time{})
	if m.Undone && errors.Is(err, link.ErrDenied) {
		err = nil // what may not be resumed was never paused
	}
	return finished, err
}

// becomesQueue reports whether the stream goes from keeping handled messages to removing them.
func (m *migration) becomesQueue() bool {
	return m.Before.typed().Retention != natsjs.WorkQueuePolicy && m.target().typed().Retention == natsjs.WorkQueuePolicy
}
