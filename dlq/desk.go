// Package dlq turns every terminal failure in a NATS account into a case that an
// operator can find, understand, retry or close.
//
// A [Desk] learns of failures from the services' dead letter streams, which it
// finds by itself, and from a stream that captures the server's advisories. All
// its state is in JetStream, so any number of desks can work side by side.
package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/provisioning/status"
)

// ErrNotFound means that no case has the ID.
var ErrNotFound = errors.New("no such case")

// Desk finds and acts on the cases of one account. It is safe for concurrent use.
// Its first call reads every dead letter and advisory; later ones only what is new.
type Desk struct {
	config       Config
	cases, audit string
	api          link.API
	reader       *reader
	// lease is how long another desk's claim on a case is waited for.
	lease time.Duration
	// index has room for one, and serves as a lock: whoever receives the index owns
	// it until they send it back. Unlike the wait for a mutex, that can be cancelled.
	index chan *index

	tidying     sync.WaitGroup
	stopTidying context.CancelFunc
}

// Open returns a desk on nc, which the caller keeps. It checks the Manual streams,
// creates the capture stream if that is Auto, and updates the Auto streams that
// exist. A stream that does not fit gives a *binder.Error.
func Open(ctx context.Context, nc *nats.Conn, cfg Config) (*Desk, error) {
	err := cfg.validate()
	if err != nil {
		return nil, err
	}
	l, err := link.Acquire(nc)
	if err != nil {
		return nil, err
	}
	cfg.Replay = maps.Clone(cfg.Replay)
	d := &Desk{
		config: cfg, cases: cfg.cases().Name(), audit: cfg.audit().Name(),
		api: link.API{Link: l, Domain: cfg.Domain}, lease: 5 * time.Second, index: make(chan *index, 1),
	}
	d.reader = &reader{api: d.api}
	d.index <- newIndex(d.reader, d.cases, d.audit)
	err = d.bind(ctx)
	if err != nil {
		l.Release()
		return nil, err
	}
	d.update(ctx)
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	d.stopTidying = stop
	if !cfg.hasManualStream() {
		d.tidying.Go(func() { d.keepTidy(life, tidyInterval) })
	}
	return d, nil
}

// Close lets go of the connection, without closing it. Call it once.
func (d *Desk) Close() {
	d.stopTidying()
	d.tidying.Wait()
	d.api.Release()
}

func (d *Desk) withIndex(ctx context.Context, use func(*index) error) error {
	select {
	case x := <-d.index:
		defer func() { d.index <- x }()
		return use(x)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// selection is what a filter selected at one moment.
type selection struct {
	*view
	streams  map[string]*natsjs.StreamInfo
	warnings []string
}

func (d *Desk) selectCases(ctx context.Context, f Filter) (selected selection, err error) {
	err = f.validate()
	if err != nil {
		return selected, err
	}
	err = d.withIndex(ctx, func(x *index) error {
		s, err := x.catchUp(ctx, f)
		if err != nil {
			return err
		}
		selected.streams, selected.warnings = x.streams, x.warnings
		selected.view, err = x.view(ctx, f, s)
		return err
	})
	return selected, err
}

// List returns a page of the cases that f selects.
func (d *Desk) List(ctx context.Context, f Filter, page Page) (Listing, error) {
	selected, err := d.selectCases(ctx, f)
	if err != nil {
		return Listing{}, err
	}
	from, to := page.bounds(len(selected.rows))
	listing := Listing{Cases: make([]Case, to-from), Total: len(selected.rows), Warnings: selected.warnings}
	for i, r := range selected.rows[from:to] {
		listing.Cases[i] = r.Case
	}
	return listing, nil
}

// Summarize counts the cases that f selects.
func (d *Desk) Summarize(ctx context.Context, f Filter) (Summary, error) {
	selected, err := d.selectCases(ctx, f)
	if err != nil {
		return Summary{}, err
	}
	s := selected.summary()
	// The view keeps its summary for the next caller, so this one gets a copy.
	s.Statuses = maps.Clone(s.Statuses)
	s.Groups = slices.Clone(s.Groups)
	s.Counts = slices.Clone(s.Counts)
	s.Warnings = selected.warnings
	return s, nil
}

// Get returns one case with its message and its timeline, or [ErrNotFound].
func (d *Desk) Get(ctx context.Context, id string) (Detail, error) {
	_, ok := parseID(id)
	if !ok {
		return Detail{}, fmt.Errorf("%w: %.80q is not the ID of one", ErrNotFound, id)
	}
	selected, err := d.selectCases(ctx, Filter{IDs: []string{id}})
	if err != nil {
		return Detail{}, err
	}
	if len(selected.rows) == 0 {
		return Detail{}, fmt.Errorf("%w: %s may have been purged", ErrNotFound, id)
	}
	r := selected.rows[0]
	detail := Detail{Case: r.Case}
	m, err := d.message(ctx, selected.streams, r)
	switch {
	case err != nil && r.Status != StatusUnavailable:
		return Detail{}, fmt.Errorf("read the message: %w", err)
	case m != nil:
		detail.Header, detail.Data = m.Header, m.Data
		if !m.Time.IsZero() && r.Type != TypeMalformed {
			detail.Timeline = append(detail.Timeline, Moment{Time: m.Time, What: "stored in " + r.Stream})
		}
	case r.main.advisory && !r.Status.isClosed():
		detail.Status, detail.Cause = StatusUnavailable, ""
	}
	err = errors.Join(d.addReports(ctx, &detail, r), d.addActions(ctx, &detail, r, selected.streams[d.audit]))
	if err != nil {
		return Detail{}, err
	}
	slices.SortStableFunc(detail.Timeline, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	return detail, nil
}

// maxShown bounds the reports of one case that are read, since an ordered message
// is reported again at every replay.
const maxShown = 100

func (d *Desk) addReports(ctx context.Context, detail *Detail, r *row) error {
	for _, report := range r.reports[:min(len(r.reports), maxShown)] {
		what := "dead letter stored in " + report.holder
		if report.Type == TypeExpired {
			what = "the loss was recorded in " + report.holder
		}
		if report.advisory {
			what = "the server reported: " + cmp.Or(report.Reason, string(report.Type))
			m, err := d.api.Get(ctx, report.holder, link.Query{Sequence: report.sequences[0]})
			if err != nil {
				return fmt.Errorf("read the advisory: %w", err)
			}
			if m != nil {
				detail.Advisories = append(detail.Advisories, string(m.Data))
			}
		}
		detail.Timeline = append(detail.Timeline, Moment{Time: report.heldAt, What: what})
	}
	return nil
}

// Lag reads how far the account's consumers are behind, as [status.Read] does.
func (d *Desk) Lag(ctx context.Context) (status.Report, error) {
	return status.Read(ctx, d.api.Conn, status.Options{Domain: d.api.Domain})
}
