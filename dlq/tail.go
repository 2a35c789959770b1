package dlq

import (
	"context"
	"errors"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

// errStartOver means that the index cannot follow a change, and must be rebuilt.
var errStartOver = errors.New("a stream was replaced")

// tail is how far the index has read one stream.
type tail struct {
	// One stream can hold both letters and advisories, and other messages too.
	letters, advisories, states bool

	created time.Time
	last    uint64
	// held has the sequence of each message that was read and is still there.
	held    []uint64
	reports []*report
	decoder letter.Decoder
	// partial are the letters that still lack parts, and began has when the
	// messages of those were stored.
	partial []*report
	began   map[uint64]time.Time
}

// follow reads what is new in the stream, and forgets what has left it. While it
// has a payload in hand, it lets the search judge it.
func (x *index) follow(ctx context.Context, t *tail, info *natsjs.StreamInfo, s *search) error {
	if !info.Created.Equal(t.created) || info.State.LastSeq < t.last {
		return errStartOver
	}
	name, before := info.Config.Name, t.last
	err := x.reader.Range(ctx, info, t.last+1, info.State.LastSeq, func(m link.Stored) {
		t.last = m.Sequence
		if t.states {
			x.addState(name, m)
		} else if r := x.parse(t, name, m, s); r != nil {
			t.reports = append(t.reports, r)
			x.add(r)
		}
	})
	if t.last != before {
		x.notePartial(t, name)
	}
	if err != nil {
		return err
	}
	t.last = info.State.LastSeq
	if uint64(len(t.held)) <= info.State.Msgs {
		return nil
	}
	return x.forgetDeleted(ctx, t, info)
}

func (x *index) parse(t *tail, name string, m link.Stored, s *search) *report {
	t.held = append(t.held, m.Sequence)
	if !t.letters || m.Subject != name && !letter.Is(m.Header) {
		return advisoryReport(name, x.reader.API.Domain, m, x.intern)
	}
	entry, whole := t.decoder.Add(m)
	if !whole {
		t.began[m.Sequence] = m.Time
		return nil
	}
	heldAt := m.Time
	if len(entry.Sequences) > 1 {
		heldAt = t.began[entry.Sequences[0]]
		for _, sequence := range entry.Sequences {
			delete(t.began, sequence)
		}
	}
	r := letterReport(name, entry, heldAt, x.intern)
	s.judge(r, entry.Data)
	return r
}

// notePartial shows a letter whose writer may have died, until its parts are all there.
func (x *index) notePartial(t *tail, name string) {
	for _, r := range t.partial {
		x.remove(r)
	}
	t.partial = nil
	for _, entry := range t.decoder.Incomplete() {
		r := letterReport(name, entry, t.began[entry.Sequences[0]], x.intern)
		t.partial = append(t.partial, r)
		x.add(r)
	}
}

func (x *index) forgetDeleted(ctx context.Context, t *tail, info *natsjs.StreamInfo) error {
	state := info.State
	if expired, _ := slices.BinarySearch(t.held, state.FirstSeq); uint64(len(t.held)-expired) > state.Msgs {
		var detailed natsjs.StreamInfo
		if err := x.reader.API.Call(ctx, "STREAM.INFO."+info.Config.Name, map[string]bool{"deleted_details": true}, &detailed); err != nil {
			return err
		}
		state = detailed.State
		slices.Sort(state.Deleted)
	}
	isGone := func(sequence uint64) bool {
		_, deleted := slices.BinarySearch(state.Deleted, sequence)
		return deleted || sequence < state.FirstSeq
	}
	isMaimed := func(r *report) bool { return slices.ContainsFunc(r.sequences, isGone) }
	t.held = slices.DeleteFunc(t.held, isGone)
	startOver := slices.ContainsFunc(t.partial, isMaimed)
	t.reports = slices.DeleteFunc(t.reports, func(r *report) bool {
		if !isMaimed(r) {
			return false
		}
		x.remove(r)
		// The parts that are left must show, or they could never be purged.
		startOver = startOver || slices.ContainsFunc(r.sequences, func(sequence uint64) bool { return !isGone(sequence) })
		return true
	})
	if startOver {
		return errStartOver
	}
	return nil
}
