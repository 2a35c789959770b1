package rpc

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrNoResponder means that no service takes the command.
var ErrNoResponder = errors.New("no service answers the command")

// resendLimit is for how long a command is sent again when its stream does not confirm it.
// A command stream remembers an ID for 30 s, and a copy that came later would run again.
const resendLimit = 20 * time.Second

// Caller sends commands over one connection, and matches the replies to them. It does
// not use the link's requests, which end at the first answer: a command that a stream
// also captures is answered twice, by the stream and then by the handler.
type Caller struct {
	api link.API
	// The replies to core commands and to stored ones arrive at different subjects.
	core, stored  inbox
	stopObserving func()

	mu      sync.Mutex
	serial  uint64
	pending map[string]*call // by token; nil once the Caller is closed
	held    chan struct{}    // nil unless new calls must wait until it is closed
}

// inbox is a subscription for replies. It is made at the first call that needs it,
// so that a service which makes none needs no permission for it.
type inbox struct {
	subject     string
	subscribing sync.Mutex
	sub         atomic.Pointer[link.Subscription]
}

// call is a command that waits for its reply.
type call struct {
	// token is what the reply is recognised by.
	token   string
	subject string
	inbox   *inbox
	// answers has room for a stream's ack and the reply.
	answers chan answer
	// stopResending is nil unless the command is being sent again. Caller.mu guards it.
	stopResending func()
}

// answer is a message or an error.
type answer struct {
	msg *nats.Msg
	err error
}

// notify never blocks. A call that has all the answers it can use gets no more.
func (c *call) notify(a answer) {
	select {
	case c.answers <- a:
	default:
	}
}

func (c *call) next(ctx context.Context) (*nats.Msg, error) {
	select {
	case a := <-c.answers:
		return a.msg, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// NewCaller returns a Caller for the service with the given identity.
func NewCaller(api link.API, identity string) *Caller {
	c := &Caller{
		api:     api,
		pending: map[string]*call{},
		core:    inbox{subject: api.Conn.NewInbox() + ".*"},
		stored:  inbox{subject: identity + "." + nuid.Next()},
	}
	c.stopObserving = api.Observe(c.onEvent)
	return c
}

// Close fails the calls that are waiting.
func (c *Caller) Close() {
	c.stopObserving()
	c.mu.Lock()
	for _, waiting := range c.pending {
		waiting.notify(answer{err: nats.ErrConnectionClosed})
	}
	c.pending = nil
	c.mu.Unlock()
	for _, in := range []*inbox{&c.core, &c.stored} {
		sub := in.sub.Load()
		if sub != nil {
			sub.Close()
		}
	}
}

// Hold keeps new calls back until release is called. It returns once those under
// way have their replies, or when ctx ends.
func (c *Caller) Hold(ctx context.Context) (release func()) {
	held := make(chan struct{})
	c.mu.Lock()
	c.held = held
	c.mu.Unlock()
	for ctx.Err() == nil && !c.isIdle() {
		backoff.Sleep(ctx, time.Millisecond)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held = nil
		close(held)
	}
}

func (c *Caller) isIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pending) == 0
}

// onEvent fails the calls that a denied permission leaves without hope of a reply.
func (c *Caller) onEvent(err error) {
	denied, isDenial := errors.AsType[*link.DeniedError](err)
	if !isDenial {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, waiting := range c.pending {
		needed := waiting.subject
		if denied.Subscribe {
			needed = waiting.inbox.subject
		}
		if needed == denied.Subject {
			waiting.notify(answer{err: denied})
		}
	}
}

func (c *Caller) onReply(msg *nats.Msg) {
	token := msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]
	if msg.Subject == c.stored.subject {
		token = msg.Header.Get(wire.CorrelationID)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	waiting := c.pending[token]
	if waiting == nil {
		return
	}
	waiting.notify(answer{msg: msg})
	if waiting.stopResending != nil {
		waiting.stopResending()
	}
}

// listen subscribes to an inbox at its first use.
func (c *Caller) listen(ctx context.Context, in *inbox) error {
	if in.sub.Load() != nil {
		return nil
	}
	return link.Within(ctx, func() error {
		in.subscribing.Lock()
		defer in.subscribing.Unlock()
		if in.sub.Load() != nil {
			return nil
		}
		sub, err := c.api.Listen(link.Interest{Subject: in.subject, Handler: c.onReply})
		in.sub.Store(sub)
		return err
	})
}

// begin registers a call, and tells the handler how long it has. ctx has a deadline.
func (c *Caller) begin(ctx context.Context, in *inbox, msg *nats.Msg) (*call, error) {
	err := errors.Join(ctx.Err(), c.api.AwaitConnection(ctx))
	if err != nil {
		return nil, err
	}
	err = c.listen(ctx, in)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	held := c.held
	if held != nil {
		c.mu.Unlock()
		graceful.Wait(ctx, held)
		return c.begin(ctx, in, msg)
	}
	defer c.mu.Unlock()
	if c.pending == nil {
		return nil, nats.ErrConnectionClosed
	}
	err = in.sub.Load().Err()
	if err != nil {
		return nil, err
	}
	// The time is rounded up, so that the handler does not give up before its caller.
	deadline, _ := ctx.Deadline()
	milliseconds := max(time.Until(deadline).Milliseconds()+1, 1)
	msg.Header.Set(wire.Timeout, strconv.FormatInt(milliseconds, 10))

	c.serial++
	waiting := &call{token: strconv.FormatUint(c.serial, 36), subject: msg.Subject, inbox: in, answers: make(chan answer, 2)}
	c.pending[waiting.token] = waiting
	return waiting, nil
}

func (c *Caller) end(finished *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, finished.token)
}

// Request sends a command over core NATS, and returns its reply. ctx must have a deadline.
func (c *Caller) Request(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	waiting, err := c.begin(ctx, &c.core, msg)
	if err != nil {
		return nil, err
	}
	defer c.end(waiting)
	msg.Reply = strings.TrimSuffix(c.core.subject, "*") + waiting.token
	err = c.api.Post(ctx, msg)
	if err != nil {
		return nil, c.api.Explain(err)
	}
	reply, err := waiting.next(ctx)
	if err != nil {
		return nil, err
	}
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return nil, fmt.Errorf("%w: is it running, with rpc.mode core and this prefix?", ErrNoResponder)
	}
	stream, isAck := streamAck(reply)
	if isAck {
		return waiting.afterCapture(ctx, stream, c.isQueue(ctx, stream))
	}
	return reply, nil
}

// Store puts a command in the target's stream, and returns the stream's ack and the
// handler's reply. ctx must have a deadline.
func (c *Caller) Store(ctx context.Context, msg *nats.Msg) (link.Ack, *nats.Msg, error) {
	waiting, err := c.begin(ctx, &c.stored, msg)
	if err != nil {
		return link.Ack{}, nil, err
	}
	defer c.end(waiting)
	msg.Header.Set(wire.CorrelationID, waiting.token)
	msg.Header.Set(wire.ReplyTo, c.stored.subject)
	ack, err := c.api.PublishOnce(ctx, msg)
	if err != nil {
		ack, err = c.resend(ctx, waiting, msg, err)
	}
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

// resend goes on with a command whose first try failed with err. A reply proves that the
// command was stored, so it ends the tries with no error and an empty ack.
func (c *Caller) resend(ctx context.Context, waiting *call, msg *nats.Msg, err error) (link.Ack, error) {
	resending, stop := context.WithTimeout(ctx, resendLimit)
	defer stop()
	c.mu.Lock()
	waiting.stopResending = stop
	c.mu.Unlock()
	if len(waiting.answers) > 0 {
		return link.Ack{}, nil
	}
	ack, err := c.api.RepublishUnique(resending, msg, err)
	if errors.Is(err, link.ErrInDoubt) {
		<-resending.Done() // Only a reply can settle the doubt.
	}
	switch {
	case err == nil, len(waiting.answers) > 0:
		return ack, nil
	case errors.Is(err, link.ErrInDoubt) && ctx.Err() != nil:
		return ack, ctx.Err()
	case resending.Err() != nil && ctx.Err() == nil:
		return ack, fmt.Errorf("its stream did not confirm the command within %v, so it may or may not run: %w", resendLimit, err)
	}
	return ack, err
}
