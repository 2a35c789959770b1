package scheduling

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// FireNow has the server deliver, ahead of their time, the schedules in the stream whose
// target matches a pattern. A delayed message is then spent, while a recurring schedule
// makes one extra tick and keeps its timer. FireNow returns how many deliveries there
// were, once they are stored. It reads the whole stream, and so is meant for tests.
func (s Store) FireNow(ctx context.Context, targets string) (int, error) {
	holders, err := s.holdersFor(ctx, targets)
	if err != nil {
		return 0, err
	}
	// The server fires what is due in the order of the writes.
	slices.SortStableFunc(holders, func(a, b *link.Stored) int { return fixedTime(a).Compare(fixedTime(b)) })
	var written []uint64
	for _, holder := range holders {
		ack, err := s.API.Publish(ctx, s.dueNow(holder))
		if isConflict(err) {
			continue // It has fired by itself meanwhile, or was cancelled.
		}
		if err != nil {
			return 0, fmt.Errorf("bring %s forward: %w", holder.Subject, err)
		}
		written = append(written, ack.Sequence)
	}
	for _, sequence := range written {
		err = s.awaitFired(ctx, sequence)
		if err != nil {
			return 0, err
		}
	}
	return len(written), nil
}

func (s Store) holdersFor(ctx context.Context, targets string) ([]*link.Stored, error) {
	var holders []*link.Stored
	wanted := subject.SetOf(targets)
	for sequence := uint64(0); ; {
		stored, err := s.get(ctx, link.Query{Sequence: sequence + 1, Next: ">"})
		if stored == nil {
			return holders, err
		}
		sequence = stored.Sequence
		isHolder := stored.Header.Get(headerWhen) != "" && stored.Header.Get(headerStandsIn) == ""
		if isHolder && wanted.Covers(stored.Header.Get(headerTarget)) {
			holders = append(holders, stored)
		}
	}
}

// fixedTime returns when a holder fires its one time. It is zero for one that repeats.
func fixedTime(holder *link.Stored) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, strings.TrimPrefix(holder.Header.Get(headerWhen), atPrefix))
	return at
}

// dueNow returns the write that makes a holder deliver at once.
func (s Store) dueNow(holder *link.Stored) *nats.Msg {
	if strings.HasPrefix(holder.Header.Get(headerWhen), atPrefix) {
		msg := rewritten(holder)
		msg.Header.Set(headerWhen, atSpec(time.Time{}))
		return msg
	}
	msg := s.standIn(holder, holder.Time)
	// Each call is to make a tick, so this write must not pass for a repeat of the last.
	msg.Header.Set(wire.MsgID, nuid.Next())
	return msg
}

// awaitFired waits until a holder that fires once is gone. The server removes it when
// it stores the delivery.
func (s Store) awaitFired(ctx context.Context, sequence uint64) error {
	for {
		holder, err := s.get(ctx, link.Query{Sequence: sequence})
		if holder == nil {
			return err
		}
		backoff.Sleep(ctx, 10*time.Millisecond)
		if ctx.Err() != nil {
			return fmt.Errorf("the server has not fired %s: %w", holder.Subject, ctx.Err())
		}
	}
}
