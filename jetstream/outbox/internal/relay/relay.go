// Package relay moves an outbox's committed rows to NATS.
//
// It keeps no position. Whatever is in the table is still to be sent, so it always
// begins at a lane's lowest row, and deletes a row once the server has confirmed it.
//
// That also gives the order. A row that was written after another had been committed
// has the higher number, and whoever sees it sees the other too. A relay sends the rows
// that it saw at one moment in the order of their numbers, and none before the one ahead
// of it is stored. This holds even if two relays send the same rows at once, so the lease
// on a lane only saves them from doing that.
//
// Two things wake a lane: the end of a transaction that this process wrote in
// (commits.go), and a regular survey of the table, which finds all the rest (survey.go).
package relay

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

// Forward is [jetstream.Module.Forward].
type Forward func(context.Context, []jetstream.Prepared) (sent int, err error)

// Relay is one replica's relay. It is safe for concurrent use.
type Relay struct {
	sender  sender
	commits *commits
	status  *status
}

// New returns a relay that is not running.
func New(t *table.Table, forward Forward, log *slog.Logger) *Relay {
	return &Relay{
		sender:  sender{table: t, forward: forward, relay: rand.Text(), log: log},
		commits: newCommits(t),
		status:  newStatus(log),
	}
}

// Run relays until ctx ends.
func (r *Relay) Run(ctx context.Context) {
	w := &workers{sender: r.sender, status: r.status, awake: map[table.Lane]chan struct{}{}}
	wake := func(lane table.Lane) { w.wake(ctx, lane) }
	var watching sync.WaitGroup
	watching.Go(func() { r.commits.watch(ctx, wake) })
	keepSurveying(ctx, r.sender.table, r.status, wake)
	watching.Wait()
	w.running.Wait()
}

// Expect tells the relay that an open transaction has written the messages.
func (r *Relay) Expect(transaction int64, messages []jetstream.Prepared) {
	r.commits.add(transaction, messages)
}

// Health reports what the relay knows, without a query.
func (r *Relay) Health() jetstream.TaskHealth { return r.status.health() }

// workers has a goroutine for each lane that may have rows.
type workers struct {
	sender  sender
	status  *status
	running sync.WaitGroup

	mu sync.Mutex
	// awake has, for each lane with a worker, the channel that tells it of new rows.
	awake map[table.Lane]chan struct{}
}

func (w *workers) wake(ctx context.Context, lane table.Lane) {
	w.mu.Lock()
	defer w.mu.Unlock()
	woken, exists := w.awake[lane]
	if exists {
		graceful.Nudge(woken)
		return
	}
	woken = make(chan struct{}, 1)
	w.awake[lane] = woken
	w.running.Go(func() { w.work(ctx, lane, woken) })
}

// work returns once the lane is empty or in another relay's hands. It retries for ever.
func (w *workers) work(ctx context.Context, lane table.Lane, woken chan struct{}) {
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	moved := func() {
		delay.Reset()
		w.status.noteProgress(lane)
	}
	for {
		err := w.sender.serve(ctx, lane, woken, moved)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			w.status.noteFault(lane, err)
			delay.Wait(ctx)
			continue
		}
		retired := w.retire(lane, woken)
		if retired {
			return
		}
	}
}

// retire ends a worker, unless it has been woken again.
func (w *workers) retire(lane table.Lane, woken <-chan struct{}) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-woken:
		return false
	default:
		delete(w.awake, lane)
		return true
	}
}
