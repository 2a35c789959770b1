package dispatch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// Failed is the outcome of a command that was answered with an error.
const Failed Outcome = "failed"

var (
	errNoReplyAddress = errors.New("the command has no usable reply address; is its caller's rpc.mode core?")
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

type replyKey struct{}

// SetReply gives the result of the command that ctx belongs to.
func SetReply(ctx context.Context, body []byte) {
	if reply, ok := ctx.Value(replyKey{}).(*[]byte); ok {
		*reply = body
	}
}

// HandleStored answers a command from a stream. One that is answered, even with
// an error, is acked; one that nobody can be told of is dead-lettered.
func (c Commands) HandleStored(ctx context.Context, d *consume.Delivery) consume.Settlement {
	if d.Attempt > 1 && c.givenUp.has(d.Sequence, d.StoredAt) {
		return c.leave(d)
	}
	to, correlation := d.Header.Get(wire.ReplyTo), d.Header.Get(wire.CorrelationID)
	result := Result{Subject: d.Subject, Header: d.Header, Attempt: d.Attempt}
	deadline, bounded := deadlineOf(d.Header, d.StoredAt)
	switch limit := c.limit(d); {
	case correlation == "" || !mayReplyTo(to):
		result.Err = errNoReplyAddress
	case bounded && time.Now().After(deadline):
		result.Err = errCallerGone
	case limit > 0 && d.Attempt > limit:
		result.Attempt, result.Err = limit, errExhausted
	default:
		c.answer(ctx, d, d.StoredAt, &nats.Msg{Subject: to, Header: nats.Header{wire.CorrelationID: {correlation}}})
		return consume.Ack
	}
	return c.deadLetter(ctx, d, result)
}

// HandleRequest answers a core request that arrived at the given time.
func (c Commands) HandleRequest(ctx context.Context, msg *nats.Msg, arrived time.Time) {
	result := Result{Subject: msg.Subject, Header: msg.Header, Attempt: 1, Outcome: Dropped}
	switch deadline, bounded := deadlineOf(msg.Header, arrived); {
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

func deadlineOf(h nats.Header, sent time.Time) (time.Time, bool) {
	text := h.Get(wire.Timeout)
	if text == "" {
		return time.Time{}, false
	}
	millis, err := strconv.ParseUint(text, 10, 40)
	return sent.Add(time.Duration(millis) * time.Millisecond), err == nil
}

func (c Commands) answer(ctx context.Context, d *consume.Delivery, sent time.Time, reply *nats.Msg) {
	route, routed := c.Routes.Find(d.Subject)
	if !routed {
		c.fail(reply, Result{Subject: d.Subject, Header: d.Header, Attempt: d.Attempt, Err: &rpc.Fault{Message: rpc.NoHandler + d.Subject, Cause: ErrNoHandler}})
		return
	}
	if deadline, bounded := deadlineOf(d.Header, sent); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	result := route.Timed(context.WithValue(ctx, replyKey{}, &reply.Data), d)
	if result.Err == nil {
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
	if err := c.send(reply); err != nil {
		reply.Data, intended = c.Encode(err)
		result.Err = errors.Join(result.Err, err, c.send(reply))
	}
	if !intended {
		c.Log.Error("command failed", "subject", result.Subject, "error", Reason(result.Err))
	}
	result.Outcome = Failed
	c.report(result)
}
