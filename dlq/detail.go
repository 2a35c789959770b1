package dlq

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/link"
)

// maxShown bounds the reports and the records of one case that are read. An ordered
// message is reported again at every replay.
const maxShown = 100

// storage says what happened at the message's time. The letter of a retry that failed
// has the time of that retry.
func storage(r *row, m *link.Stored) string {
	if !originalOf(r, m).StoredAt.Equal(m.Time) {
		return "stored in its service's retry queue"
	}
	return "stored in " + r.main.stream
}

func requireID(text string) (caseID, error) {
	id, ok := parseID(text)
	if !ok {
		return id, fmt.Errorf("%w: %.80q is not the ID of one", ErrNotFound, text)
	}
	return id, nil
}

// Get returns one case with its message and its timeline, or [ErrNotFound]. While a
// stream does not answer, a case that is not found gives another error, since it
// may be in that stream.
func (d *Desk) Get(ctx context.Context, id string) (Detail, error) {
	_, err := requireID(id)
	if err != nil {
		return Detail{}, err
	}
	selected, err := d.selectCases(ctx, Filter{IDs: []string{id}})
	switch {
	case err != nil:
		return Detail{}, err
	case len(selected.rows) == 0 && len(selected.silent) > 0:
		return Detail{}, fmt.Errorf("look for case %s: %w", id, &link.IncompleteError{Missing: selected.silent})
	case len(selected.rows) == 0:
		return Detail{}, fmt.Errorf("%w: %s may have been purged", ErrNotFound, id)
	}
	r := selected.rows[0]
	detail := Detail{Case: r.toCase()}
	d.addMessage(ctx, &detail, selected, r)
	err = d.addReports(ctx, &detail, selected, r)
	if err != nil {
		return Detail{}, err
	}
	if selected.streams[d.audit] != nil {
		actions, err := d.history(ctx, r)
		if err != nil {
			return Detail{}, err
		}
		detail.Timeline = append(detail.Timeline, actions...)
	}
	slices.SortStableFunc(detail.Timeline, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	detail.Sight = selected.sight
	err = d.withIndex(ctx, func(x *index) error {
		x.addRetries(&detail, r)
		return nil
	})
	return detail, err
}

func (d *Desk) addMessage(ctx context.Context, detail *Detail, selected selection, r *row) {
	m, err := d.message(ctx, selected, r)
	switch {
	case err != nil:
		detail.Unread = err.Error()
	case m != nil:
		detail.Header, detail.Data = m.Header, m.Data
		detail.Decoded = decodeMessagePack(m.Data)
		if !m.Time.IsZero() && detail.Type != TypeMalformed {
			detail.Timeline = append(detail.Timeline, Moment{Time: m.Time, What: storage(r, m)})
		}
	case r.main.advisory && !detail.Status.isClosed():
		detail.Status, detail.Cause = StatusUnavailable, ""
	}
}

func (d *Desk) addReports(ctx context.Context, detail *Detail, selected selection, r *row) error {
	for _, report := range r.reports[:min(len(r.reports), maxShown)] {
		what := "dead letter stored in " + report.holder
		switch {
		case report.failure == TypeExpired:
			what = "the loss was recorded in " + report.holder
		case report.advisory:
			what = "the server reported: " + cmp.Or(report.reason, string(report.failure))
		}
		detail.Timeline = append(detail.Timeline, Moment{Time: report.heldAt.time(), What: what})
		if !report.advisory || selected.streams[report.holder] == nil {
			continue
		}
		m, err := d.api.Get(ctx, report.holder, link.Query{Sequence: report.sequences[0]})
		if err != nil {
			return fmt.Errorf("read the advisory: %w", err)
		}
		if m != nil {
			detail.Advisories = append(detail.Advisories, string(m.Data))
		}
	}
	return nil
}

// addRetries links a case to the one before it, and to those that followed.
func (x *index) addRetries(detail *Detail, r *row) {
	earlier := x.retried(r)
	if earlier != nil {
		detail.RetryOf = earlier.id.String()
	}
	for _, later := range x.rows {
		if later.envelope.retryOf.key != r.id.key {
			continue
		}
		cause := x.retried(later)
		if cause != nil && cause.id == r.id {
			detail.FailedAgain = append(detail.FailedAgain, later.toCase())
		}
	}
}

// retried returns the case whose retry led to r, or nil.
func (x *index) retried(r *row) *row {
	id := r.envelope.retryOf
	// A retry's ID always has a stamp, which a case without a letter lacks.
	return cmp.Or(x.find(id), x.findExactly(caseID{key: id.key, tag: id.tag}))
}

// findExactly returns the case that has the ID now, or nil.
func (x *index) findExactly(id caseID) *row {
	r := x.find(id)
	if r == nil || r.id != id {
		return nil
	}
	return r
}
