package scheduling

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/send/bulk"
	"github.com/jetbind/jetbind/internal/wire"
)

// A handled tick leaves the stream, and the server does not say when a holder last
// fired. So the replica that gets a tick leaves a receipt, one to a schedule, from
// which any replica can tell when the next tick is due.

const (
	// RecordInterval is how often a replica must call [Ticks.Record].
	RecordInterval = time.Second
	// receiptMargin is how long a receipt outlasts the time that it names.
	receiptMargin = time.Hour
	receipts      = "seen." // and the holder's name
)

func (s Store) receiptSubject(holder string) string {
	return s.Prefix + receipts + strings.TrimPrefix(holder, s.Prefix)
}

// oweReceipt leaves a tick for the next [Ticks.Record].
func (t *Ticks) oweReceipt(holder string, seen sighting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The retry of an old tick must not replace the receipt of a newer one.
	if t.canRecord && !seen.StoredAt.Before(t.newest[holder].StoredAt) {
		t.unrecorded[holder] = seen
	}
}

// Record stores the receipts of the ticks that were delivered since it last did.
// Those that it cannot store are left for the next time.
func (t *Ticks) Record(ctx context.Context) {
	t.mu.Lock()
	owed := maps.Clone(t.unrecorded)
	t.mu.Unlock()
	if len(owed) == 0 {
		return
	}
	pipeline := bulk.NewPipeline(t.store.API, len(owed))
	// The first goes alone, so that a full stream has to refuse only one.
	isFirst := true
	for holder, seen := range owed {
		r := &receipt{ticks: t, holder: holder, seen: seen}
		pipeline.Add(ctx, r)
		if isFirst {
			pipeline.Wait(ctx)
			if r.err != nil {
				return
			}
		}
		isFirst = false
	}
	pipeline.Wait(ctx)
}

// receipt is the write of one receipt, as an item of a pipeline.
type receipt struct {
	ticks  *Ticks
	holder string
	seen   sighting
	err    error
}

func (r *receipt) Msg() *nats.Msg {
	data, _ := json.Marshal(r.seen) // its times were read from the same format
	lifetime := max(r.seen.Next.Sub(r.seen.StoredAt), 0).Round(time.Second) + receiptMargin
	return &nats.Msg{
		Subject: r.ticks.store.receiptSubject(r.holder),
		Header:  nats.Header{headerRollup: {"sub"}, wire.TTL: {wire.Duration(lifetime)}},
		Data:    data,
	}
}

func (r *receipt) Done(_ link.Ack, err error) {
	r.err = err
	t := r.ticks
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil && t.unrecorded[r.holder].Sequence == r.seen.Sequence {
		delete(t.unrecorded, r.holder)
	}
}

// readReceipt learns what the other replicas have seen of a schedule.
func (t *Ticks) readReceipt(ctx context.Context, holder string) error {
	stored, err := t.store.get(ctx, link.Query{Last: t.store.receiptSubject(holder)})
	if stored == nil {
		return err
	}
	var seen sighting
	err = json.Unmarshal(stored.Data, &seen)
	if err == nil { // one that cannot be read is as good as none
		t.remember(holder, seen)
	}
	return nil
}
