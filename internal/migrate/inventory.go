package migrate

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// A stream stands still once nothing has moved for quiet, or for quietInFlight
	// if a handler may still hold a message.
	quiet         = 100 * time.Millisecond
	quietInFlight = 2 * time.Second
	// standstillPatience bounds the wait, during which publishers are refused.
	standstillPatience = 30 * time.Second
)

// inventory is what a stream holds, and how far its consumers are.
type inventory struct {
	Created   time.Time              `json:"created"`
	State     natsjs.StreamState     `json:"state"`
	Consumers []*natsjs.ConsumerInfo `json:"consumers,omitempty"`
	// WithTTL is how many of the messages have a TTL, and so may expire on the way.
	WithTTL uint64 `json:"mortal,omitempty"`
}

func (m *migration) takeInventory(ctx context.Context) (inventory, error) {
	info, err := m.api.Stream(ctx, m.stream)
	if err == nil {
		err = link.RequireLeader(info)
	}
	if err != nil {
		return inventory{}, err
	}
	consumers, err := m.api.Consumers(ctx, m.stream)
	if err == nil && len(consumers) < info.State.Consumers {
		err = fmt.Errorf("%w: %d of %d consumers answer", errUnsettled, len(consumers), info.State.Consumers)
	}
	return inventory{Created: info.Created, State: info.State, Consumers: consumers}, err
}

func (in inventory) durables() []*natsjs.ConsumerInfo {
	return slices.DeleteFunc(slices.Clone(in.Consumers), func(c *natsjs.ConsumerInfo) bool { return c.Config.Durable == "" })
}

func (in inventory) consumer(name string) *natsjs.ConsumerInfo {
	for _, c := range in.Consumers {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// sameProgress reports whether no durable consumer has moved between two inventories.
func (in inventory) sameProgress(other inventory) bool {
	return len(in.durables()) == len(other.durables()) && !slices.ContainsFunc(in.durables(), func(a *natsjs.ConsumerInfo) bool {
		b := other.consumer(a.Name)
		return b == nil || a.Delivered.Consumer != b.Delivered.Consumer || a.NumAckPending != b.NumAckPending
	})
}

// awaitStandstill lets running handlers finish, so that their messages do not run twice.
func (m *migration) awaitStandstill(ctx context.Context) (inventory, error) {
	var last inventory
	began := time.Now()
	moved := began
	for {
		now, err := m.takeInventory(ctx)
		if err != nil {
			return now, err
		}
		if m.Job.Stream == nil {
			now.Consumers = slices.DeleteFunc(now.Consumers, func(c *natsjs.ConsumerInfo) bool { return !m.replaces(c.Name) })
		}
		if !now.sameProgress(last) {
			moved = time.Now()
		}
		needed := quiet
		if slices.ContainsFunc(now.durables(), func(c *natsjs.ConsumerInfo) bool { return c.NumAckPending > 0 }) {
			needed = quietInFlight
		}
		last = now
		switch {
		case time.Since(moved) >= needed:
			return now, nil
		case time.Since(began) > standstillPatience:
			return now, errors.New("its consumers keep moving; stop them first, since pausing one takes nats-server 2.11")
		}
		if !backoff.Sleep(ctx, quiet) {
			return now, ctx.Err()
		}
	}
}

// ttlCount counts the messages up to a sequence that have a TTL of their own.
type ttlCount struct{ sequence, count uint64 }

// countTTLs goes on counting from where its last call stopped, up to a sequence.
func (m *migration) countTTLs(ctx context.Context, until uint64) error {
	if m.Job.Stream == nil || !m.Before.typed().AllowMsgTTL {
		return nil
	}
	for stored, err := range m.messages(ctx, m.ttls.sequence) {
		if err != nil || stored.Sequence > until {
			return err
		}
		ttl := stored.Header.Get(wire.TTL)
		if ttl != "" && ttl != "never" {
			m.ttls.count++
		}
		m.ttls.sequence = stored.Sequence
	}
	return nil
}

// messages reads the stream's messages after a sequence, one by one. It uses no
// consumer, since a workqueue would refuse a second one.
func (m *migration) messages(ctx context.Context, sequence uint64) iter.Seq2[*link.Stored, error] {
	return func(yield func(*link.Stored, error) bool) {
		for {
			stored, err := m.api.Get(ctx, m.stream, link.Query{Sequence: sequence + 1, Next: ">"})
			if stored == nil && err == nil {
				return
			}
			more := yield(stored, err)
			if !more || err != nil {
				return
			}
			sequence = stored.Sequence
		}
	}
}

// verify compares the restored stream with the one that was saved.
func (m *migration) verify(ctx context.Context) error {
	info, err := m.api.Stream(ctx, m.stream)
	if err != nil {
		return err
	}
	saved, owed := m.Saved.State, m.Saved.State.Msgs
	if m.becomesQueue() { // The server may have removed what was handled.
		owed = 0
		for _, c := range m.Saved.durables() {
			owed += c.NumPending + uint64(c.NumAckPending)
		}
		owed = min(owed, saved.Msgs)
	}
	if info.State.Msgs+m.Saved.WithTTL < owed || info.State.LastSeq < saved.LastSeq {
		return fmt.Errorf("the restored stream has %d messages up to sequence %d, and should have %d up to %d",
			info.State.Msgs, info.State.LastSeq, owed, saved.LastSeq)
	}
	return nil
}
