package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrNoResponder means that no service takes the command.
var ErrNoResponder = errors.New("no service answers the command")

const (
	// headerReply marks a reply that could be taken for a stream's ack.
	headerReply = "x-command-reply"
	// mismatchGrace is how long a reply is awaited after a queue took the request.
	mismatchGrace = time.Second
)

// MarkIfAmbiguous lets a caller tell a result from a stream's ack.
func MarkIfAmbiguous(reply *nats.Msg) {
	if _, ambiguous := streamAck(reply); ambiguous {
		reply.Header = nats.Header{headerReply: {"true"}}
	}
}

// streamAck reports whether msg is how a stream answers a publish.
func streamAck(msg *nats.Msg) (stream string, ok bool) {
	if len(msg.Header) > 0 || !bytes.HasPrefix(msg.Data, []byte(`{"stream":"`)) && !bytes.HasPrefix(msg.Data, []byte(`{"error":{"code":`)) {
		return "", false
	}
	var named link.Ack // a refusal names its stream too
	_ = json.Unmarshal(msg.Data, &named)
	ack, err := link.ParseAck(msg)
	return named.Stream, err == nil && ack.Sequence > 0 || link.Code(err) != 0
}

// Caller sends commands over one connection. It has its own inboxes, because a
// request that a stream also captures is answered twice.
type Caller struct {
	api           link.API
	core, stored  inbox
	stopObserving func()

	mu      sync.Mutex
	serial  uint64
	pending map[string]*call
	held    chan struct{} // nil unless new calls wait for it
}

type inbox struct {
	subject string
	first   sync.Mutex                        // held while sub is made
	sub     atomic.Pointer[link.Subscription] // nil until the first call
}

type call struct {
	subject string
	inbox   *inbox
	events  chan any // *nats.Msg or error
}

// NewCaller returns a Caller for the service with the given identity.
func NewCaller(api link.API, identity string) *Caller {
	c := &Caller{
		api: api, pending: map[string]*call{},
		core: inbox{subject: api.Conn.NewInbox() + ".*"}, stored: inbox{subject: identity + "." + nuid.Next()},
	}
	c.stopObserving = api.Observe(c.onEvent)
	return c
}

// Close fails the calls that are waiting.
func (c *Caller) Close() {
	c.stopObserving()
	c.mu.Lock()
	for _, waiting := range c.pending {
		waiting.notify(nats.ErrConnectionClosed)
	}
	c.pending = nil
	c.mu.Unlock()
	for _, in := range []*inbox{&c.core, &c.stored} {
		if sub := in.sub.Load(); sub != nil {
			sub.Close()
		}
	}
}

// Hold keeps new calls back until release is called. It returns once those under
// way have their replies, or when ctx ends.
func (c *Caller) Hold(ctx context.Context) (release func()) {
	held := make(chan struct{})
	idle := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held = held
		return len(c.pending) == 0
	}
	for waiting := true; waiting && !idle(); {
		waiting = backoff.Sleep(ctx, time.Millisecond)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held = nil
		close(held)
	}
}

func (c *call) notify(event any) {
	select {
	case c.events <- event:
	default:
	}
}

func (c *Caller) onEvent(err error) {
	denied, ok := errors.AsType[*link.DeniedError](err)
	if !ok {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, waiting := range c.pending {
		if denied.Subscribe && waiting.inbox.subject == denied.Subject || !denied.Subscribe && waiting.subject == denied.Subject {
			waiting.notify(denied)
		}
	}
}

func (c *Caller) onReply(msg *nats.Msg) {
	token := msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]
	if msg.Subject == c.stored.subject {
		token = msg.Header.Get(wire.CorrelationID)
	}
	c.mu.Lock()
	waiting := c.pending[token]
	c.mu.Unlock()
	if waiting != nil {
		waiting.notify(msg)
	}
}

// listen subscribes to an inbox at its first use.
func (c *Caller) listen(ctx context.Context, in *inbox) error {
	if in.sub.Load() != nil {
		return nil
	}
	return link.Within(ctx, func() (err error) {
		in.first.Lock()
		defer in.first.Unlock()
		if in.sub.Load() == nil {
			var sub *link.Subscription
			sub, err = c.api.Listen(link.Interest{Subject: in.subject, Handler: c.onReply})
			in.sub.Store(sub)
		}
		return err
	})
}

// begin registers a call, and tells the handler how long it has. ctx has a deadline.
func (c *Caller) begin(ctx context.Context, in *inbox, msg *nats.Msg) (token string, waiting *call, err error) {
	if err := errors.Join(ctx.Err(), c.api.AwaitConnection(ctx)); err != nil {
		return "", nil, err
	}
	if err := c.listen(ctx, in); err != nil {
		return "", nil, err
	}
	c.mu.Lock()
	if held := c.held; held != nil {
		c.mu.Unlock()
		graceful.Wait(ctx, held)
		return c.begin(ctx, in, msg)
	}
	defer c.mu.Unlock()
	deadline, _ := ctx.Deadline()
	msg.Header.Set(wire.Timeout, strconv.FormatInt(max(time.Until(deadline).Milliseconds()+1, 1), 10))
	if c.pending == nil {
		return "", nil, nats.ErrConnectionClosed
	}
	if err := in.sub.Load().Err(); err != nil {
		return "", nil, err
	}
	c.serial++
	token, waiting = strconv.FormatUint(c.serial, 36), &call{subject: msg.Subject, inbox: in, events: make(chan any, 2)}
	c.pending[token] = waiting
	return token, waiting, nil
}

func (c *Caller) end(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, token)
}

func (c *call) next(ctx context.Context) (*nats.Msg, error) {
	select {
	case event := <-c.events:
		if err, failed := event.(error); failed {
			return nil, err
		}
		return event.(*nats.Msg), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Request calls in core mode. ctx must have a deadline.
func (c *Caller) Request(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	token, waiting, err := c.begin(ctx, &c.core, msg)
	if err != nil {
		return nil, err
	}
	defer c.end(token)
	msg.Reply = strings.TrimSuffix(c.core.subject, "*") + token
	if err := c.api.Post(ctx, msg); err != nil {
		return nil, c.api.Explain(err)
	}
	reply, err := waiting.next(ctx)
	if err != nil {
		return nil, err
	}
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return nil, fmt.Errorf("%w: is it running, with rpc.mode core and this prefix?", ErrNoResponder)
	}
	if stream, captured := streamAck(reply); captured {
		return c.awaitRealReply(ctx, waiting, stream)
	}
	return reply, nil
}

// awaitRealReply goes on after a stream has taken a core request. That may be a
// mere observer, but a queue most likely means that the modes do not match.
func (c *Caller) awaitRealReply(ctx context.Context, waiting *call, stream string) (*nats.Msg, error) {
	queue := stream == "" || strings.HasSuffix(stream, "_cmd-stream")
	if !queue {
		info, err := c.api.Stream(ctx, stream)
		queue = err == nil && info.Config.Retention == natsjs.WorkQueuePolicy
	}
	if queue {
		mismatch := fmt.Errorf("%w in core mode: stream %s took it, so the target's rpc.mode is probably jetstream", ErrNoResponder, stream)
		defer time.AfterFunc(mismatchGrace, func() { waiting.notify(mismatch) }).Stop()
	}
	reply, err := waiting.next(ctx)
	if err != nil && !errors.Is(err, ErrNoResponder) {
		err = fmt.Errorf("%w; only stream %s answered, so is the target's rpc.mode jetstream?", err, stream)
	}
	return reply, err
}

// Store calls in JetStream mode. ctx must have a deadline.
func (c *Caller) Store(ctx context.Context, msg *nats.Msg) (link.Ack, *nats.Msg, error) {
	token, waiting, err := c.begin(ctx, &c.stored, msg)
	if err != nil {
		return link.Ack{}, nil, err
	}
	defer c.end(token)
	msg.Header.Set(wire.CorrelationID, token)
	msg.Header.Set(wire.ReplyTo, c.stored.subject)
	ack, err := c.api.Publish(ctx, msg)
	switch {
	case errors.Is(err, link.ErrNoStream):
		return ack, nil, fmt.Errorf("%w in jetstream mode: %w", ErrNoResponder, err)
	case err != nil:
		return ack, nil, err
	case ack.Duplicate && !ack.Resent:
		return ack, nil, fmt.Errorf("%w, and the reply belongs to that call", link.ErrDuplicateID)
	}
	reply, err := waiting.next(ctx)
	return ack, reply, err
}
