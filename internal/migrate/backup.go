package migrate

import (
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/migrate/rules"
)

const (
	// format is that of the backups that this version makes.
	format = "1"
	// never is a time that keeps nestjs-jetstream away from our backups for good,
	// since it could not restore a snapshot.
	never = "9999-12-31T00:00:00.000Z"

	codeMaxBytesRequired = 10113
	// recordRoom is what a backup needs besides the snapshot.
	recordRoom = 16 << 20
)

// sighting is what an onlooker can tell of a migration.
type sighting struct {
	underWay, abandoned bool
	entry               *entry
}

// look finds out whether a migration is under way, and whether its performer is dead.
// It takes all its times from the server, so the replicas' clocks do not matter.
func (m *migration) look(ctx context.Context) (sighting, error) {
	info, err := m.api.Stream(ctx, m.backup)
	switch {
	case link.IsNotFound(err), errors.Is(err, link.ErrDenied):
		return sighting{}, nil
	case err != nil:
		return sighting{}, err
	case !rules.IsOurs(info.Config):
		return sighting{underWay: rules.IsLive(*info)}, nil
	case info.Config.Metadata[rules.FormatKey] != format:
		return sighting{underWay: true}, nil
	}
	last, err := lastEntry(ctx, m.api, m.backup)
	if link.IsNotFound(err) {
		return sighting{}, errUnsettled
	}
	if err != nil {
		return sighting{underWay: true}, err
	}
	alive := info.Created
	if last != nil {
		alive = last.written
	}
	abandoned := isDead(ctx, m.api, m.backup, info.TimeStamp.Sub(alive))
	return sighting{underWay: true, entry: last, abandoned: abandoned}, nil
}

// createBackup creates the backup stream. Several replicas may succeed at once; the
// one that then stores the first record becomes the performer.
func (m *migration) createBackup(ctx context.Context) error {
	source, err := m.api.Stream(ctx, m.stream)
	if link.IsNotFound(err) {
		return errOusted
	}
	if err != nil {
		return err
	}
	config := natsjs.StreamConfig{
		Name:        m.backup,
		Description: "Holds stream " + m.stream + " while jetbind migrates it. Do not delete.",
		Subjects:    []string{recordSubject(m.backup), m.backup + ".chunk.*"},
		Storage:     natsjs.FileStorage,
		Discard:     natsjs.DiscardNew,
		Replicas:    source.Config.Replicas,
		Placement:   source.Config.Placement,
		Metadata:    map[string]string{rules.FormatKey: format, rules.NestStartedAt: never, rules.NestHeartbeat: never},
	}
	err = m.api.Call(ctx, "STREAM.CREATE."+m.backup, config, nil)
	if link.Code(err) == codeMaxBytesRequired {
		config.MaxBytes = 2*int64(source.State.Bytes) + recordRoom
		err = m.api.Call(ctx, "STREAM.CREATE."+m.backup, config, nil)
	}
	if link.Code(err) != link.CodeStreamNameInUse {
		return wrap(err, "create "+m.backup)
	}
	found, err := m.api.Stream(ctx, m.backup)
	if err == nil && !rules.IsLive(*found) {
		return fmt.Errorf("stream %s cannot be migrated: %s", m.stream, rules.Leftover(*found))
	}
	return errOusted
}

// discardUnused deletes a backup in which no record could be stored. It would
// otherwise hold up every boot.
func (m *migration) discardUnused(ctx context.Context) {
	info, err := m.api.Stream(ctx, m.backup)
	if err == nil && rules.IsOurs(info.Config) && info.State.Msgs == 0 {
		_ = m.deleteStream(ctx, m.backup) // The next boot tries again.
	}
}

func (m *migration) deleteStream(ctx context.Context, name string) error {
	err := m.api.Call(ctx, "STREAM.DELETE."+name, nil, nil)
	if !link.IsNotFound(err) {
		return wrap(err, "delete stream "+name)
	}
	return nil
}

func wrap(err error, doing string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}
