package nestjs_test

import (
	"context"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
)

// nestDifference is an item of "Deliberate differences" in docs/nestjs.md.
type nestDifference struct {
	// words are some of those with which the page tells of it.
	words string
	cases []string
	// amend turns the recorded outcome into the right one. A final "…" in a text
	// stands for any ending. Without amend, the test of the case has the outcome.
	amend func(*nestCase)
}

const (
	nestAck     = "+ACK"
	nestNak     = "-NAK"
	nestLetter  = "+TERM Moved to DLQ stream"
	nestRecords = "msgpack: the body has msgpackr records, not standard maps: give the sender's Packr useRecords: false"
)

var nestDifferences = []nestDifference{
	{"A dead letter has the error's own text", []string{`dlq: handler throws Error("boom"), default retries`, "dlq: handler throws a plain object, retry [50]"}, nestReason("boom")},
	{"A dead letter has the error's own text", []string{"dlq: handler throws RpcException(object), retry [50]"}, nestReason("NOT_FOUND: no such order")},
	{"A dead letter has the error's own text", []string{"dlq: handler asks for a retry every time"}, nestReason("not yet")},
	{"A dead letter has the error's own text", []string{"dlq: invalid JSON"}, func(c *nestCase) {
		nestReason("decode the payload: …")(c)
		c.Wire[0].Headers["x-original-nats-Msg-Id"] = "m1"
	}},
	{"with line breaks escaped", []string{`dlq: handler throws RpcException("line one\nline two"), retry [50]`}, nestDeadLetter(`line one\nline two`, 3)},
	{"An event without a handler", []string{"dlq: unknown pattern"}, func(c *nestCase) {
		c.Wire = nil
		nestDeadLetter("no handler…", 3)(c)
	}},
	{"A discarded message's reason", []string{"event: handler terminates"}, func(c *nestCase) { c.Acks = []string{"+TERM dropped: not wanted"} }},
	{"A failed ordered message", []string{"ordered: handler throws"}, func(c *nestCase) {
		nestDeadLetter("boom", 3)(c)
		c.Acks, c.Handled[0].Deliveries = nil, 3
	}},
	{"A failed ordered message", []string{"ordered: invalid JSON"}, func(c *nestCase) {
		nestDeadLetter("decode the payload: …", 1)(c)
		c.Acks = nil
	}},

	{"acked after an error reply", []string{
		"rpc-jetstream: handler throws RpcException(object)", `rpc-jetstream: handler throws Error("boom")`,
		`rpc-jetstream: handler throws RpcException("no such order")`,
	}, func(c *nestCase) { c.Acks = []string{nestAck} }},
	{"unknown, undecodable or too slow", []string{"rpc-jetstream: unknown pattern"},
		nestErrorReply(`{"message":"No handler for subject: billing__microservice.cmd.nope"}`)},
	{"unknown, undecodable or too slow", []string{"rpc-jetstream: invalid JSON"}, nestErrorReply(`{"message":"Decode error: …`)},
	{"unknown, undecodable or too slow", []string{"rpc-jetstream: handler outlives rpc.timeout (500 ms)"},
		nestErrorReply(`{"status":"error","message":"Handler timeout"}`)},
	{"if it has no reply address", []string{
		"rpc-jetstream: no headers", "rpc-jetstream: headers in another case", "rpc-jetstream: core-mode caller, JetStream-mode service",
	}, nestDeadLetter("the command has no usable reply address…", 1)},
	{"A core call to a service with stored commands fails", []string{"rpc-jetstream: core-mode caller, JetStream-mode service"}, nil},
	{"The reply to an undecodable request", []string{"rpc-core: invalid JSON"}, func(c *nestCase) { c.Wire[0].Body = `{"message":"Decode error: …` }},
	{"An error reply without a body", []string{"rpc-core: plain responder sends x-error and an empty body"}, nil},
	{"An empty request is read as", []string{"rpc-core: empty body, undefined result", "rpc-jetstream: empty body, undefined result"},
		func(c *nestCase) { c.Wire[0].Body = "null" }},
	{"An object pattern", []string{"rpc-core: object pattern"}, func(c *nestCase) {
		c.Nest.Pattern, c.CallerError, c.CallerResult = nestSumPattern, nil, 3
	}},

	{"A TTL below 1 s is refused", []string{"ttl: 500 ms"}, nil},
	{"A delayed message keeps its ID", []string{"schedule-once: event with a header and a TTL", "schedule-once: broadcast"}, nil},

	{"MessagePack records", []string{"msgpack: default Packr, repeated shapes"}, func(c *nestCase) {
		nestDeadLetter("decode the payload: "+nestRecords, 1)(c)
		c.Handled = nil
	}},
	{"MessagePack records", []string{"msgpack: record {id:7} to Packr with useRecords false"}, func(c *nestCase) {
		c.Wire[0].Headers, c.Handled = map[string]any{"x-error": "true"}, nil
		nestPackedReply(`{"message":"Decode error: ` + nestRecords + `"}`)(c)
	}},
	{"MessagePack records", []string{"msgpack: standard map {id:7} to default Packr; handler returns {id: data.id, status}"},
		nestPackedReply(`{"id":7,"status":"paid"}`)},
	{"MessagePack records", []string{`msgpack: handler throws Error("boom")`}, nestPackedReply(`{"status":"error","message":"Internal server error"}`)},
}

// nestSendErrors names our error for each case in which sending fails.
var nestSendErrors = map[string]error{
	"event: reserved header":                                  jetstream.ErrInvalidMessage,
	"event: target has no stream":                             jetstream.ErrNoStream,
	"rpc-core: caller timeout":                                context.DeadlineExceeded,
	"rpc-core: nobody listens":                                jetstream.ErrNoResponder,
	"rpc-jetstream: same message id again":                    jetstream.ErrDuplicateID,
	"rpc-jetstream: target has no stream":                     jetstream.ErrNoResponder,
	"rpc-jetstream: core-mode caller, JetStream-mode service": jetstream.ErrNoResponder,
	"schedule-once: ordered":                                  jetstream.ErrInvalidMessage,
	"schedule-once: stream does not allow schedules":          jetstream.ErrCannotSchedule,
	"ttl: stream does not allow TTL":                          &natsjs.APIError{ErrorCode: link.CodeTTLDisabled},
	"ttl: 500 ms":                                             jetstream.ErrInvalidMessage,
}

func (c *nestCase) amend() {
	for _, d := range nestDifferences {
		if d.amend != nil && slices.Contains(d.cases, c.id()) {
			d.amend(c)
		}
	}
}

func nestReason(reason string) func(*nestCase) {
	return func(c *nestCase) { c.Wire[len(c.Wire)-1].Headers["x-dead-letter-reason"] = reason }
}

// nestDeadLetter adds a letter that Nest did not store.
func nestDeadLetter(reason string, attempts int) func(*nestCase) {
	return func(c *nestCase) {
		letter := *c.request()
		tokens := strings.Split(letter.Subject, ".")
		letter.Headers = maps.Collect(maps.All(letter.Headers))
		maps.Copy(letter.Headers, map[string]any{
			"x-dead-letter-reason": reason, "x-original-subject": letter.Subject, "x-original-stream": tokens[0] + "_" + tokens[1] + "-stream",
			"x-failed-at": "2026-01-02T03:04:05.000Z", "x-delivery-count": string(rune('0' + attempts)),
		})
		delete(letter.Headers, "Nats-Msg-Id")
		letter.Subject, letter.Reply = tokens[0]+"_dlq-stream", "inbox"
		c.Wire, c.Acks = append(c.Wire, letter), append(slices.Repeat([]string{nestNak}, attempts-1), nestLetter)
	}
}

// nestErrorReply adds a reply where Nest was silent.
func nestErrorReply(body string) func(*nestCase) {
	return func(c *nestCase) {
		c.Wire = []nestMessage{{Subject: "caller.inbox", Headers: map[string]any{"x-correlation-id": "c1", "x-error": "true"}, Body: body}}
		c.Acks = []string{nestAck}
	}
}

// nestPackedReply replaces a reply in records with the same value, given as JSON.
func nestPackedReply(value string) func(*nestCase) {
	return func(c *nestCase) { c.Wire[0].Binary, c.Wire[0].Body = nil, value }
}
