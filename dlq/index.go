package dlq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
)

// A desk's picture of an account is made of these parts:
//
//   - A report is one dead letter or one advisory.
//   - A state is the status that an operator gave a case, as the case stream holds it.
//   - A family has the reports and states that may be about one failure, and sorts
//     them into cases.
//   - A row is one such case, as it stood at one moment.
//   - A tail remembers how far one stream has been read.

const (
	// electionPatience is how long the case stream is waited for. It has no leader
	// for a moment after it has been given more replicas.
	electionPatience = 6 * time.Second
)

// index is the desk's picture of the account: every case, without its payload.
// It is a cache that each call brings up to date, and one goroutine uses it at a time.
type index struct {
	reader       *reader
	cases, audit string

	streams map[string]*natsjs.StreamInfo
	// silent names the streams that do not answer.
	silent []string
	// unreadable says that some other stream could not be read.
	unreadable bool
	tails      map[string]*tail
	// notDLQ has, by stream, the last sequence at which it was found to hold no dead letters.
	notDLQ   map[string]uint64
	families map[failureKey]*family
	// dirty are the families whose rows are out of date.
	dirty map[failureKey]bool
	// unlooked are the advisories whose message has not been looked for yet, and
	// sourced, by stream and in order, those whose message was found.
	unlooked []*report
	sourced  map[string][]*report
	shared   sharing

	// rows are newest first. The slice is replaced, never changed.
	rows     []*row
	warnings []string
	// views and searches hold recent answers; views only while rows stay the same.
	views    map[string]*view
	searches map[string]*search
}

func newIndex(reader *reader, cases, audit string) *index {
	return &index{
		reader: reader, cases: cases, audit: audit, tails: map[string]*tail{}, notDLQ: map[string]uint64{},
		families: map[failureKey]*family{}, dirty: map[failureKey]bool{}, sourced: map[string][]*report{},
		views: map[string]*view{}, searches: map[string]*search{},
	}
}

// catchUp refreshes the index, or rebuilds it if it must, and returns the search
// for the filter.
func (x *index) catchUp(ctx context.Context, f Filter) (*search, error) {
	for {
		s, err := x.searchFor(f)
		if err == nil {
			err = x.refresh(ctx, s)
		}
		if !errors.Is(err, errStartOver) {
			return s, err
		}
		*x = *newIndex(x.reader, x.cases, x.audit)
	}
}

// refresh catches up with the server. A stream that cannot be read is a warning,
// but for the case stream, without which closed cases would look open.
func (x *index) refresh(ctx context.Context, s *search) error {
	err := x.awaitCaseStream(ctx)
	if err != nil {
		return err
	}
	for name := range x.tails {
		if x.streams[name] == nil && !slices.Contains(x.silent, name) {
			return errStartOver
		}
	}
	var captures []*natsjs.StreamInfo
	var captured []string
	for _, name := range slices.Sorted(maps.Keys(x.streams)) {
		t, err := x.tailOf(ctx, x.streams[name])
		if t != nil {
			err = x.follow(ctx, t, x.streams[name], s)
		}
		if t != nil && t.advisories {
			captures = append(captures, x.streams[name])
			captured = append(captured, x.streams[name].Config.Subjects...)
		}
		err = x.tolerate(name, err)
		if err != nil {
			return err
		}
	}
	missing := subject.SetOf(captured...).Uncovered(advisorySubjects)
	if len(missing) > 0 {
		x.warnings = append(x.warnings, "other clients' failures are not being seen: no stream captures all of "+
			strings.Join(missing, " and ")+`; "jetbind dlq capture" makes one`)
	}
	x.warnings = append(x.warnings, x.roomWarnings(captures)...)
	err = x.lookUpSources(ctx, s)
	x.settle()
	return err
}

// awaitCaseStream lists the streams until the case stream is not among the silent.
func (x *index) awaitCaseStream(ctx context.Context) error {
	deadline := time.Now().Add(electionPatience)
	for {
		err := x.listStreams(ctx)
		if err != nil || !slices.Contains(x.silent, x.cases) {
			return err
		}
		if time.Now().After(deadline) || !backoff.Sleep(ctx, electionPatience/20) {
			return fmt.Errorf("read the statuses of the cases: %w", &link.IncompleteError{Missing: []string{x.cases}})
		}
	}
}

// listStreams asks for the names too, since a cluster leaves the silent out of its list.
func (x *index) listStreams(ctx context.Context) error {
	names, err := x.reader.api.StreamsFor(ctx, "")
	if err != nil {
		return fmt.Errorf("list the streams: %w", err)
	}
	infos, err := x.reader.api.Streams(ctx)
	if err != nil && !errors.Is(err, link.ErrIncomplete) {
		return fmt.Errorf("list the streams: %w", err)
	}
	x.streams, x.silent, x.unreadable, x.warnings = map[string]*natsjs.StreamInfo{}, nil, false, nil
	for _, info := range infos {
		x.streams[info.Config.Name] = info
	}
	for _, name := range names {
		if x.streams[name] == nil {
			x.noteSilent(name)
		}
	}
	return nil
}

func (x *index) noteSilent(stream string) {
	x.silent = append(x.silent, stream)
	x.warnings = append(x.warnings, "stream "+stream+" does not answer, so its cases may be missing or out of date")
}

// tolerate makes a warning of an error that concerns only one stream.
func (x *index) tolerate(stream string, err error) error {
	switch {
	case err == nil, errors.Is(err, errStartOver):
		return err
	case stream != x.cases && link.IsTransient(err) && !errors.Is(err, link.ErrDisconnected):
		x.noteSilent(stream) // it has lost its leader since it was listed
		return nil
	case stream != x.cases && (errors.Is(err, link.ErrDenied) || link.Code(err) != 0):
		x.warnings = append(x.warnings, fmt.Sprintf("stream %s cannot be read: %v", stream, err))
		x.unreadable = true
		return nil
	}
	return fmt.Errorf("read stream %s: %w", stream, err)
}

// tailOf returns how far a stream has been read, or nil if it holds nothing of cases.
func (x *index) tailOf(ctx context.Context, info *natsjs.StreamInfo) (*tail, error) {
	name := info.Config.Name
	t := x.tails[name]
	if t != nil {
		return t, nil
	}
	t = &tail{created: info.Created, began: map[uint64]time.Time{}, cases: map[uint64]caseID{}, runs: map[string]*state{}}
	switch {
	case isCapture(info.Config):
		t.advisories = true
		t.letters = subject.SetOf(info.Config.Subjects...).Covers(name)
	case name == x.cases:
		t.states = true
	default:
		isDLQ, err := x.isDLQ(ctx, info)
		if !isDLQ {
			return nil, err
		}
		t.letters = true
	}
	x.tails[name] = t
	return t, nil
}

// isDLQ reports whether the stream holds dead letters. Such a stream takes its own
// name as a subject, and has either the default name or a letter at one end.
func (x *index) isDLQ(ctx context.Context, info *natsjs.StreamInfo) (bool, error) {
	name, state := info.Config.Name, info.State
	switch {
	case !subject.SetOf(info.Config.Subjects...).Covers(name):
		return false, nil
	case strings.HasSuffix(name, "_dlq-stream"):
		return true, nil
	case state.Msgs == 0 || x.notDLQ[name] == state.LastSeq:
		return false, nil
	}
	for _, q := range []link.Query{{Last: name}, {Sequence: state.FirstSeq, Next: name}} {
		m, err := x.reader.api.Get(ctx, name, q)
		if err != nil || m != nil && letter.Is(m.Header) {
			return err == nil, err
		}
	}
	x.notDLQ[name] = state.LastSeq
	return false, nil
}

// touch returns a family, and marks it for the next [index.settle].
func (x *index) touch(key failureKey) *family {
	f := x.families[key]
	if f == nil {
		f = &family{}
		x.families[key] = f
	}
	x.dirty[key] = true
	return f
}

func (x *index) add(r *report) {
	f := x.touch(r.id.key)
	f.reports = append(f.reports, r)
	if r.opensCase() && r.envelope == nil && !r.lost {
		x.unlooked = append(x.unlooked, r)
	}
}

func (x *index) remove(r *report) {
	f := x.touch(r.id.key)
	f.reports = slices.DeleteFunc(slices.Clone(f.reports), func(other *report) bool { return other == r })
	r.lost = true // so that its message is not looked for
	for _, s := range x.searches {
		delete(s.verdicts, r)
	}
}

// settle makes new rows of the families that have changed.
func (x *index) settle() {
	if len(x.dirty) == 0 {
		return
	}
	var fresh []*row
	for key := range x.dirty {
		f := x.families[key]
		for _, r := range f.rows {
			r.stale = true
		}
		f.regroup()
		if len(f.reports)+len(f.states) == 0 {
			delete(x.families, key)
		}
		fresh = append(fresh, f.rows...)
	}
	slices.SortFunc(fresh, newestFirst)
	merged := make([]*row, 0, len(x.rows)+len(fresh))
	for _, old := range x.rows {
		for len(fresh) > 0 && newestFirst(fresh[0], old) < 0 {
			merged, fresh = append(merged, fresh[0]), fresh[1:]
		}
		if !old.stale {
			merged = append(merged, old)
		}
	}
	merged = append(merged, fresh...)
	x.rows, x.dirty = merged, map[failureKey]bool{}
	clear(x.views)
}

// findText returns nil unless the text is the ID of a case.
func (x *index) findText(text string) *row {
	id, ok := parseID(text)
	if !ok {
		return nil
	}
	return x.find(id)
}

// find returns nil if no case has the ID.
func (x *index) find(id caseID) *row {
	f := x.families[id.key]
	if f != nil {
		return f.find(id)
	}
	return nil
}
