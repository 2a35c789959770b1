package scheduling

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling/crontab"
)

// Ticks decides which ticks need no handling, and knows how far each schedule has come.
//
// The server can replace ticks itself, but only all those of a subject: it would
// take other schedules' ticks, and one that waits for a retry. So every tick is
// stored, and a replica passes over one that has a newer one behind it.
type Ticks struct {
	store Store
	// reading admits one reader of the stream at a time, so that each tick is read once.
	reading chan struct{}

	mu         sync.Mutex
	clock      serverClock
	newest     map[string]sighting // by the holder's subject
	unrecorded map[string]sighting // the same, for those that still need a receipt
	read       map[string]span     // by the ticks' subject
	// canRecord is false on a stream without TTLs, where receipts would stay for ever.
	canRecord bool
}

// sighting is what one tick says of its schedule.
type sighting struct {
	Sequence uint64    `json:"seq"`
	StoredAt time.Time `json:"stored_at"`
	// Next is when the server means to make the following tick.
	Next time.Time `json:"next"`
}

// span is the sequences after from, up to and including to.
type span struct{ from, to uint64 }

// NewTicks returns the Ticks of one replica.
func NewTicks(store Store) *Ticks {
	return &Ticks{
		store: store, reading: make(chan struct{}, 1),
		newest: map[string]sighting{}, unrecorded: map[string]sighting{}, read: map[string]span{},
	}
}

// Obsolete says why a tick should not be handled. It returns "" if it should be, and
// when in doubt. A tick that was tried before is never replaced by a newer one, so
// that one that keeps failing becomes a dead letter.
func (t *Ticks) Obsolete(ctx context.Context, tick *link.Stored, attempt int) string {
	if tick.Header.Get(headerScheduler) == "" {
		return "" // no schedule made it, or it is a retry from the DLQ
	}
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	seen, repeats := t.note(tick)
	if attempt == 1 && t.isReplaced(ctx, tick, seen) {
		return "a newer tick of its schedule replaces it"
	}
	if repeats {
		t.oweReceipt(tick.Header.Get(headerScheduler), seen)
	}
	switch {
	case comesAgain(tick, seen):
		return "the clocks go back, and its time of day comes again"
	case attempt == 1 && t.isOrphan(ctx, tick):
		return "it makes up for a tick of a schedule that has since been changed or cancelled"
	}
	return ""
}

// note remembers a tick. It reports false for one that no repeating holder made.
func (t *Ticks) note(tick *link.Stored) (sighting, bool) {
	next, err := time.Parse(time.RFC3339Nano, tick.Header.Get(headerNext))
	if err != nil {
		return sighting{}, false
	}
	seen := sighting{Sequence: tick.Sequence, StoredAt: tick.Time, Next: next}
	t.remember(tick.Header.Get(headerScheduler), seen)
	return seen, true
}

// remember keeps a sighting if it is the holder's newest. It compares times, since
// sequences start anew in a recreated stream.
func (t *Ticks) remember(holder string, seen sighting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if seen.StoredAt.After(t.newest[holder].StoredAt) {
		t.newest[holder] = seen
	}
}

func (t *Ticks) newestOf(holder string) sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.newest[holder]
}

func (t *Ticks) now() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clock.now()
}

// isReplaced reports whether the schedule keeps only its newest tick, and has a newer one.
func (t *Ticks) isReplaced(ctx context.Context, tick *link.Stored, seen sighting) bool {
	if tick.Header.Get(headerKeep) != keepNewest {
		return false
	}
	holder := cmp.Or(tick.Header.Get(headerStandsIn), tick.Header.Get(headerScheduler))
	hasNewer := func() bool { return t.newestOf(holder).StoredAt.After(tick.Time) }
	// That the next tick is due does not prove that it was stored, but until then
	// there is no need to look.
	if !t.now().Before(seen.Next) {
		_ = t.readUntil(ctx, tick.Subject, tick.Sequence, hasNewer) // in doubt, it is handled
	}
	return hasNewer()
}

// readUntil notes the stored ticks of a subject after a sequence, until found
// reports true or there are no more. It reads none that it has read before.
func (t *Ticks) readUntil(ctx context.Context, subject string, after uint64, found func() bool) error {
	for {
		more, err := t.readOne(ctx, subject, after, found)
		if !more {
			return err
		}
	}
}

func (t *Ticks) readOne(ctx context.Context, subject string, after uint64, found func() bool) (more bool, err error) {
	select {
	case t.reading <- struct{}{}:
		defer func() { <-t.reading }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if found() {
		return false, nil
	}
	t.mu.Lock()
	read, ok := t.read[subject]
	t.mu.Unlock()
	if !ok || after < read.from {
		read = span{from: after, to: after}
	}
	tick, err := t.store.get(ctx, link.Query{Sequence: read.to + 1, Next: subject})
	if tick == nil {
		return false, err
	}
	t.note(tick)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.read[subject] = span{from: read.from, to: tick.Sequence}
	return true, nil
}

// follow takes what a [Watcher] has read of the stream. If the stream was recreated, or
// more than limit schedules are remembered, it forgets them all, which only costs reads.
func (t *Ticks) follow(clock serverClock, allowsTTLs, isRecreated bool, limit int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock, t.canRecord = clock, allowsTTLs
	if isRecreated || len(t.newest) > limit {
		clear(t.newest)
		clear(t.read)
	}
}

// comesAgain reports whether the server will make the tick a second time, in the
// hour that the clocks repeat. It is the first of the two that is passed over: only
// that one shows that there is another, even if the server was down for a while.
func comesAgain(tick *link.Stored, seen sighting) bool {
	name := tick.Header.Get(headerWallClock)
	if name == "" || seen.Next.IsZero() {
		return false
	}
	zone, err := time.LoadLocation(name)
	return err == nil && crontab.IsRepeat(seen.Next.In(zone))
}

// isOrphan reports whether a stand-in has fired for a schedule that was no longer
// there. Whoever ends a schedule need not know of its stand-ins.
func (t *Ticks) isOrphan(ctx context.Context, tick *link.Stored) bool {
	subject := tick.Header.Get(headerStandsIn)
	if !strings.HasPrefix(subject, t.store.Prefix) {
		return false
	}
	holder, err := t.store.get(ctx, link.Query{Last: subject})
	switch {
	case err != nil:
		return false
	case holder == nil:
		return true
	}
	return holder.Header.Get(headerHash) != tick.Header.Get(headerHash) && holder.Time.Before(tick.Time)
}
