//go:build unix

package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// entry is what is known of one message, whose ID is its index.
type entry struct {
	acknowledged, poison bool
	// runs counts the times that a handler returned nil, and effects the rows.
	runs, effects int32
	deadLettered  bool
}

// ledger is kept outside every process that is killed.
type ledger struct {
	mu      sync.Mutex
	entries []entry
	acked   int
}

func (l *ledger) open(poison bool) (id int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, entry{poison: poison})
	return len(l.entries) - 1
}

func (l *ledger) note(id int, edit func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.entries[id])
}

func (l *ledger) acknowledge(id int) {
	l.note(id, func(e *entry) { e.acknowledged, l.acked = true, l.acked+1 })
}

func (l *ledger) acknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acked
}

func (l *ledger) hasRun(id int) (ran bool) {
	l.note(id, func(e *entry) { ran = e.runs > 0 })
	return ran
}

// balance accounts for the acknowledged messages.
type balance struct {
	acknowledged, unconfirmed int
	handled, poison           int
	// bystanders are sound messages that a fault sent to the DLQ, and needless
	// those that are there although they were handled.
	bystanders, needless int
	reasons              map[string]int // of both
	repeated             int
	stuck                uint64
	lost, twice          []int
}

// balance takes a message for handled by its effect if there is a database.
func (l *ledger) balance(database bool) (b balance) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, e := range l.entries {
		if e.effects > 1 {
			b.twice = append(b.twice, id)
		}
		if !e.acknowledged {
			b.unconfirmed++
			continue
		}
		b.acknowledged++
		if e.runs > 1 {
			b.repeated++
		}
		handled := e.effects > 0 || !database && e.runs > 0
		switch {
		case handled && e.deadLettered:
			b.handled, b.needless = b.handled+1, b.needless+1
		case handled:
			b.handled++
		case !e.deadLettered:
			b.lost = append(b.lost, id)
		case e.poison:
			b.poison++
		default:
			b.bystanders++
		}
	}
	return b
}

func (b balance) String() string {
	var text strings.Builder
	for row := range slices.Chunk([]any{
		"acknowledged publishes", b.acknowledged, "  handled", b.handled, "  poison, in the DLQ", b.poison,
		"  sound, in the DLQ", b.bystanders, "  neither: lost", len(b.lost), "stuck in the queue", b.stuck,
		"delivered again after a success", b.repeated, "handled, and in the DLQ too", b.needless,
		"effects twice", len(b.twice), "publishes that returned an error", b.unconfirmed,
	}, 2) {
		fmt.Fprintf(&text, "%-34s %9d\n", row...)
	}
	for _, reason := range slices.Sorted(maps.Keys(b.reasons)) {
		fmt.Fprintf(&text, "%d sound, dead-lettered for: %s\n", b.reasons[reason], reason)
	}
	return text.String()
}

func (b balance) err() error {
	if len(b.lost)+len(b.twice) == 0 && b.stuck == 0 {
		return nil
	}
	return fmt.Errorf("%d lost %v, %d stuck, %d with two effects %v", len(b.lost), b.lost[:min(len(b.lost), 10)], b.stuck, len(b.twice), b.twice[:min(len(b.twice), 10)])
}
