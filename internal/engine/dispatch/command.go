package dispatch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// silentCallersPatience is how long a caller that states no deadline is taken to
// wait for a stored command. nestjs-jetstream states none, and waits this long.
const silentCallersPatience = 3 * time.Minute

var (
	errNoReplyAddress = errors.New("the command has no usable reply address; is its caller's rpc.mode core?")
	errNoResult       = errors.New("the command has no result: middleware must call the handler with the Message that it got, or a copy, and return its error")
	errCallerGone     = errors.New("the caller's deadline passed before the command could start")
)

// Commands answers a service's commands.
type Commands struct {
	*Dispatcher
	Conn *nats.Conn
	// Encode gives the body of an error reply, and reports whether the handler
	// meant the error for the caller.
	Encode func(error) (body []byte, intended bool)
}

// Reply is where a command's handler leaves its result.
type Reply struct {
	body  []byte
	given bool
}

// Give sets the result. On a nil Reply it does nothing, and the command fails.
func (r *Reply) Give(body []byte) {
	if r != nil {
		r.body, r.given = body, true
	}
}

type replyKey struct{}

// ReplyIn returns the Reply of the command that ctx belongs to, or nil.
func ReplyIn(ctx context.Context) *Reply {
	reply, _ := ctx.Value(replyKey{}).(*Reply)
	return reply
}

// HandleStored answers a command from a stream. One that is answered, even with
// an error, is acked; one that nobody can be told of is dead-lettered.
func (c Commands) HandleStored(ctx context.Context, d *consume.Delivery) consume.Settlement {
	// A server that was killed may deliver a command again, even as a first attempt.
	if c.answered.has(d.Sequence, d.StoredAt) {
		return consume.Ack
	}
	if d.Attempt > 1 && c.givenUp.has(d.Sequence, d.StoredAt) {
		return c.leave(d)
	}
	reply := replyToStored(d.Header)
	result := resultOf(d)
	deadline, bounded := deadlineOf(d.Header, d.StoredAt)
	if !bounded {
		deadline = d.StoredAt.Add(silentCallersPatience)
	}
	limit := d.Binding.Attempts(c.Policy.Attempts)
	switch {
	case reply == nil:
		result.Err = errNoReplyAddress
	case time.Now().After(deadline):
		result.Err = errCallerGone
	case limit > 0 && d.Attempt > limit:
		result.Attempt, result.Err = limit, errExhausted
	default:
		c.answer(ctx, d, d.StoredAt, reply)
		c.answered.add(d.Sequence, d.StoredAt)
		return consume.Ack
	}
	return c.deadLetter(ctx, d, result)
}

// TellAbandoned spares the caller of a stored command that becomes a dead letter
// the wait for its deadline.
func (c Commands) TellAbandoned(header nats.Header) {
	reply := replyToStored(header)
	if reply == nil {
		return
	}
	reply.Header.Set(wire.Error, "true")
	reply.Data, _ = c.Encode(&rpc.Fault{Message: rpc.Abandoned})
	_ = c.send(reply) // then the caller waits for its deadline
}

// replyToStored addresses the reply to a stored command, or returns nil if it cannot.
func replyToStored(header nats.Header) *nats.Msg {
	to, correlation := header.Get(wire.ReplyTo), header.Get(wire.CorrelationID)
	if correlation == "" || !mayReplyTo(to) {
		return nil
	}
	return &nats.Msg{Subject: to, Header: nats.Header{wire.CorrelationID: {correlation}}}
}

// HandleRequest answers a core request that arrived at the given time.
func (c Commands) HandleRequest(ctx context.Context, msg *nats.Msg, arrived time.Time) {
	result := Result{Subject: msg.Subject, Header: msg.Header, Attempt: 1, Outcome: Dropped}
	deadline, bounded := deadlineOf(msg.Header, arrived)
	switch {
	case msg.Header.Get(wire.ReplyTo) != "" && msg.Header.Get(wire.CorrelationID) != "":
		// Its caller awaits a stream's ack, and would not learn that it had run.
		c.Refuse(msg, &rpc.Fault{Message: "The caller's rpc.mode is jetstream, and the service's is core"})
		return
	case !mayReplyTo(msg.Reply):
		result.Err = errNoReplyAddress
	case bounded && time.Now().After(deadline):
		result.Err = errCallerGone
	default:
		c.answer(ctx, &consume.Delivery{Msg: msg, Attempt: 1}, arrived, &nats.Msg{Subject: msg.Reply})
		return
	}
	c.report(result)
}

// Refuse answers a core request with err, without running it.
func (c Commands) Refuse(msg *nats.Msg, err error) {
	if mayReplyTo(msg.Reply) {
		c.fail(&nats.Msg{Subject: msg.Reply}, Result{Subject: msg.Subject, Header: msg.Header, Attempt: 1, Err: err})
	}
}

// mayReplyTo keeps a caller from making us publish to the server's own APIs.
func mayReplyTo(address string) bool {
	root, _, _ := strings.Cut(address, ".")
	return subject.ValidateLiteral(address) == nil && root != "$JS" && root != "$SYS" && root != "$KV" && root != "$O"
}

// deadlineOf returns when the caller stops waiting, and reports whether it says so.
func deadlineOf(h nats.Header, sent time.Time) (time.Time, bool) {
	text := h.Get(wire.Timeout)
	if text == "" {
		return time.Time{}, false
	}
	millis, err := strconv.ParseUint(text, 10, 40)
	return sent.Add(time.Duration(millis) * time.Millisecond), err == nil
}

func (c Commands) answer(ctx context.Context, d *consume.Delivery, sent time.Time, reply *nats.Msg) {
	result := resultOf(d)
	route, routed := c.routes.Find(d.Subject)
	if !routed {
		result.Err = &rpc.Fault{Message: rpc.NoHandler + d.Subject, Cause: ErrNoHandler}
		c.fail(reply, result)
		return
	}
	deadline, bounded := deadlineOf(d.Header, sent)
	if bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	var answer Reply
	result.Pattern = route.Pattern
	result.Duration, result.Err = c.call(context.WithValue(ctx, replyKey{}, &answer), route, d)
	if result.Err == nil && !answer.given {
		result.Err = errNoResult
	}
	if result.Err == nil {
		reply.Data = answer.body
		rpc.MarkIfAmbiguous(reply)
		result.Err = c.send(reply)
	}
	if result.Err != nil {
		c.fail(reply, result)
		return
	}
	result.Outcome = Acked
	c.report(result)
}

func (c Commands) send(reply *nats.Msg) error {
	err := c.Conn.PublishMsg(reply)
	if errors.Is(err, nats.ErrMaxPayload) {
		return &rpc.Fault{Cause: err, Message: fmt.Sprintf("%s%d bytes, and the server's max_payload is %d",
			rpc.TooLarge, len(reply.Data), c.Conn.MaxPayload())}
	}
	return err
}

func (c Commands) fail(reply *nats.Msg, result Result) {
	if reply.Header == nil {
		reply.Header = nats.Header{}
	}
	reply.Header.Set(wire.Error, "true")
	var intended bool
	reply.Data, intended = c.Encode(result.Err)
	err := c.send(reply)
	if err != nil { // The error may itself be too large. The caller is then told of that.
		reply.Data, intended = c.Encode(err)
		result.Err = errors.Join(result.Err, err, c.send(reply))
	}
	if !intended {
		c.Log.Error("command failed", "subject", result.Subject, "error", Reason(result.Err))
	}
	result.Outcome = Failed
	c.report(result)
}
