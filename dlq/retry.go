package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// Retry sends the messages of the selected open and failed cases again, each to the
// consumer that failed: on its replay subject, on its own if nobody else would get it
// there, or else through its service's retry queue. It refuses a case that no consumer
// would take. A discarded case is retried only if the filter names its ID or its status.
// [Desk.Resolve] says what all the actions have in common.
//
// However many desks retry a case, and however they are killed, its stream stores
// one copy within its duplicate window. The copy keeps its first message ID, which
// a handler sees as before, and counts its retries in x-redrive-count.
func (d *Desk) Retry(ctx context.Context, f Filter, a Action) (Tally, error) {
	return d.act(ctx, VerbRetry, f, a)
}

func retrying(f Filter) rules {
	discardedToo := len(f.IDs) > 0 || slices.Contains(f.Statuses, StatusDiscarded)
	return rules{
		callsFor: func(r *row) bool {
			return !r.status().isClosed() || discardedToo && r.status() == StatusDiscarded && !r.state.Purged
		},
		objection: func(work *job, r *row) *refusal {
			_, why := work.destination(r)
			return why
		},
		prepare: prepareRetry,
	}
}

var noCopy = &refusal{why: "no copy of the message is left"}

func prepareRetry(ctx context.Context, work *job, r *row) (step, error) {
	m, err := work.message(ctx, work.selection, r)
	switch {
	case errors.Is(err, link.ErrDenied):
		return nil, &refusal{why: err.Error()}
	case err != nil:
		return nil, err
	case m == nil:
		return nil, noCopy
	}
	to, _ := work.destination(r) // the job has weighed any objection
	return func(ctx context.Context, s *state) (string, error) { return work.republish(ctx, r, m, to, s) }, nil
}

// lacksMessage refuses a case that has no message to publish, or none within reach.
func (work *job) lacksMessage(r *row) *refusal {
	holder, _ := r.main.place()
	switch {
	case r.main.failure == TypeMalformed:
		return &refusal{why: "it is malformed"}
	case r.main.failure == TypeExpired:
		return &refusal{why: "its messages expired, so there is nothing to publish; have their sender repeat them, and resolve the case"}
	case r.lost:
		return noCopy
	case r.envelope == &noEnvelope || work.streams[holder] == nil || work.silence(holder) != nil:
		return &refusal{why: "its message is in stream " + holder + ", which does not answer or may not be read"}
	}
	return nil
}

// republish publishes the message on the subject to, and notes in s how that went.
func (d *Desk) republish(ctx context.Context, r *row, m *link.Stored, to string, s *state) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, link.PublishTimeout)
	defer cancel()
	header := retryHeader(r, m, s.SpentIDs)
	_, _, isQueued := wire.ParseRetrySubject(to)
	if isQueued {
		header.Set(wire.RetryOf, originalOf(r, m).String())
	}
	ack, err := d.api.Publish(ctx, &nats.Msg{Subject: to, Data: m.Data, Header: header})
	if err != nil {
		s.Status, s.Cause = StatusFailed, wire.Line(err.Error(), maxDetailBytes)
		// After a timeout the copy may be stored, so only a refusal changes the ID.
		if link.Code(err) != 0 && !link.IsTransient(err) {
			s.SpentIDs++
		}
		return "", err
	}
	s.Status, s.Cause = StatusRetried, ""
	detail := fmt.Sprintf("published on %s, stored in %s at %d", to, ack.Stream, ack.Sequence)
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		if sendableName(name) != name && !wire.IsServerHeader(name) {
			detail += fmt.Sprintf("; the header %q went as %s", name, sendableName(name))
		}
	}
	return wire.Line(detail, maxDetailBytes), nil
}

// originalOf returns the message that a handler is to see. The letter of a retry that
// failed has the time of that retry, so the first time is taken from its header.
func originalOf(r *row, m *link.Stored) wire.Original {
	earlier, wasQueued := wire.ParseOriginal(m.Header.Get(wire.RetryOf))
	if wasQueued && earlier.Sequence == r.main.sequence && earlier.Subject == m.Subject {
		return earlier
	}
	return wire.Original{Subject: m.Subject, Sequence: r.main.sequence, StoredAt: cmp.Or(m.Time, r.main.failedAt.time())}
}

// sendableName percent-encodes the bytes of a header's name that nats.go refuses to
// send, as other clients do not. An empty name becomes a lone percent sign.
func sendableName(name string) string {
	if wire.ValidHeaderName(name) {
		return name
	}
	var encoded strings.Builder
	for i := range len(name) {
		if wire.ValidHeaderName(name[i : i+1]) {
			encoded.WriteByte(name[i])
		} else {
			fmt.Fprintf(&encoded, "%%%02X", name[i])
		}
	}
	return cmp.Or(encoded.String(), "%")
}

// retriedCase returns the ID that [retryHeader] has put into a message's own, or
// the zero ID for a message that is no retry.
func retriedCase(h nats.Header) caseID {
	rest, isRetry := strings.CutPrefix(h.Get(wire.MsgID), wire.RetryIDPrefix)
	if !isRetry {
		return caseID{}
	}
	text, _, _ := strings.Cut(rest, ":")
	id, ok := parseID(text)
	if !ok {
		return caseID{}
	}
	return id
}

// retryHeader returns the headers of a retry. Its message ID is the same in every
// desk, so that the stream stores one copy however many of them retry the case.
func retryHeader(r *row, m *link.Stored, spentIDs int) nats.Header {
	h := nats.Header{}
	for name, values := range m.Header {
		if !wire.IsServerHeader(name) && name != wire.RetryOf && name != wire.RetrySpent {
			name = sendableName(name)
			h[name] = append(h[name], values...)
		}
	}
	keep := func(name, value string) {
		if value != "" && h.Get(name) == "" {
			h.Set(name, value)
		}
	}
	wire.KeepID(h, wire.FirstID(m.Header))
	id := r.id
	if r.main.sequence != 0 && !m.Time.IsZero() {
		// The same whether the case is known by its letter or by its advisory.
		id.stamp = m.Time.UnixMilli()
		keep(wire.FirstStored, wire.Position{Stream: r.main.stream, Sequence: r.main.sequence, StoredAt: m.Time}.String())
	}
	keep(wire.FirstSource, m.Header.Get(wire.StreamSource))
	h.Set(wire.RedriveCount, strconv.Itoa(redrivesOf(m.Header)+1))
	h.Set(wire.MsgID, fmt.Sprintf("%s%s:%d", wire.RetryIDPrefix, id, spentIDs))
	return h
}
