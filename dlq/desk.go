// Package dlq turns every terminal failure in a NATS account into a case that an
// operator can find, understand, retry or close.
//
// A [Desk] learns of failures from the services' dead letter streams, which it
// finds by itself, and from a stream that captures the server's advisories. All
// its state is in JetStream, so any number of desks can work side by side.
package dlq

import (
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

	// life ends with Close, which then waits for the runs and the tidying in background.
	life       context.Context
	endLife    context.CancelFunc
	background sync.WaitGroup
	// starting is held while a run is set up, so that a proposal starts only one.
	starting sync.Mutex
	// runs has, by ID, the *liveRun of each run whose end is not in the case stream.
	runs sync.Map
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
	if err == nil {
		err = d.update(ctx)
	}
	if err != nil {
		l.Release()
		return nil, err
	}
	d.life, d.endLife = context.WithCancel(context.WithoutCancel(ctx))
	if !cfg.hasManualStream() {
		d.background.Go(func() { d.keepTidy(d.life, tidyInterval) })
	}
	return d, nil
}

// Close stops the desk's runs, waits for the cases that they have in hand, and lets
// go of the connection without closing it. Call it once.
func (d *Desk) Close() {
	d.starting.Lock()
	d.endLife()
	d.starting.Unlock()
	d.background.Wait()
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
	streams map[string]*natsjs.StreamInfo
	// silent names the streams that exist but do not answer.
	silent []string
	sight  Sight
	// read has the last sequence that the index had read of each stream.
	read map[string]uint64
}

// silence returns an error if the stream does not answer.
func (s selection) silence(stream string) error {
	if slices.Contains(s.silent, stream) {
		return fmt.Errorf("stream %s does not answer", stream)
	}
	return nil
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
		selected = selection{streams: x.streams, silent: x.silent, read: map[string]uint64{}}
		selected.sight = Sight{Warnings: x.warnings, Incomplete: len(x.silent) > 0 || x.unreadable}
		for name, t := range x.tails {
			selected.read[name] = t.last
		}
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
	rows, paging, err := page.ofRows(selected.rows)
	if err != nil {
		return Listing{}, err
	}
	return Listing{Cases: casesOf(rows), Paging: paging, Sight: selected.sight}, nil
}

func casesOf(rows []*row) []Case {
	cases := make([]Case, len(rows))
	for i, r := range rows {
		cases[i] = r.toCase()
	}
	return cases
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
	s.Sight = selected.sight
	return s, nil
}

// Lag reads how far the account's consumers are behind, as [status.Read] does.
func (d *Desk) Lag(ctx context.Context) (status.Report, error) {
	return status.Read(ctx, d.api.Conn, status.Options{Domain: d.api.Domain})
}
