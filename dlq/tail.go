package dlq

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

// maxListedDeletions keeps the server's list of deleted sequences below its default
// max_payload. One old open case makes every later purge a hole in the stream.
const maxListedDeletions = 50_000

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
	// cases takes the place of held in the case stream, and says whose state each message is.
	cases map[uint64]caseID
	// runs has, by subject, the other messages of the case stream, which are about runs.
	// Their states say only where and when they were stored.
	runs map[string]*state
}

// follow reads what is new in the stream, and forgets what has left it. While it
// has a payload in hand, it lets the search judge it.
func (x *index) follow(ctx context.Context, t *tail, info *natsjs.StreamInfo, s *search) error {
	if !info.Created.Equal(t.created) || info.State.LastSeq < t.last {
		return errStartOver
	}
	name, before := info.Config.Name, t.last
	err := x.reader.between(ctx, info, t.last+1, info.State.LastSeq, func(m link.Stored) {
		t.last = m.Sequence
		if t.states {
			x.addState(t, info, m)
			return
		}
		r := x.parse(t, name, m, s)
		if r != nil {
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
	switch {
	case uint64(len(t.held)+len(t.cases)) <= info.State.Msgs:
		return nil
	case t.states:
		return x.forgetDeletedStates(ctx, t, info)
	}
	return x.forgetDeleted(ctx, t, info)
}

// addState notes the status that a message of the case stream gives to its case.
func (x *index) addState(t *tail, info *natsjs.StreamInfo, m link.Stored) {
	id, isCase := parseID(strings.TrimPrefix(m.Subject, info.Config.Name+"."))
	t.cases[m.Sequence] = id
	var replaced *state
	if isCase {
		f, s := x.touch(id.key), decodeState(m)
		s.id = id
		replaced = f.state(id)
		f.forget(replaced)
		f.states = append(f.states, s)
	} else if strings.HasPrefix(m.Subject, runPrefix(x.cases)) {
		replaced = t.runs[m.Subject]
		t.runs[m.Subject] = &state{revision: m.Sequence, Covers: m.Time}
	}
	if replaced != nil && info.Config.MaxMsgsPerSubject == 1 { // no need to ask whether it is gone
		delete(t.cases, replaced.revision)
	}
}

func (x *index) forgetDeletedStates(ctx context.Context, t *tail, info *natsjs.StreamInfo) error {
	isGone, err := x.deletions(ctx, info, slices.Sorted(maps.Keys(t.cases)))
	if err != nil {
		return err
	}
	maps.DeleteFunc(t.runs, func(_ string, s *state) bool { return isGone(s.revision) })
	for sequence, id := range t.cases {
		if !isGone(sequence) {
			continue
		}
		delete(t.cases, sequence)
		f := x.families[id.key]
		if f == nil || f.state(id) == nil || f.state(id).revision != sequence {
			continue
		}
		if info.Config.MaxMsgsPerSubject != 1 { // an earlier state may be the last one now
			return errStartOver
		}
		x.touch(id.key).forget(f.state(id))
	}
	return nil
}

// parse returns the report that a message makes, or nil if it makes none yet.
func (x *index) parse(t *tail, name string, m link.Stored, s *search) *report {
	t.held = append(t.held, m.Sequence)
	if !t.letters || m.Subject != name && !letter.Is(m.Header) {
		return x.shared.advisoryReport(name, x.reader.api.Domain, m)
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
	r := x.shared.letterReport(name, entry, heldAt)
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
		r := x.shared.letterReport(name, entry, t.began[entry.Sequences[0]])
		t.partial = append(t.partial, r)
		x.add(r)
	}
}

// deletions returns a test for which of the sorted sequences have left the stream.
func (x *index) deletions(ctx context.Context, info *natsjs.StreamInfo, held []uint64) (isGone func(uint64) bool, err error) {
	state := info.State
	expired, _ := slices.BinarySearch(held, state.FirstSeq)
	if uint64(len(held)-expired) > state.Msgs {
		if state.NumDeleted > maxListedDeletions {
			return nil, errStartOver
		}
		var detailed natsjs.StreamInfo
		err := x.reader.api.Call(ctx, "STREAM.INFO."+info.Config.Name, map[string]bool{"deleted_details": true}, &detailed)
		if err != nil {
			return nil, err
		}
		state = detailed.State
		slices.Sort(state.Deleted)
	}
	return func(sequence uint64) bool {
		_, deleted := slices.BinarySearch(state.Deleted, sequence)
		return deleted || sequence < state.FirstSeq
	}, nil
}

// forgetDeleted removes the reports that have left the stream, in whole or in part.
func (x *index) forgetDeleted(ctx context.Context, t *tail, info *natsjs.StreamInfo) error {
	isGone, err := x.deletions(ctx, info, t.held)
	if err != nil {
		return err
	}
	lacksAPart := func(r *report) bool { return slices.ContainsFunc(r.sequences, isGone) }
	t.held = slices.DeleteFunc(t.held, isGone)
	startOver := slices.ContainsFunc(t.partial, lacksAPart)
	t.reports = slices.DeleteFunc(t.reports, func(r *report) bool {
		if !lacksAPart(r) {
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
