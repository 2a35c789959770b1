package dlq

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// report is a dead letter or an advisory, without its payload.
type report struct {
	// Case has neither ID nor status.
	Case
	id caseID
	// holder is the stream that has the report, and sequences are its messages there.
	holder    string
	sequences []uint64
	heldAt    time.Time
	advisory  bool
	// anonymous says that it is another library's letter, which names no consumer.
	anonymous bool
	// source is what the source stream has of an advisory's message. Unlike the
	// rest, it changes.
	source sourceState
}

type sourceState struct {
	looked, found bool
	subject       string
	redrives      int
}

// opensCase is false for the Term that only says that a letter was stored.
func (r *report) opensCase() bool { return !r.advisory || r.Reason != wire.DeadLettered }

// isDrop is true for the Term of a message that its handler dropped on purpose.
func (r *report) isDrop() bool { return r.advisory && strings.HasPrefix(r.Reason, wire.Dropped) }

// standAlone gives the report a case of its own.
func (r *report) standAlone() {
	r.id = caseID{key: keyOf(r.holder, "/", r.sequences[0]), stamp: max(r.heldAt.UnixMilli(), 1)}
}

func letterReport(holder string, entry letter.Entry, heldAt time.Time, intern func(string) string) *report {
	r := &report{holder: holder, sequences: entry.Sequences, heldAt: heldAt, Case: Case{
		Type: TypeMaxDeliveries, Reason: intern(entry.Reason), Attempts: entry.Attempts, FailedAt: entry.FailedAt,
		Subject: intern(entry.Subject), Service: intern(cmp.Or(entry.Service, serviceOf(holder))),
		Stream: intern(entry.Stream), Consumer: intern(entry.Consumer), Sequence: entry.Sequence, Redrives: redrivesOf(entry.Header),
	}}
	loss := entry.Loss
	if loss != nil {
		r.Type, r.LastSequence = TypeExpired, loss.Last
		r.id = caseID{key: keyOf(loss.Stream, loss.Consumer+" expired", loss.First), stamp: loss.ConsumerCreated.UnixMilli()}
		return r
	}
	if entry.Terminated {
		r.Type = TypeTerminated
	}
	if entry.Fault != nil {
		r.Type, r.Reason, r.Stream = TypeMalformed, "malformed dead letter: "+entry.Fault.Error(), cmp.Or(r.Stream, holder)
	}
	stamp := entry.StoredAt.UnixMilli()
	if entry.Sequence == 0 || stamp <= 0 {
		r.standAlone()
		return r
	}
	r.id = idOf(r.Stream, cmp.Or(r.Service, holder), r.Consumer, r.Sequence)
	r.id.stamp = stamp
	r.anonymous = entry.Service == "" && entry.Consumer == ""
	if r.anonymous {
		r.id.tag = noTag
	}
	return r
}

func redrivesOf(h map[string][]string) (count int) {
	values := h[wire.RedriveCount]
	if len(values) > 0 {
		count, _ = strconv.Atoi(values[0])
	}
	return max(count, 0)
}

// advisoryReport returns nil for a message on another subject, which a shared
// stream may hold too.
func advisoryReport(holder, domain string, m link.Stored, intern func(string) string) *report {
	r := &report{holder: holder, sequences: []uint64{m.Sequence}, heldAt: m.Time, advisory: true, Case: Case{FailedAt: m.Time}}
	switch {
	case strings.HasPrefix(m.Subject, wire.MaxDeliveries):
		r.Type, r.Reason = TypeMaxDeliveries, "its attempts are used up"
	case strings.HasPrefix(m.Subject, wire.Terminated):
		r.Type, r.Reason = TypeTerminated, "terminated without a reason"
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
		r.Type, r.Reason, r.Subject, r.Stream = TypeMalformed, fmt.Sprint("malformed advisory: ", err), m.Subject, holder
		r.source.looked = true
		r.standAlone()
		return r
	}
	r.Stream, r.Consumer, r.Service = intern(body.Stream), intern(body.Consumer), intern(serviceOf(body.Consumer))
	r.Sequence, r.Attempts, r.Reason = body.Sequence, body.Deliveries, intern(cmp.Or(body.Reason, r.Reason))
	if body.Domain != "" && domain != "" && body.Domain != domain {
		// A stream of that name here is another stream.
		r.Stream, r.source.looked = body.Domain+"."+r.Stream, true
	}
	r.id = idOf(r.Stream, "", r.Consumer, r.Sequence)
	return r
}
