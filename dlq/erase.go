package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

// errUndeletable means that a stream, or the desk's credentials, allow no delete.
var errUndeletable = errors.New("the desk may not delete messages")

// eraser deletes what is stored of cases, for one purge or one tidying.
type eraser struct {
	*Desk
	// refusals holds the error of each stream that has refused a delete, so that
	// the server is not asked, and does not log a violation, for every case.
	refusals sync.Map
}

func (d *Desk) newEraser(streams map[string]*natsjs.StreamInfo) *eraser {
	e := &eraser{Desk: d}
	for name, stream := range streams {
		if stream.Config.DenyDelete || stream.Config.Sealed {
			e.refusals.Store(name, fmt.Errorf("%w from %s, which denies deletes", errUndeletable, name))
		}
	}
	return e
}

// eraseReports deletes a case's advisories and letters. It reports false if one
// has to stay that would open the case again, so that its state must stay too.
func (e *eraser) eraseReports(ctx context.Context, r *row) (complete bool, err error) {
	if r.main.failure == TypeExpired {
		visible, err := e.isStillVisible(ctx, r)
		if visible || err != nil {
			return false, err
		}
	}
	// The advisories go first. If this is cut short, the letters still list the case.
	complete = true
	for _, report := range r.reports {
		if !report.advisory {
			continue
		}
		err := e.eraseReport(ctx, report)
		switch {
		case errors.Is(err, errUndeletable):
			complete = complete && !report.opensCase()
		case err != nil:
			return false, err
		}
	}
	for _, report := range r.reports {
		if report.advisory {
			continue
		}
		err := e.eraseReport(ctx, report)
		if err != nil {
			return false, err
		}
	}
	return complete, nil
}

// isStillVisible reports whether a service could see the loss again. Its record
// is all that keeps the service from reporting it a second time.
func (d *Desk) isStillVisible(ctx context.Context, r *row) (bool, error) {
	consumers, err := d.api.Consumers(ctx, r.main.stream)
	switch {
	case link.IsNotFound(err):
		return false, nil
	case errors.Is(err, link.ErrIncomplete), errors.Is(err, link.ErrDenied):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("read the consumers of %s: %w", r.main.stream, err)
	}
	loss := letter.Loss{Stream: r.main.stream, Consumer: r.main.consumer, FoundAt: r.main.failedAt.time()}
	return slices.ContainsFunc(consumers, func(c *natsjs.ConsumerInfo) bool {
		return loss.IsOf(c.Stream, c.Name, c.Created) && c.Delivered.Stream < r.main.lastSequence
	}), nil
}

func (e *eraser) eraseReport(ctx context.Context, r *report) error {
	return e.erase(ctx, r.holder, r.sequences, func(m *link.Stored) bool { return m.Time.Equal(r.heldAt.time()) })
}

// eraseStates deletes the states, but none that another has replaced since.
func (e *eraser) eraseStates(ctx context.Context, states ...*state) error {
	for _, s := range states {
		if s.revision == 0 {
			continue
		}
		err := e.erase(ctx, e.cases, []uint64{s.revision}, func(m *link.Stored) bool { return decodeState(*m).Token == s.Token })
		if err != nil {
			return err
		}
	}
	return nil
}

// erase deletes the messages if the first of them is the one that is meant. In a
// stream that was recreated meanwhile, the sequences are those of others.
func (e *eraser) erase(ctx context.Context, stream string, sequences []uint64, isMeant func(*link.Stored) bool) error {
	refusal, refused := e.refusals.Load(stream)
	if refused {
		return refusal.(error)
	}
	first, err := e.api.Get(ctx, stream, link.Query{Sequence: sequences[0]})
	if err != nil || first == nil || !isMeant(first) {
		return err
	}
	for _, sequence := range slices.Backward(sequences) {
		err := e.api.Call(ctx, "STREAM.MSG.DELETE."+stream, map[string]any{"seq": sequence, "no_erase": true}, nil)
		if errors.Is(err, link.ErrDenied) {
			err = fmt.Errorf("%w from %s: %w", errUndeletable, stream, err)
			e.refusals.Store(stream, err)
			return err
		}
		if err != nil && !e.isGone(ctx, stream, sequence) {
			return fmt.Errorf("delete message %d from %s: %w", sequence, stream, err)
		}
	}
	return nil
}

// isGone tells a delete that failed from one in which another desk was first. The
// server has one code for both.
func (d *Desk) isGone(ctx context.Context, stream string, sequence uint64) bool {
	m, err := d.api.Get(ctx, stream, link.Query{Sequence: sequence})
	return err == nil && m == nil
}
