// Package trim removes from a log what all its consumers have handled.
//
// A pass finds the messages that are due (due.go), leaves out those that a consumer
// may still need (claims.go, needed.go), and removes the rest (remove.go).
//
// Any number of processes may trim one stream at once. Each removes only a prefix
// that it has proved to be handled, so the order of their removals does not matter.
// Where the proof fails, it removes nothing.
package trim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// Options say what to trim. The stream's own metadata says whether it is to be
// trimmed, and how long a handled message stays.
type Options struct {
	Stream string
	// Consumer names a durable consumer, if any, without which nothing is trimmed.
	Consumer string
	// Readers says that ephemeral consumers without acks, as ordered handlers use,
	// need their messages too. Otherwise such consumers hold nothing back.
	Readers bool
	// Newest holds filters. The newest message that any of them matches is kept.
	Newest []string
	// Warn is called after each pass with the reason why the log cannot be trimmed,
	// or with "" if there is nothing to warn of.
	Warn func(text string)
}

// server is the part of [link.API] that a pass uses.
type server interface {
	Get(ctx context.Context, stream string, q link.Query) (*link.Stored, error)
	Stream(ctx context.Context, name string) (*natsjs.StreamInfo, error)
	Consumers(ctx context.Context, stream string) ([]*natsjs.ConsumerInfo, error)
	Call(ctx context.Context, endpoint string, request, response any) error
}

// trimmer makes passes over one stream, one at a time.
type trimmer struct {
	Options
	api server

	// stream is as it was last read. The fields below it hold for its sequences.
	stream *natsjs.StreamInfo
	claims claims
	// swept is the sequence before which only the holders of schedules are left.
	swept uint64
	// heldUntil is when to try again for old messages that a consumer claimed.
	heldUntil time.Time
	// obstacle is what the last try to remove something ran into, or nil.
	obstacle error
}

// outcome is what a pass leaves to do.
type outcome int

const (
	// nothingDue means that the log has room, and that no old message can go yet.
	nothingDue outcome = iota
	// trimmed means that messages were removed, and that more may be due.
	trimmed
	// heldBack means that the log is crowded, and that not enough could be removed.
	heldBack
)

// pass reads the stream, and removes what is due and handled.
func (t *trimmer) pass(ctx context.Context) (outcome, error) {
	stream, err := t.api.Stream(ctx, t.Stream)
	if err != nil {
		return nothingDue, fmt.Errorf("read the stream: %w", err)
	}
	if t.stream != nil && isRenumbered(t.stream, stream) {
		t.claims, t.swept = nil, 0
	}
	t.stream = stream
	keep, marked, err := keepOf(stream.Config)
	if !marked {
		t.obstacle = nil
		return nothingDue, err
	}

	first := max(stream.State.FirstSeq, t.swept)
	wanted, err := t.wantedStart(ctx, first, keep)
	if err != nil {
		return nothingDue, fmt.Errorf("read its messages: %w", err)
	}
	// Readers are looked at even when nothing is due, because it takes a series of
	// sightings to show what they have handled.
	if wanted > first || t.Readers {
		err = t.readClaims(ctx)
		if err != nil {
			return nothingDue, err
		}
	}
	if wanted > first {
		return t.trimTowards(ctx, first, wanted, keep)
	}
	if stream.TimeStamp.After(t.heldUntil) {
		t.obstacle = nil
	}
	return nothingDue, nil
}

// trimTowards removes the messages from first on, as far towards wanted as the
// claims allow.
func (t *trimmer) trimTowards(ctx context.Context, first, wanted uint64, keep time.Duration) (outcome, error) {
	start, err := t.allowedStart(ctx, wanted)
	if err != nil {
		return nothingDue, fmt.Errorf("read its messages: %w", err)
	}
	finished := true
	if start > first {
		finished, err = t.remove(ctx, first, start)
	}
	switch {
	case err != nil:
		return nothingDue, err
	case start == wanted || !finished:
		return trimmed, nil
	case isCrowded(t.stream):
		return heldBack, nil
	}
	t.heldUntil = t.stream.TimeStamp.Add(slack(keep))
	return nothingDue, nil
}

func (t *trimmer) readClaims(ctx context.Context) error {
	consumers, err := t.api.Consumers(ctx, t.Stream)
	if err != nil {
		return fmt.Errorf("list its consumers: %w", err)
	}
	current, err := decide(t.claims, reading{t.stream, consumers}, t.Options)
	if err != nil {
		return err
	}
	t.claims = current
	return nil
}

// allowedStart lowers wanted to the first message that somebody needs.
//
// It asks the stream for each consumer's next message. A consumer's own count of
// pending messages would be cheaper, but it lags behind the stream, so that a
// count of 0 proves nothing.
func (t *trimmer) allowedStart(ctx context.Context, wanted uint64) (uint64, error) {
	t.obstacle = nil
	start := wanted
	furthestBehind := func(a, b identity) int {
		return cmp.Or(cmp.Compare(t.claims[a].after, t.claims[b].after), cmp.Compare(a.name, b.name), cmp.Compare(a.created, b.created))
	}
	for _, id := range slices.SortedFunc(maps.Keys(t.claims), furthestBehind) {
		c := t.claims[id]
		if c.after+1 >= start {
			break
		}
		needed, err := t.firstNeeded(ctx, c)
		if err != nil {
			return 0, fmt.Errorf("consumer %s: %w", id.name, err)
		}
		if needed >= start {
			continue
		}
		start = needed
		if c.exhausted > 0 {
			t.obstacle = fmt.Errorf("consumer %s has messages that used up its max_deliver and were never settled; "+
				"find them with `jetbind dlq`, and remove each with `nats stream rmm`", id.name)
		}
	}

	newest, err := t.newest(ctx)
	if newest > 0 && newest < start {
		start = newest
		if isCrowded(t.stream) {
			t.obstacle = errors.New("an ordered handler starts at `last` and needs the log's oldest message, " +
				"since no later one has a handler; stop publishing the subjects that have none")
		}
	}
	return start, err
}
