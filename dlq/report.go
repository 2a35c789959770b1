package dlq

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// report is a dead letter or an advisory, without its payload. An index holds
// hundreds of thousands, so what they tend to have in common is shared.
type report struct {
	*origin
	id       caseID
	reason   string
	failedAt instant
	// sequence is that of the failed message in its own stream.
	sequence uint64
	// sequences are those of the report in its holder, and heldAt is when it got there.
	sequences []uint64
	heldAt    instant

	// An advisory has no message of its own, only the place of one in a source
	// stream. Its envelope is nil until the message was found there, and lost says
	// that the message is known to be gone. Only these two fields ever change.
	envelope *envelope
	lost     bool
}

// instant is a time in a third of the room of a [time.Time]: nanoseconds since 1970.
// A letter that claims a time more than 292 years from then gets the nearest one.
type instant int64

func instantOf(t time.Time) instant { return instant(t.Sub(time.Unix(0, 0))) }

func (i instant) time() time.Time { return time.Unix(0, int64(i)).UTC() }

// origin says where and how a message failed, and where that is reported.
type origin struct {
	// holder is the stream that has the report.
	holder   string
	advisory bool
	// anonymous says that it is another library's letter, which names no consumer.
	anonymous bool

	failure                   Type
	service, stream, consumer string
	attempts                  int
	lastSequence              uint64
}

// envelope is what the index keeps of a message's subject and headers. It is enough
// to say whether the message can be retried, without reading it again.
type envelope struct {
	subject  string
	redrives int
	// retryOf is the case whose retry published the message, if it was one.
	retryOf caseID
	// isCommand says that a caller once waited for an answer.
	isCommand bool
}

// sharing lets reports share their equal parts.
type sharing struct {
	reasons   pool[string]
	origins   pool[origin]
	envelopes pool[envelope]
}

// maxPooled bounds a pool, for an account in which hardly two values are equal.
const maxPooled = 4096

type pool[T comparable] map[T]*T

// share returns the pool's copy of value. detach makes a new one that refers to no
// part of a message, which would otherwise be kept in memory for its sake.
func (p *pool[T]) share(value T, detach func(*T)) *T {
	shared := (*p)[value]
	if shared != nil {
		return shared
	}
	if *p == nil || len(*p) >= maxPooled {
		*p = pool[T]{}
	}
	shared = new(value)
	detach(shared)
	(*p)[*shared] = shared
	return shared
}

func detach(texts ...*string) {
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
}

func (s *sharing) reason(text string) string {
	return *s.reasons.share(text, func(text *string) { detach(text) })
}

func (s *sharing) origin(o origin) *origin {
	return s.origins.share(o, func(o *origin) { detach(&o.service, &o.stream, &o.consumer) })
}

func (s *sharing) envelope(subject string, h nats.Header) *envelope {
	e := envelope{subject: subject, redrives: redrivesOf(h), retryOf: retriedCase(h)}
	e.isCommand = h.Get(wire.ReplyTo) != "" && h.Get(wire.CorrelationID) != ""
	return s.envelopes.share(e, func(e *envelope) { detach(&e.subject) })
}

// opensCase is false for the Term that only says that a letter was stored.
func (r *report) opensCase() bool { return !r.advisory || r.reason != wire.DeadLettered }

// isDrop is true for the Term of a message that its handler dropped on purpose.
func (r *report) isDrop() bool { return r.advisory && strings.HasPrefix(r.reason, wire.Dropped) }

// standAlone gives the report a case of its own.
func (r *report) standAlone() {
	r.id = caseID{key: keyOf(r.holder, "/", r.sequences[0]), stamp: max(r.heldAt.time().UnixMilli(), 1)}
}

func (s *sharing) letterReport(holder string, entry letter.Entry, heldAt time.Time) *report {
	o := origin{
		holder: holder, failure: TypeMaxDeliveries, attempts: entry.Attempts,
		service: cmp.Or(entry.Service, serviceOf(holder)), stream: entry.Stream, consumer: entry.Consumer,
		anonymous: entry.Service == "" && entry.Consumer == "",
	}
	switch {
	case entry.Loss != nil:
		o.failure, o.lastSequence = TypeExpired, entry.Loss.Last
	case entry.Fault != nil:
		o.failure, o.stream = TypeMalformed, cmp.Or(o.stream, holder)
		entry.Reason = "malformed dead letter: " + entry.Fault.Error()
	case entry.Terminated:
		o.failure = TypeTerminated
	}
	r := &report{
		origin: s.origin(o), reason: s.reason(entry.Reason), failedAt: instantOf(entry.FailedAt), sequence: entry.Sequence,
		sequences: entry.Sequences, heldAt: instantOf(heldAt), envelope: s.envelope(entry.Subject, entry.Header),
	}
	stamp := entry.StoredAt.UnixMilli()
	switch {
	case entry.Loss != nil:
		r.id = caseID{key: keyOf(r.stream, r.consumer+" expired", r.sequence), stamp: entry.Loss.ConsumerCreated.UnixMilli()}
	case r.sequence == 0 || stamp <= 0:
		r.standAlone()
	default:
		r.id = idOf(r.stream, cmp.Or(r.service, holder), r.consumer, r.sequence)
		r.id.stamp = stamp
		if r.anonymous {
			r.id.tag = noTag
		}
	}
	return r
}

func redrivesOf(h nats.Header) int {
	text := h.Get(wire.RedriveCount)
	if text == "" {
		return 0
	}
	count, _ := strconv.Atoi(text)
	return max(count, 0)
}

// advisoryReport returns nil for a message on another subject, which a shared
// stream may hold too.
func (s *sharing) advisoryReport(holder, domain string, m link.Stored) *report {
	o := origin{holder: holder, advisory: true}
	r := &report{failedAt: instantOf(m.Time), sequences: []uint64{m.Sequence}, heldAt: instantOf(m.Time)}
	switch {
	case strings.HasPrefix(m.Subject, wire.MaxDeliveries):
		o.failure, r.reason = TypeMaxDeliveries, "its attempts are used up"
	case strings.HasPrefix(m.Subject, wire.Terminated):
		o.failure, r.reason = TypeTerminated, "terminated without a reason"
	default:
		return nil
	}
	var body struct {
		Stream     string `json:"stream"`
		Consumer   string `json:"consumer"`
		Reason     string `json:"reason"`
		Domain     string `json:"domain"`
		Sequence   uint64 `json:"stream_seq"`
		Deliveries int    `json:"deliveries"`
	}
	err := jsoncodec.Codec{}.Unmarshal(m.Data, &body)
	if err == nil && (wire.ValidateName(body.Stream) != nil || body.Consumer == "" || body.Sequence == 0) {
		err = errors.New("it lacks a stream, a consumer or a sequence")
	}
	if err != nil {
		o.failure, o.stream = TypeMalformed, holder
		r.origin, r.envelope = s.origin(o), s.envelope(m.Subject, nil)
		r.reason = fmt.Sprint("malformed advisory: ", err)
		r.standAlone()
		return r
	}
	o.stream, o.consumer, o.service, o.attempts = body.Stream, wire.WholeConsumer(body.Consumer), serviceOf(body.Consumer), body.Deliveries
	if body.Domain != "" && domain != "" && body.Domain != domain {
		// A stream of that name here is another stream.
		o.stream = body.Domain + "." + o.stream
		r.lost = true
	}
	r.origin, r.sequence = s.origin(o), body.Sequence
	r.reason = s.reason(cmp.Or(body.Reason, r.reason))
	r.id = idOf(r.stream, "", r.consumer, r.sequence)
	return r
}
