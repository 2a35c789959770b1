package trim

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/jetbind/jetbind/internal/link"
)

// This file finds the stored messages that must stay. A server that fails to read its
// disk answers that there is no such message, so that answer is checked against the
// counts that the server keeps in memory.

var errUnreadable = errors.New("the server counts a message that it does not find; look for disk errors in its log")

// firstNeeded returns the sequence of the first message that a claim covers, or
// [math.MaxUint64] if there is none.
func (t *trimmer) firstNeeded(ctx context.Context, c claim) (uint64, error) {
	first := uint64(math.MaxUint64)
	for _, filter := range c.filters {
		next, err := t.api.Get(ctx, t.Stream, link.Query{Sequence: c.after + 1, Next: filter})
		if err != nil {
			return 0, err
		}
		if next != nil {
			first = min(first, next.Sequence)
			continue
		}
		if !c.behind {
			continue
		}
		last, err := t.lastOn(ctx, filter)
		if err != nil {
			return 0, err
		}
		// One that was stored after the stream was read may have come after the search too.
		if c.after < last && last <= t.stream.State.LastSeq {
			return 0, errUnreadable
		}
	}
	return first, nil
}

// newest returns the sequence of the message that [Options.Newest] keeps, or 0.
func (t *trimmer) newest(ctx context.Context) (uint64, error) {
	var newest uint64
	for _, filter := range t.Newest {
		last, err := t.lastOn(ctx, filter)
		if err != nil {
			return 0, fmt.Errorf("the last on %s: %w", filter, err)
		}
		newest = max(newest, last)
	}
	return newest, nil
}

// lastOn returns the sequence of the last message that filter matches, or 0.
func (t *trimmer) lastOn(ctx context.Context, filter string) (uint64, error) {
	last, err := t.api.Get(ctx, t.Stream, link.Query{Last: filter})
	if err != nil {
		return 0, err
	}
	if last != nil {
		return last.Sequence, nil
	}
	var subjects struct {
		Total int `json:"total"`
	}
	// An offset past the last subject gives their number without their names.
	err = t.api.Call(ctx, "STREAM.INFO."+t.Stream, map[string]any{"subjects_filter": filter, "offset": math.MaxInt32}, &subjects)
	if err == nil && subjects.Total > 0 {
		return 0, errUnreadable
	}
	return 0, err
}
