package relay

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox/internal/table"
)

const (
	// A survey reads every row. So that a long backlog does not keep the database busy,
	// the pause after one is surveyShare times as long as it took, within these bounds.
	surveyInterval    = time.Second
	maxSurveyInterval = 5 * time.Second
	surveyShare       = 20

	// staleAfter is when a survey or a lane's fault no longer describes the present.
	staleAfter = 3 * maxSurveyInterval
	// patience is how long a row may wait before that is a warning by itself.
	patience = time.Minute
	// reminderInterval is how often a fault that lasts is logged.
	reminderInterval = time.Minute
)

// keepSurveying counts the rows and wakes the lanes that have any, until ctx ends.
func keepSurveying(ctx context.Context, t *table.Table, s *status, wake func(table.Lane)) {
	s.begin()
	for {
		began := time.Now()
		tallies, err := t.Survey(ctx)
		if ctx.Err() != nil {
			return
		}
		s.noteSurvey(tallies, err)
		for _, tally := range tallies {
			if !tally.Parked {
				wake(tally.Lane)
			}
		}
		backoff.Sleep(ctx, min(max(surveyShare*time.Since(began), surveyInterval), maxSurveyInterval))
	}
}

// status is what a relay knows of its table and its lanes.
type status struct {
	log *slog.Logger

	mu              sync.Mutex
	backlog, parked int64
	// oldestAt is when the oldest row of the backlog was written, on this process's clock.
	oldestAt time.Time
	// surveyedAt is when the latest survey ended, and surveyErr why it failed.
	surveyedAt time.Time
	surveyErr  error
	faults     map[table.Lane]fault
}

// fault is why a lane's rows do not move.
type fault struct {
	err              error
	seenAt, loggedAt time.Time
}

func newStatus(log *slog.Logger) *status { return &status{log: log, faults: map[table.Lane]fault{}} }

func (s *status) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.surveyedAt = time.Now()
}

func (s *status) noteSurvey(tallies []table.Tally, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.surveyErr == nil {
		s.log.Warn("cannot read the outbox's table; retrying", "error", err)
	}
	s.surveyedAt = time.Now()
	s.surveyErr = err
	if err != nil {
		return // The last figures stand, and their oldest row goes on ageing.
	}
	s.backlog, s.parked = 0, 0
	var oldest time.Duration
	waiting := map[table.Lane]bool{}
	for _, tally := range tallies {
		if tally.Parked {
			s.parked += tally.Rows
			continue
		}
		s.backlog += tally.Rows
		oldest = max(oldest, tally.Oldest)
		waiting[tally.Lane] = true
	}
	s.oldestAt = s.surveyedAt.Add(-oldest)
	// Another relay may have sent what this one could not.
	maps.DeleteFunc(s.faults, func(lane table.Lane, f fault) bool { return !waiting[lane] || time.Since(f.seenAt) > staleAfter })
}

func (s *status) noteFault(lane table.Lane, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.faults[lane]
	f.err = err
	f.seenAt = time.Now()
	if time.Since(f.loggedAt) > reminderInterval {
		f.loggedAt = f.seenAt
		s.log.Warn("messages wait in the outbox; retrying", "stream", lane.Stream, "error", err)
	}
	s.faults[lane] = f
}

func (s *status) noteProgress(lane table.Lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.faults, lane)
}

func (s *status) health() jetstream.TaskHealth {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := jetstream.TaskHealth{Backlog: s.backlog, Parked: s.parked}
	if s.backlog > 0 {
		h.Oldest = time.Since(s.oldestAt)
	}
	heldUp := s.heldUp()
	switch {
	case s.surveyErr != nil:
		h.Warning = fmt.Sprintf("the outbox's table cannot be read: %v", s.surveyErr)
	case !s.surveyedAt.IsZero() && time.Since(s.surveyedAt) > staleAfter:
		h.Warning = "the outbox's table cannot be read: the database does not answer, or the pool has no free connection"
	case heldUp != "":
		h.Warning = heldUp
	case h.Oldest > patience:
		h.Warning = fmt.Sprintf("a message has waited in the outbox for %v", h.Oldest.Round(time.Second))
	case h.Parked > 0:
		h.Warning = fmt.Sprintf("the outbox has parked %d of its messages, which cannot be published; retry or discard them", h.Parked)
	}
	return h
}

// heldUp describes the fault of one lane, the same one at each call, or is empty.
func (s *status) heldUp() (text string) {
	for lane, f := range s.faults {
		text = max(text, fmt.Sprintf("the messages for %s wait in the outbox: %v", lane.Stream, f.err))
	}
	return text
}
