package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

// formatVersion is that of states and audit records. docs/formats.md describes them.
const formatVersion = 1

// errConflict means that another desk wrote a state first.
var errConflict = errors.New("another operator changed the case")

// state is what the case stream holds of a case that was acted on.
type state struct {
	Version int    `json:"version"`
	Status  Status `json:"status,omitempty"`
	Cause   string `json:"cause,omitempty"`
	// Covers is the time of the report that was acted on.
	Covers time.Time `json:"covers"`
	// SpentIDs counts the message IDs that a retry must not use again, since the
	// stream may remember them: one for each refusal, and one for each reopening.
	SpentIDs int  `json:"refusals,omitempty"`
	Purged   bool `json:"purged,omitempty"`
	// Claimed says that the writer is acting on the case, or died doing so.
	Claimed bool `json:"claimed,omitempty"`
	// Token tells a writer its own state, if it did not get the confirmation.
	Token string `json:"token"`

	// id is the one that it is stored under, and revision its sequence there.
	id       caseID
	revision uint64
	storedAt instant
	// first says that it replaced no other state.
	first bool
	// obsolete says that nothing is left of the case, so that it needs no state.
	obsolete bool
}

// decodeState takes what cannot be read for no state at all: the case is then
// open, which is the safe side.
func decodeState(m link.Stored) *state {
	s := &state{}
	err := json.Unmarshal(m.Data, s)
	if err != nil {
		s = &state{}
	}
	s.revision, s.storedAt = m.Sequence, instantOf(m.Time)
	return s
}

// about returns the state if it is about the failure that main reports, and a blank
// one if it is about an earlier failure that had the same ID.
func (s *state) about(id caseID, main *report) *state {
	switch {
	case s.Version > formatVersion || !s.Covers.Before(main.heldAt.time()):
		return s
	case id.stamp == 0:
		return s.blank()
	// A letter that is stored after the action tells of a new failure, as in a replay, so
	// the case opens again. That does not hold for a state without a stamp: the operator
	// then acted on the advisory of this very letter.
	case main.mayRecur() && s.id.stamp != 0 && s.storedAt < main.heldAt:
		anew := s.blank()
		anew.SpentIDs = s.SpentIDs + 1
		return anew
	}
	return s
}

// blank returns a state that says nothing, and replaces s when it is written.
func (s *state) blank() *state { return &state{Token: s.Token, revision: s.revision} }

// isFor reports whether r is the report that was acted on.
func (s *state) isFor(r *report) bool { return s.Covers.Equal(r.heldAt.time()) }

func (d *Desk) stateSubject(id caseID) string { return d.cases + "." + id.String() }

func (d *Desk) readState(ctx context.Context, r *row) (state, error) {
	m, err := d.api.Get(ctx, d.cases, link.Query{Last: d.stateSubject(r.id)})
	if err != nil || m == nil {
		return *r.inherited(), err
	}
	s := decodeState(*m)
	s.id = r.id
	return *s.about(r.id, r.main), nil
}

// writeState replaces s.revision. With errConflict it returns the other state.
//
// A full stream may refuse even a state that replaces another, and could then fill
// up with cases that can never be closed. So if the case is unresolved, its old
// state is deleted to make room.
func (work *job) writeState(ctx context.Context, r *row, s state) (state, error) {
	written, err := work.publishState(ctx, r, s)
	if errors.Is(err, link.ErrFull) && s.revision != 0 {
		old, readErr := work.readState(ctx, r)
		mayGiveWay := readErr == nil && old.revision == s.revision && !old.Status.isClosed()
		if mayGiveWay {
			eraseErr := work.eraseStates(ctx, &old)
			if eraseErr == nil {
				s.revision = 0
				written, err = work.publishState(ctx, r, s)
			}
		}
	}
	if errors.Is(err, link.ErrFull) {
		err = fmt.Errorf("write to the case stream %s: %w; %s", work.cases, err, casesFix)
	}
	return written, err
}

// publishState stores s unless another state has replaced s.revision.
func (d *Desk) publishState(ctx context.Context, r *row, s state) (state, error) {
	s.Version, s.Covers = formatVersion, r.main.heldAt.time()
	data, err := json.Marshal(s)
	if err != nil {
		return s, err
	}
	ack, err := d.api.Publish(ctx, &nats.Msg{Subject: d.stateSubject(r.id), Data: data, Header: nats.Header{
		natsjs.ExpectedLastSubjSeqHeader: {strconv.FormatUint(s.revision, 10)},
	}})
	if link.Code(err) != link.CodeWrongLastSequence {
		s.first, s.revision = s.revision == 0, ack.Sequence
		return s, err
	}
	found, err := d.readState(ctx, r)
	if err == nil && (found.Token != s.Token || found.Claimed != s.Claimed) {
		err = errConflict
	}
	found.first = s.revision == 0
	return found, err
}

// isAsSelected reports whether a case whose state is now s stands as it did in its row.
func (r *row) isAsSelected(s state) bool {
	return r.statusGiven(s) == r.status() && s.Purged == r.state.Purged && s.SpentIDs == r.state.SpentIDs
}

// claim makes the case the caller's to act on, or reports false if it has changed
// since it was selected. It waits for another's claim, and takes it over after the lease.
func (work *job) claim(ctx context.Context, r *row) (s state, ok bool, err error) {
	token := nuid.Next()
	delay := backoff.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}
	s = *r.state
	for seen, since := s.revision, time.Now(); err == nil || errors.Is(err, errConflict); {
		if s.revision != seen {
			seen, since = s.revision, time.Now()
		}
		switch {
		case s.Version > formatVersion:
			return s, false, fmt.Errorf("its state has format version %d; a newer jetbind acts on it", s.Version)
		case !r.isAsSelected(s):
			return s, false, nil
		case s.Claimed && time.Since(since) < work.lease:
			delay.Wait(ctx)
			s, err = work.readState(ctx, r)
		default:
			s.Claimed, s.Token = true, token
			s, err = work.writeState(ctx, r, s)
			if err == nil {
				return s, true, nil
			}
		}
	}
	return s, false, err
}
