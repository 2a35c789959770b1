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
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// Retry publishes the messages of the selected open and failed cases again, on
// their replay subject or else their own. A discarded case is retried only if the
// filter names its ID or its status. Otherwise it is as [Desk.Resolve].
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

// destination returns the subject on which to retry a case, and what speaks against
// that, if anything. It reads no message, so that a preview of many cases is cheap.
func (work *job) destination(r *row) (string, *refusal) {
	why := work.lacksMessage(r)
	if why != nil {
		return "", why
	}
	main, own := r.main, r.envelope.subject
	replay := cmp.Or(work.config.Replay[main.stream+"/"+r.consumer()], work.config.Replay[main.stream+"/"+main.service])
	if replay != "" {
		prefix, keepsSubject := strings.CutSuffix(replay, ">")
		if keepsSubject {
			replay = prefix + own
		}
		return replay, refuseUnsendable(replay)
	}
	why = refuseUnsendable(own)
	if why != nil {
		return "", why
	}
	err := work.silence(main.stream)
	if err != nil {
		return "", &refusal{why: err.Error()}
	}
	stream := work.streams[main.stream]
	needs := func() string {
		return "; it needs a replay subject for " + main.stream + "/" + cmp.Or(r.consumer(), main.service)
	}
	switch {
	case stream == nil:
		return "", &refusal{why: "its stream " + main.stream + " is not there; start the service that makes it"}
	case !enters(stream.Config, own):
		return "", &refusal{why: "its subject does not enter its stream as it is" + needs()}
	}
	risk := riskOf(work.streams, stream.Config, r.envelope)
	if risk != "" {
		return own, &refusal{why: risk + needs() + ", or to be forced", forceable: true}
	}
	return own, nil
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

// refuseUnsendable also keeps a letter from having the desk call the server's API.
func refuseUnsendable(to string) *refusal {
	if subject.ValidateLiteral(to) != nil || strings.HasPrefix(to, "$") {
		return &refusal{why: fmt.Sprintf("a message is not retried on the subject %.80q", to)}
	}
	return nil
}

// enters reports whether a message that is published on s is stored under s.
func enters(stream natsjs.StreamConfig, s string) bool {
	transform := stream.SubjectTransform
	takes := func(pattern string) bool { return subject.Contains(pattern, s) }
	return slices.ContainsFunc(stream.Subjects, takes) && (transform == nil || !subject.Contains(cmp.Or(transform.Source, ">"), s))
}

// riskOf says who else would get a copy that is published to the stream, if anyone.
func riskOf(streams map[string]*natsjs.StreamInfo, stream natsjs.StreamConfig, m *envelope) string {
	switch {
	case stream.Retention != natsjs.WorkQueuePolicy:
		return "it would reach every consumer of its stream"
	case stream.RePublish != nil && subject.Contains(cmp.Or(stream.RePublish.Source, ">"), m.subject):
		return "its stream would republish it"
	case m.isCommand:
		return "it is a command, whose caller has stopped waiting"
	}
	for _, other := range streams {
		copies := func(source *natsjs.StreamSource) bool {
			return source != nil && source.External == nil && source.Name == stream.Name && subject.Contains(cmp.Or(source.FilterSubject, ">"), m.subject)
		}
		if copies(other.Config.Mirror) || slices.ContainsFunc(other.Config.Sources, copies) {
			return "another stream would copy it"
		}
	}
	return ""
}

// republish publishes the message on the subject to, and notes in s how that went.
func (d *Desk) republish(ctx context.Context, r *row, m *link.Stored, to string, s *state) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, link.PublishTimeout)
	defer cancel()
	ack, err := d.api.Publish(ctx, &nats.Msg{Subject: to, Data: m.Data, Header: retryHeader(r, m, s.SpentIDs)})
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
		if !wire.IsServerHeader(name) {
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
