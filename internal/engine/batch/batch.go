// Package batch gathers the messages that handlers wait with into one call.
package batch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/engine/consume"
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
	Timeout time.Duration
	// Running ends when a stop begins, and Handlers at its deadline.
	Running, Handlers context.Context
}

// Gatherer makes the batches of one handler. A message waits on its own goroutine,
// and the first of each batch makes the calls.
type Gatherer[M any] struct {
	Size, Bytes int
	Wait        time.Duration
	// Call fills failures, which is as long as messages, for single ones that fail.
	Call func(ctx context.Context, messages []M, failures []error) error

	mu   sync.Mutex
	open *batch[M]
}

type batch[M any] struct {
	members []*member[M]
	bytes   int
	full    chan struct{}
}

type member[M any] struct {
	*Ticket
	message M
	outcome chan error
	decided bool
}

// conclude gives the members their outcome, but for those that have one.
func conclude[M any](err error, members ...*member[M]) {
	for _, m := range members {
		if !m.decided {
			m.decided = true
			m.outcome <- err
		}
	}
}

// Handle returns what became of the message in its batch.
func (g *Gatherer[M]) Handle(ctx context.Context, t *Ticket, message M, bytes int) error {
	m := &member[M]{Ticket: t, message: message, outcome: make(chan error, 1)}
	if t.Delivery.Alone { // Nothing more is pulled until it is done, so no batch could gather.
		g.lead(ctx, t, []*member[M]{m})
		return <-m.outcome
	}
	b, first := g.join(m, bytes)
	t.Delivery.Yield()
	if first {
		g.gather(b, t.Running.Done())
		g.lead(ctx, t, b.members)
	}
	return <-m.outcome
}

func (g *Gatherer[M]) join(m *member[M], bytes int) (b *batch[M], first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open != nil && g.open.bytes+bytes > g.Bytes {
		g.seal()
	}
	first = g.open == nil
	if first {
		g.open = &batch[M]{full: make(chan struct{})}
	}
	b = g.open
	b.members = append(b.members, m)
	b.bytes += bytes
	if len(b.members) >= g.Size || b.bytes >= g.Bytes {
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

// lead concludes every member. It keeps the values of ctx but not its end, which
// concerns only the first message.
func (g *Gatherer[M]) lead(ctx context.Context, t *Ticket, members []*member[M]) {
	defer conclude(errAbandoned, members...) // The handler may end the goroutine with runtime.Goexit.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(t.Handlers, cancel)()
	err := t.Delivery.Reclaim(ctx)
	if err != nil {
		conclude(err, members...)
		return
	}
	s := search[M]{ctx, t, g.Call, members}
	s.isolate(s.try(members), true)
}
