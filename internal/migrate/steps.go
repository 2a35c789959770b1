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
	// forever is how long consumers are paused. If the performer dies, they must stay
	// paused until another takes over, however late that is.
	forever = 100 * 365 * 24 * time.Hour

	codeRestoreNameInUse = 10130
)

var errUsurped = errors.New("another program has created the stream anew, and it holds messages; move them elsewhere and delete it")

// prepare decides on the job, and notes what will have to be put back.
func (m *migration) prepare(ctx context.Context) (next phase, err error) {
	m.Job = nil
	if m.plan != nil {
		m.Job, err = m.plan(ctx)
	}
	if err != nil || m.Job == nil {
		return finished, err
	}
	m.Before, err = m.readConfig(ctx)
	if err != nil {
		return "", err
	}
	found, err := m.takeInventory(ctx)
	if err != nil {
		return "", err
	}
	err = m.check(ctx, found.Consumers)
	if err != nil {
		return "", err
	}
	version := m.api.Version(ctx)
	m.Copying = m.Job.Stream != nil && rules.NeedsCopying(m.Before.typed(), m.Job.Stream.typed(), version)
	m.Paused = nil
	for _, c := range found.durables() {
		if !c.Paused && (m.Job.Stream != nil || m.replaces(c.Name)) && !version.Below(11) {
			m.Paused = append(m.Paused, c.Name)
		}
	}
	// Most of the reading is done here, while the stream is still open.
	return saving, m.countTTLs(ctx, found.State.LastSeq)
}

// save brings the stream to a standstill, and copies it to the backup.
func (m *migration) save(ctx context.Context) (phase, error) {
	held := m.Before.held()
	if m.Job.Stream != nil {
		held = held.closed(m.closedSubject())
	}
	err := m.pause(ctx, time.Now().Add(forever))
	if err != nil {
		return "", err
	}
	err = m.writeConfig(ctx, held)
	if err != nil {
		return "", err
	}
	m.Saved, err = m.awaitStandstill(ctx)
	if err != nil || m.Job.Stream == nil {
		return replacing, err
	}
	// Publishers could go on between the planning and the closing.
	excess := rules.Overflow(m.Saved.State, m.Job.Stream.typed())
	if excess != "" {
		return "", errors.New(excess)
	}
	err = m.countTTLs(ctx, m.Saved.State.LastSeq)
	if err != nil {
		return "", err
	}
	content := m.saveSnapshot
	if m.Copying {
		content = m.saveCopies
	}
	err = m.writeArchive(ctx, content)
	if err != nil {
		return "", wrap(err, "save it in "+m.backup)
	}
	return deleting, m.verifyArchive(ctx)
}

// verifyArchive proves that the stream stood still while it was saved, and that the
// archive can be read back whole.
func (m *migration) verifyArchive(ctx context.Context) error {
	after, err := m.takeInventory(ctx)
	if err != nil {
		return err
	}
	// A delayed message that fell due meanwhile may be missing from the archive: its
	// holder was removed, and the message itself came too late to be saved.
	fired, err := m.anySince(ctx, m.Saved.State.LastSeq, func(h nats.Header) bool { return h.Get(natsjs.ScheduleNextHeader) == "purge" })
	if err != nil {
		return err
	}
	if fired || !after.sameProgress(m.Saved) {
		return fmt.Errorf("%w: a consumer moved on or a schedule fired while the stream was saved", errUnsettled)
	}
	m.Saved.State.Msgs = min(m.Saved.State.Msgs, after.State.Msgs)
	m.Saved.WithTTL = m.ttls.count
	if m.Copying {
		return m.countCopies(ctx)
	}
	_, err = io.Copy(io.Discard, m.readArchive(ctx))
	return err
}

// deleteOld deletes the stream, if the backup still has all that it accepted.
func (m *migration) deleteOld(ctx context.Context) (phase, error) {
	err := m.checkReplicas(ctx, m.backup)
	if err != nil {
		return "", err
	}
	info, err := m.api.Stream(ctx, m.stream)
	switch {
	case link.IsNotFound(err):
		return restoring, nil
	case err != nil:
		return "", err
	case !IsHeld(info.Config) && !info.Created.Equal(m.Saved.Created):
		return restoring, nil // An earlier try deleted it, and another program has made a new one.
	case len(info.Config.Subjects) != 1 || info.Config.Subjects[0] != m.closedSubject():
		return saving, nil // Another program has opened it again.
	}
	// What a schedule has fired since does not count: its holder is saved, and fires again.
	accepted, err := m.anySince(ctx, m.Saved.State.LastSeq, func(h nats.Header) bool { return h.Get(natsjs.SchedulerHeader) == "" })
	if err != nil || accepted {
		return saving, err
	}
	return restoring, m.destroy(ctx, "STREAM.DELETE."+m.stream)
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
	err := m.clearName(ctx)
	if err != nil {
		return "", err
	}
	fill := m.restoreSnapshot
	if m.Copying {
		fill = m.restoreCopies
	}
	err = fill(ctx, m.staged())
	code := link.Code(err)
	if code == codeRestoreNameInUse || code == link.CodeStreamNameInUse {
		err = fmt.Errorf("%w: %w", errUnsettled, err) // A dead performer's restore has yet to time out.
	}
	if err != nil {
		return "", wrap(err, "restore it")
	}
	err = m.awaitReplicas(ctx)
	if err != nil {
		return "", err
	}
	if !m.Copying {
		err := m.awaitConsumers(ctx)
		if err != nil {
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
	}
	if err != nil {
		return err
	}
	if !IsHeld(config.typed()) {
		err := m.writeConfig(ctx, config.closed(m.closedSubject()))
		if err != nil {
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
	return m.destroy(ctx, "STREAM.DELETE."+m.stream)
}

// destroy calls an endpoint that deletes the stream or a consumer. It renews the
// lease first, so that a performer which has been replaced deletes nothing.
func (m *migration) destroy(ctx context.Context, endpoint string) error {
	err := m.lease.renew(ctx)
	if err != nil {
		return err
	}
	err = m.api.Call(ctx, endpoint, nil, nil)
	if link.IsNotFound(err) {
		return nil
	}
	return wrap(err, "delete it")
}

// awaitReplicas waits until a majority of the new stream's replicas is up to date.
func (m *migration) awaitReplicas(ctx context.Context) error {
	return persist(ctx, func(ctx context.Context) error { return m.checkReplicas(ctx, m.stream) })
}

// checkReplicas fails unless a majority of a stream's replicas is up to date.
func (m *migration) checkReplicas(ctx context.Context, name string) error {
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
		err := m.carryOver(ctx, old)
		if err != nil {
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
	err := m.writeConfig(ctx, m.target())
	if err != nil {
		return "", err
	}
	err = m.pause(ctx, time.Time{})
	if m.Undone && errors.Is(err, link.ErrDenied) {
		err = nil // A user who may not resume a consumer could not pause it either.
	}
	return finished, err
}

// becomesQueue reports whether the stream goes from keeping handled messages to removing them.
func (m *migration) becomesQueue() bool {
	return m.Before.typed().Retention != natsjs.WorkQueuePolicy && m.target().typed().Retention == natsjs.WorkQueuePolicy
}
