package scheduling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// WatchInterval is how often a replica must call [Watcher.Round].
	WatchInterval = 3 * time.Second
	// readingTime is how long each step of a round reads without finding anything
	// overdue. It keeps a stream with very many holders from becoming a load.
	readingTime = WatchInterval / 20
	// defaultGrace is how late the server may be with a holder. It is also how long
	// an overdue one is left alone, in case the server is just catching up.
	defaultGrace = 2 * time.Second
	// idleInterval is the time between rounds on a stream that allows no schedules,
	// or that the service may not read.
	idleInterval = time.Minute
	// spareEntries keeps the tables of a small stream from being rebuilt all the time.
	spareEntries = 1000
)

// Watcher re-arms the holders of one stream that the server has given up on.
//
// If the storage is full when a holder is due, the server fails to store the
// delivery and never tries that holder again. Writing the holder anew re-arms it.
// That write expects the holder's sequence, so it fails if the holder has fired,
// been cancelled or been replaced, and only one replica's succeeds.
//
// One goroutine uses a Watcher.
type Watcher struct {
	Store
	// Handles reports whether the service takes the messages of a subject. Other
	// holders are left to those who do.
	Handles func(subject string) bool
	// Ticks is nil unless the stream is that of the recurring schedules.
	Ticks *Ticks
	Log   *slog.Logger

	grace     time.Duration // zero is the default
	created   time.Time     // of the stream, to notice when it is recreated
	indexes   []*index
	suspects  []suspect
	silences  []silence
	writeErr  error // why the last holder could not be re-armed
	readErr   error // why the last round could not read
	idleUntil time.Time
}

// suspect is a holder that was found overdue.
type suspect struct {
	index    *index
	sequence uint64
	due      time.Time
	foundAt  time.Time
	// isMadeUp says that a stand-in for its missed tick is stored.
	isMadeUp bool
}

// Round looks for overdue holders and re-arms them. It returns a warning for as long
// as it cannot do either, and otherwise "".
func (w *Watcher) Round(ctx context.Context) string {
	if time.Now().After(w.idleUntil) {
		ctx, cancel := context.WithTimeout(ctx, link.PublishTimeout)
		defer cancel()
		w.noteOutcome(w.round(ctx))
	}
	switch {
	case w.writeErr != nil && len(w.suspects) > 0:
		return fmt.Sprintf("schedules in %s are overdue (%d found, one due since %s), and will fire once their holders can be written again: %v",
			w.Stream, len(w.suspects), wire.Time(w.suspects[0].due), w.writeErr)
	case w.readErr != nil:
		return fmt.Sprintf("cannot tell whether schedules in %s are overdue: %v", w.Stream, w.readErr)
	}
	return ""
}

func (w *Watcher) noteOutcome(err error) {
	w.readErr = err
	switch {
	case errors.Is(err, link.ErrDenied):
		w.idleUntil = time.Now().Add(idleInterval)
	case errors.Is(err, context.Canceled), link.IsTransient(err), link.IsNotFound(err):
		w.readErr = nil // the subscription's health already reports these
	}
}

// round is one pass of a Watcher. It is the [reader] of the indexes.
type round struct {
	*Watcher
	ctx      context.Context
	info     *natsjs.StreamInfo
	clock    serverClock
	current  *index
	deadline time.Time
}

func (w *Watcher) round(ctx context.Context) error {
	r, err := w.begin(ctx)
	if r == nil {
		return err
	}
	err = r.settleSuspects()
	if err != nil {
		return err
	}
	for _, r.current = range w.indexes {
		r.allowTime()
		err = r.current.revisit(r, r.clock.now())
		if err != nil {
			return err
		}
		r.allowTime()
		err = r.current.discover(r, r.info.State.LastSeq)
		if err != nil {
			return err
		}
	}
	return nil
}

// Glance notes the stream's state and the server's time. A replica calls it before
// it writes anything, while the stream still shows whether it has been silent.
func (w *Watcher) Glance(ctx context.Context) { _, _ = w.begin(ctx) }

// begin returns nil if there is nothing to watch at present.
func (w *Watcher) begin(ctx context.Context) (*round, error) {
	info, err := w.API.Stream(ctx, w.Stream)
	switch {
	case err != nil:
		return nil, err
	case !info.Config.AllowMsgSchedules:
		w.idleUntil = time.Now().Add(idleInterval)
		return nil, nil
	case info.Cluster != nil && info.Cluster.Leader == "":
		return nil, nil // the state may be stale, and nothing fires until there is one
	}
	// Counting from the answer, the clock is never ahead, so nothing looks overdue too soon.
	r := &round{Watcher: w, ctx: ctx, info: info, clock: serverClock{server: info.TimeStamp, local: time.Now()}}
	w.grace = cmp.Or(w.grace, defaultGrace)
	isRecreated := !info.Created.Equal(w.created)
	if isRecreated {
		w.created = info.Created
		w.silences = nil
	}
	// Holders that are cancelled or replaced stay in the tables until they are due.
	limit := 2*int(info.State.Msgs) + spareEntries
	if isRecreated || w.entries() > limit {
		w.startOver()
	}
	if w.Ticks != nil {
		w.Ticks.follow(r.clock, info.Config.AllowMsgTTL, isRecreated, limit)
		w.noteSilence(info)
	}
	return r, nil
}

func (w *Watcher) entries() (count int) {
	for _, x := range w.indexes {
		count += len(x.entries)
	}
	return count
}

func (w *Watcher) startOver() {
	groups := []string{""}
	if w.Ticks != nil { // claims and receipts are rewritten too often to read them all
		groups = []string{Declared, Dynamic, standIns}
	}
	w.indexes, w.suspects = nil, nil
	for _, group := range groups {
		w.indexes = append(w.indexes, &index{filter: w.Prefix + group + ">"})
	}
}

// allowTime gives the present step of the round another readingTime.
func (r *round) allowTime() { r.deadline = time.Now().Add(readingTime) }

// hasTime also ends a round that keeps finding work, before its context does.
func (r *round) hasTime() bool {
	return time.Now().Before(r.deadline) && time.Since(r.clock.local) < WatchInterval
}

func (r *round) next(filter string, from uint64) (*link.Stored, error) {
	return r.API.Get(r.ctx, r.Stream, link.Query{Sequence: from, Next: filter})
}

// examine says when to look at a holder again. An overdue one leaves the index, and
// becomes a suspect.
func (r *round) examine(holder *link.Stored) (time.Time, error) {
	due, err := r.due(holder)
	now := r.clock.now()
	switch {
	case err != nil || due.IsZero():
		return time.Time{}, err
	case due.Add(r.grace).After(now):
		return due.Add(r.grace), nil
	default:
		r.suspects = append(r.suspects, suspect{index: r.current, sequence: holder.Sequence, due: due, foundAt: now})
		r.allowTime() // where there is one, there are likely more
		return time.Time{}, nil
	}
}

// due returns when a holder should fire next, or the zero time if it is not ours to watch.
func (r *round) due(holder *link.Stored) (time.Time, error) {
	when := holder.Header.Get(headerWhen)
	if when == "" || !r.Handles(holder.Header.Get(headerTarget)) {
		return time.Time{}, nil
	}
	text, isOneShot := strings.CutPrefix(when, atPrefix)
	if isOneShot {
		at, _ := time.Parse(time.RFC3339, text) // the server has checked it
		if at.Before(holder.Time) {
			return holder.Time, nil
		}
		return at, nil
	}
	if r.Ticks == nil {
		return time.Time{}, nil
	}
	return r.tend(holder)
}

// settleSuspects re-arms the holders that are still as overdue as they were found.
func (r *round) settleSuspects() error {
	// After a restart or an election, the server fires overdue holders by itself,
	// oldest first. A write that crossed such a delivery could make it fire twice,
	// so none is made once a suspect is seen to have fired. That also keeps replicas
	// from doing each other's work.
	mayWrite, rearmed := true, 0
	var later []suspect
	defer func() {
		r.suspects = append(r.suspects, later...)
		if len(r.suspects) == 0 {
			r.writeErr = nil
		}
		if rearmed > 0 {
			r.Log.Info("overdue schedules re-armed", "stream", r.Stream, "count", rearmed)
		}
	}()
	for r.allowTime(); len(r.suspects) > 0 && r.hasTime(); r.suspects = r.suspects[1:] {
		s := &r.suspects[0]
		if r.clock.now().Sub(s.foundAt) < r.grace {
			return nil
		}
		holder, err := r.stillOverdue(*s)
		switch {
		case err != nil:
			return err
		case holder == nil:
			mayWrite = false
			r.allowTime()
			continue
		case !mayWrite:
			return nil
		}
		err = r.rearm(holder, s)
		if err != nil && !isConflict(err) {
			// The rest would fare no better, and a full cluster answers each write with
			// an election. This one goes last, in case the fault is its own.
			r.writeErr = err
			later = append(later, *s)
			r.suspects = r.suspects[1:]
			return nil
		}
		if err == nil {
			rearmed++
		} else {
			later = append(later, *s) // the next round sees what became of it
		}
		r.writeErr = nil
		r.allowTime()
	}
	return nil
}

// stillOverdue returns the suspect's holder, or nil if that is gone or has fired.
func (r *round) stillOverdue(s suspect) (*link.Stored, error) {
	holder, err := r.API.Get(r.ctx, r.Stream, link.Query{Sequence: s.sequence})
	if holder == nil {
		return nil, err
	}
	due, err := r.due(holder)
	switch {
	case err != nil:
		return nil, err
	case due.Equal(s.due):
		return holder, nil
	case !due.IsZero():
		s.index.watchAgain(s.sequence, due.Add(r.grace))
	}
	return nil, nil
}

func (r *round) rearm(holder *link.Stored, s *suspect) error {
	if !strings.HasPrefix(holder.Header.Get(headerWhen), atPrefix) {
		return r.resume(holder, s)
	}
	return r.write(rewritten(holder))
}

// write is a single try, since the next round is the retry.
func (r *round) write(msg *nats.Msg) error {
	_, err := r.API.PublishOnce(r.ctx, msg)
	return r.API.Explain(err)
}

// rewritten returns a holder as a write that replaces it, and nothing else.
func rewritten(holder *link.Stored) *nats.Msg {
	header := unconditional(holder.Header)
	header.Set(headerExpected, strconv.FormatUint(holder.Sequence, 10))
	return &nats.Msg{Subject: holder.Subject, Header: header, Data: holder.Data}
}

// unconditional returns a stored header without what applied only to its first write.
func unconditional(stored nats.Header) nats.Header {
	header := maps.Clone(stored)
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return name == wire.MsgID || strings.HasPrefix(name, "Nats-Expected-") || strings.HasPrefix(name, "Nats-Batch-")
	})
	return header
}

// isConflict reports whether a conditional write met a change of its subject.
func isConflict(err error) bool {
	code := link.Code(err)
	return code == link.CodeWrongLastSequence || code == link.CodeSequenceInFlight
}
