package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

const (
	heartbeat = time.Second
	// A performer is taken for dead after takeover without a heartbeat, or after
	// quickTakeover if the server has also lost its connection.
	takeover      = 30 * time.Second
	quickTakeover = 3 * time.Second
)

var errOusted = errors.New("another process has taken over the migration")

func recordSubject(backup string) string { return backup + ".record" }
func pingSubject(backup string) string   { return backup + ".performer" }

// entry is a record as the backup holds it.
type entry struct {
	record
	sequence uint64
	written  time.Time
}

// lastEntry returns nil if there is no record.
func lastEntry(ctx context.Context, api link.API, backup string) (*entry, error) {
	stored, err := api.Get(ctx, backup, link.Query{Last: recordSubject(backup)})
	if err != nil || stored == nil {
		return nil, err
	}
	e := &entry{sequence: stored.Sequence, written: stored.Time}
	err = json.Unmarshal(stored.Data, &e.record)
	if err != nil {
		return nil, fmt.Errorf("read the record in %s: %w", backup, err)
	}
	return e, nil
}

// lease is the right to write the record. Each write expects the one before, so
// of two processes that both believe they have it, one learns otherwise.
type lease struct {
	api    link.API
	backup string
	id     string

	mu      sync.Mutex
	follows uint64 // the sequence of the dead performer's last record, or 0
	current []byte // nil until the lease is held
}

func newLease(api link.API, backup string, last *entry) *lease {
	l := &lease{api: api, backup: backup, id: nuid.Next()}
	if last != nil {
		l.follows = last.sequence
	}
	return l
}

// renew stores the last record again, which proves that the lease is still held.
func (l *lease) renew(ctx context.Context) error { return l.write(ctx, nil) }

// write stores r, or the last record again if r is nil.
func (l *lease) write(ctx context.Context, r *record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	data := l.current
	if r != nil {
		r.Performer = l.id
		var err error
		data, err = json.Marshal(r)
		if err != nil {
			return err
		}
	}
	// The last record is read, not remembered. It may be one of ours whose ack was lost.
	last, err := lastEntry(ctx, l.api, l.backup)
	switch {
	case link.IsNotFound(err):
		return l.confirmGone(ctx)
	case err != nil:
		return err
	case last == nil:
		last = &entry{}
	}
	if last.Performer != l.id && (l.current != nil || last.sequence != l.follows) {
		return errOusted
	}
	_, err = l.api.PublishOnce(ctx, &nats.Msg{Subject: recordSubject(l.backup), Data: data, Header: nats.Header{
		natsjs.ExpectedLastSubjSeqHeader: {strconv.FormatUint(last.sequence, 10)},
	}})
	code := link.Code(err)
	switch {
	case err == nil:
		l.current = data
	case code == link.CodeWrongLastSequence, code == link.CodeSequenceInFlight, errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w: %w", errUnsettled, err)
	}
	return err
}

// confirmGone asks the cluster's leader, as one server may not know of a new stream yet.
func (l *lease) confirmGone(ctx context.Context) error {
	names, err := l.api.StreamsFor(ctx, recordSubject(l.backup))
	switch {
	case err != nil:
		return err
	case len(names) > 0:
		return errUnsettled
	}
	return errOusted
}

// keep renews the lease until ctx ends or the lease is lost.
func (l *lease) keep(ctx context.Context) error {
	for backoff.Sleep(ctx, heartbeat) {
		err := l.renew(ctx)
		if errors.Is(err, errOusted) {
			return err
		}
	}
	return nil
}

// answerPings shows other processes that this one is still connected.
func (l *lease) answerPings() (stop func(), err error) {
	sub, err := l.api.Listen(link.Interest{Subject: pingSubject(l.backup), Handler: func(msg *nats.Msg) { _ = msg.Respond(nil) }})
	if err != nil {
		return nil, err
	}
	return sub.Close, nil
}

// isDead reports whether to take over from a performer that has not written its
// record for as long as silence.
func isDead(ctx context.Context, api link.API, backup string, silence time.Duration) bool {
	if silence < quickTakeover || silence > takeover {
		return silence > takeover
	}
	_, err := api.Request(ctx, &nats.Msg{Subject: pingSubject(backup)}, heartbeat)
	return errors.Is(err, nats.ErrNoResponders)
}
