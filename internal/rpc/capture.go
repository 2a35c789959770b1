package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

// A stream whose subjects include that of a core command captures it: the stream
// stores the command, and sends its ack to where the caller expects the reply.

const (
	// headerReply marks a reply that could be taken for a stream's ack.
	headerReply = "x-command-reply"
	// mismatchGrace is how long a reply is awaited after a workqueue took the command.
	mismatchGrace = time.Second
)

// MarkIfAmbiguous gives a header to a reply that reads like a stream's ack. An ack
// has none, so the caller can tell them apart.
func MarkIfAmbiguous(reply *nats.Msg) {
	_, isAmbiguous := streamAck(reply)
	if isAmbiguous {
		reply.Header = nats.Header{headerReply: {"true"}}
	}
}

// streamAck reports whether msg is how a stream confirms or refuses a publish.
func streamAck(msg *nats.Msg) (stream string, isAck bool) {
	startsLikeOne := bytes.HasPrefix(msg.Data, []byte(`{"stream":"`)) || bytes.HasPrefix(msg.Data, []byte(`{"error":{"code":`))
	if len(msg.Header) > 0 || !startsLikeOne {
		return "", false
	}
	// A refusal names its stream too, but ParseAck does not return that.
	var named link.Ack
	_ = json.Unmarshal(msg.Data, &named)
	ack, err := link.ParseAck(msg)
	return named.Stream, ack.Sequence > 0 || link.Code(err) != 0
}

// isQueue reports whether a stream that captured a command seems meant for commands.
func (c *Caller) isQueue(ctx context.Context, stream string) bool {
	if stream == "" || strings.HasSuffix(stream, "_cmd-stream") {
		return true
	}
	info, err := c.api.Stream(ctx, stream)
	return err == nil && info.Config.Retention == natsjs.WorkQueuePolicy
}

// afterCapture goes on waiting for the handler's reply. A stream may only be keeping
// a record. But a queue most likely means that the target expects stored commands
// and will never reply to this one, so the wait is then cut short.
func (c *call) afterCapture(ctx context.Context, stream string, isQueue bool) (*nats.Msg, error) {
	if isQueue {
		mismatch := fmt.Errorf("%w in core mode: stream %s took it, so the target's rpc.mode is probably jetstream", ErrNoResponder, stream)
		timer := time.AfterFunc(mismatchGrace, func() { c.notify(answer{err: mismatch}) })
		defer timer.Stop()
	}
	reply, err := c.next(ctx)
	if err != nil && !errors.Is(err, ErrNoResponder) {
		err = fmt.Errorf("%w; only stream %s answered, so is the target's rpc.mode jetstream?", err, stream)
	}
	return reply, err
}
