package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	discardedToo := len(f.IDs) > 0 || slices.Contains(f.Statuses, StatusDiscarded)
	return d.act(ctx, f, a, verb{
		name: VerbRetry,
		eligible: func(r *row, s state) bool {
			// Not one that another operator has discarded since it was selected.
			return !r.statusGiven(s).isClosed() || discardedToo && r.Status == StatusDiscarded && s.Status != StatusRetried && !s.Purged
		},
		prepare: func(ctx context.Context, work *run, r *row) (step, error) {
			switch r.Type {
			case TypeMalformed:
				return nil, refusal("it is malformed")
			case TypeExpired:
				return nil, refusal("its messages expired, so there is nothing to publish; have their sender repeat them, and resolve the case")
			}
			m, err := d.message(ctx, work.streams, r)
			switch {
			case errors.Is(err, link.ErrDenied):
				return nil, refusal(err.Error())
			case err != nil:
				return nil, err
			case m == nil:
				return nil, refusal("no copy of the message is left")
			}
			to, err := d.destination(work.streams, r, m, a.Force)
			return func(ctx context.Context, s *state) (string, error) { return d.republish(ctx, r, m, to, s) }, err
		},
	})
}

// destination returns the subject on which to retry the message, or a [refusal].
func (d *Desk) destination(streams map[string]*natsjs.StreamInfo, r *row, m *link.Stored, force bool) (string, error) {
	replay := cmp.Or(d.config.Replay[r.Stream+"/"+r.Consumer], d.config.Replay[r.Stream+"/"+r.Service])
	if replay != "" {
		prefix, ok := strings.CutSuffix(replay, ">")
		if ok {
			replay = prefix + m.Subject
		}
		return replay, refuseUnsendable(replay)
	}
	err := refuseUnsendable(m.Subject)
	if err != nil {
		return "", err
	}
	needs := "a replay subject for " + r.Stream + "/" + cmp.Or(r.Consumer, r.Service)
	stream := streams[r.Stream]
	switch {
	case stream == nil:
		return "", nil // the retry fails, and says why
	case !enters(stream.Config, m.Subject):
		return "", refusal("its subject does not enter its stream as it is; it needs " + needs)
	}
	risk := riskOf(streams, stream.Config, m)
	if risk != "" && !force {
		return "", refusal(risk + "; it needs " + needs + ", or to be forced")
	}
	return m.Subject, nil
}

// refuseUnsendable also keeps a letter from having the desk call the server's API.
func refuseUnsendable(to string) error {
	if subject.ValidateLiteral(to) != nil || strings.HasPrefix(to, "$") {
		return refusal(fmt.Sprintf("a message is not retried on the subject %.80q", to))
	}
	return nil
}

// enters reports whether a message that is published on s is stored under s.
func enters(stream natsjs.StreamConfig, s string) bool {
	transform := stream.SubjectTransform
	return subject.SetOf(stream.Subjects...).Covers(s) && (transform == nil || !subject.Contains(cmp.Or(transform.Source, ">"), s))
}

// riskOf says who else would get a copy that is published to the stream, if anyone.
func riskOf(streams map[string]*natsjs.StreamInfo, stream natsjs.StreamConfig, m *link.Stored) string {
	switch {
	case stream.Retention != natsjs.WorkQueuePolicy:
		return "it would reach every consumer of its stream"
	case stream.RePublish != nil && subject.Contains(cmp.Or(stream.RePublish.Source, ">"), m.Subject):
		return "its stream would republish it"
	case m.Header.Get(wire.ReplyTo) != "" && m.Header.Get(wire.CorrelationID) != "":
		return "it is a command, whose caller has stopped waiting"
	}
	for _, other := range streams {
		copies := func(source *natsjs.StreamSource) bool {
			return source != nil && source.External == nil && source.Name == stream.Name && subject.Contains(cmp.Or(source.FilterSubject, ">"), m.Subject)
		}
		if copies(other.Config.Mirror) || slices.ContainsFunc(other.Config.Sources, copies) {
			return "another stream would copy it"
		}
	}
	return ""
}

// republish publishes the message on the subject to, and notes in s how that went.
// An empty subject means that the message's stream is gone.
func (d *Desk) republish(ctx context.Context, r *row, m *link.Stored, to string, s *state) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, link.PublishTimeout)
	defer cancel()
	var ack link.Ack
	err := fmt.Errorf("its stream %s is not there", r.Stream)
	if to != "" {
		ack, err = d.api.Publish(ctx, &nats.Msg{Subject: to, Data: m.Data, Header: retryHeader(r, m, s.Refusals)})
	}
	if err != nil {
		// After a timeout the copy may be stored, so only a refusal changes the ID.
		s.Status, s.Cause = StatusFailed, wire.Line(err.Error(), maxNoteBytes)
		if link.Code(err) != 0 && !link.IsTransient(err) {
			s.Refusals++
		}
		return "", err
	}
	s.Status, s.Cause = StatusRetried, ""
	return fmt.Sprintf("published on %s, stored in %s at %d", to, ack.Stream, ack.Sequence), nil
}

// retryHeader returns the headers of a retry. Its message ID is the same in every
// desk, so that the stream stores one copy however many of them retry the case.
func retryHeader(r *row, m *link.Stored, refusals int) nats.Header {
	h := nats.Header{}
	for name, values := range m.Header {
		if !wire.IsServerHeader(name) {
			h[name] = values
		}
	}
	keep := func(name, value string) {
		if value != "" && h.Get(name) == "" {
			h.Set(name, value)
		}
	}
	wire.KeepID(h, wire.FirstID(m.Header))
	id := r.id
	if r.Sequence != 0 && !m.Time.IsZero() {
		// The same whether the case is known by its letter or by its advisory.
		id.stamp = m.Time.UnixMilli()
		keep(wire.FirstStored, wire.Position{Stream: r.Stream, Sequence: r.Sequence, StoredAt: m.Time}.String())
	}
	keep(wire.FirstSource, m.Header.Get(wire.StreamSource))
	h.Set(wire.RedriveCount, strconv.Itoa(redrivesOf(m.Header)+1))
	h.Set(wire.MsgID, fmt.Sprintf("%s%s:%d", wire.RetryIDPrefix, id, refusals))
	return h
}
