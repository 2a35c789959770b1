// Package batch gathers the messages that handlers wait with into one call.
package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/dispatch"
)

// flushWait lets the messages that were fetched before a stop join one batch.
const flushWait = 20 * time.Millisecond

var errAbandoned = errors.New("the batch handler did not return")

// Ticket is what a batch needs to know of a delivery.
type Ticket struct {
	Delivery *consume.Delivery
	// Last says that another failure would dead-letter the message.
	Last bool
	// Timeout bounds each call; 0 is none.
	Timeout  time.Duration
	Stopping <-chan struct{}
}

// Gatherer makes the batches of one handler. A message waits on its own goroutine,
// and the first of each batch makes the call.
type Gatherer[M any] struct {
	Size, Bytes int
	Wait        time.Duration
	// Call fills failures, which is as long as messages, for single ones that fail.
	Call func(ctx context.Context, messages []M, failures []error) error

	mu   sync.Mutex
	open *batch[M]
}

type batch[M any] struct {
	members      []*member[M]
	bytes        int
	full, called chan struct{}
	returned     bool // false after a runtime.Goexit
}

type member[M any] struct {
	message M
	last    bool
	outcome error
}

// Handle returns what became of the message in its batch.
func (g *Gatherer[M]) Handle(ctx context.Context, t *Ticket, message M, bytes int) error {
	m := &member[M]{message: message, last: t.Last}
	b, first := g.join(m, bytes)
	t.Delivery.Yield()
	if !first {
		<-b.called
		if !b.returned {
			return errAbandoned
		}
		return m.outcome
	}
	defer close(b.called)
	g.gather(b, t.Stopping)
	if err := t.Delivery.Reclaim(ctx); err != nil {
		conclude(b.members, err)
	} else if failed, err := g.try(ctx, t.Timeout, b.members); err != nil {
		g.isolate(ctx, t.Timeout, failed, err)
	}
	b.returned = true
	return m.outcome
}

func (g *Gatherer[M]) join(m *member[M], bytes int) (b *batch[M], first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open != nil && g.open.bytes+bytes > g.Bytes {
		g.seal()
	}
	if first = g.open == nil; first {
		g.open = &batch[M]{full: make(chan struct{}), called: make(chan struct{})}
	}
	b = g.open
	if b.members, b.bytes = append(b.members, m), b.bytes+bytes; len(b.members) >= g.Size || b.bytes >= g.Bytes {
		g.seal()
	}
	return b, first
}

func (g *Gatherer[M]) seal() {
	close(g.open.full)
	g.open = nil
}

// gather returns once b takes no more members.
func (g *Gatherer[M]) gather(b *batch[M], stopping <-chan struct{}) {
	due := time.NewTimer(g.Wait)
	defer due.Stop()
	for {
		select {
		case <-b.full:
			return
		case <-stopping:
			stopping = nil
			due.Reset(flushWait)
		case <-due.C:
			g.mu.Lock()
			if g.open == b {
				g.seal()
			}
			g.mu.Unlock()
		}
	}
}

// try makes one call. If that fails, it returns the members that were not failed
// singly, and so share its error.
func (g *Gatherer[M]) try(ctx context.Context, timeout time.Duration, members []*member[M]) (failed []*member[M], err error) {
	messages, failures := make([]M, len(members)), make([]error, len(members))
	for i, m := range members {
		messages[i] = m.message
	}
	err = g.call(ctx, timeout, messages, failures)
	for i, m := range members {
		if m.outcome = failures[i]; m.outcome == nil && err != nil {
			m.outcome, failed = err, append(failed, m)
		}
	}
	return failed, err
}

func (g *Gatherer[M]) call(ctx context.Context, timeout time.Duration, messages []M, failures []error) (err error) {
	defer dispatch.Recover(&err)
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return g.Call(ctx, messages, failures)
}

// isolate halves members that failed together, in search of one that is to blame.
// When both halves fail it looks like an outage, which more calls would not help;
// but no message is given up on for what may be another's fault.
func (g *Gatherer[M]) isolate(ctx context.Context, timeout time.Duration, members []*member[M], err error) {
	if len(members) < 2 || dispatch.VerdictOf(err) == dispatch.Retried && !isFinal(members, err) {
		return
	}
	if ctx.Err() != nil {
		conclude(members, ctx.Err()) // a shared verdict must not stand
		return
	}
	left, leftErr := g.try(ctx, timeout, members[:len(members)/2])
	right, rightErr := g.try(ctx, timeout, members[len(members)/2:])
	if leftErr != nil && (rightErr == nil || isFinal(left, leftErr)) {
		g.isolate(ctx, timeout, left, leftErr)
	}
	if rightErr != nil && (leftErr == nil || isFinal(right, rightErr)) {
		g.isolate(ctx, timeout, right, rightErr)
	}
}

func isFinal[M any](members []*member[M], err error) bool {
	verdict := dispatch.VerdictOf(err)
	return verdict == dispatch.DeadLettered || verdict == dispatch.Dropped ||
		slices.ContainsFunc(members, func(m *member[M]) bool { return m.last })
}

func conclude[M any](members []*member[M], err error) {
	for _, m := range members {
		m.outcome = err
	}
}
