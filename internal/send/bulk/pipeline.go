// Package bulk publishes many messages without waiting for each.
package bulk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
)

// The window is how many messages, and how many bytes, may await their acks at once.
const (
	window      = 4000
	windowBytes = 16 << 20
)

// Item is a message to publish, and whom to tell of its outcome.
type Item interface {
	Msg() *nats.Msg
	Done(link.Ack, error)
}

// flight is one try at an item.
type flight struct {
	item   Item
	msg    *nats.Msg
	id     uint64
	era    int
	resent bool
	landed chan<- *flight

	// Written by Finish, and read once the flight has come through landed.
	ack link.Ack
	err error

	over bool // it has come through landed, or been given up on
}

func (f *flight) Subject() string { return f.msg.Subject }

func (f *flight) Finish(reply *nats.Msg, err error) {
	f.err = err
	if err == nil {
		f.ack, f.err = link.ParseAck(reply)
	}
	f.landed <- f
}

// Pipeline sends items in order and settles them in order. One goroutine uses it.
//
// When a try fails, the oldest item alone retries, by the rules of a single publish,
// so that a server in trouble does not get thousands of retries. Once that item is
// stored, a new era begins, and those that failed in the old era are sent again.
type Pipeline struct {
	api    link.API
	landed chan *flight // the flights whose replies have come, in any order
	timer  *time.Timer
	flying []*flight // oldest first
	bytes  int       // of the payloads in flying
	era    int
	// hopeless has the subjects that no stream takes, each with its error.
	hopeless map[string]error
	// aborted is why no more items are sent at all.
	aborted error
}

// NewPipeline returns a pipeline for at most size items.
func NewPipeline(api link.API, size int) *Pipeline {
	return &Pipeline{api: api, landed: make(chan *flight, min(size, window)+1), timer: time.NewTimer(link.AckTimeout), hopeless: map[string]error{}}
}

// Add sends an item. If the window is full, it first settles a part of it, so
// that messages leave in bursts.
func (p *Pipeline) Add(ctx context.Context, item Item) {
	if len(p.flying) >= window || p.bytes >= windowBytes {
		for len(p.flying) > window*7/8 || p.bytes > windowBytes*7/8 {
			p.settleOldest(ctx)
		}
	}
	// Settling is how the pipeline waits for a slow link, and notices a dead one.
	for len(p.flying) > 0 && p.api.Congested() {
		p.settleOldest(ctx)
	}
	p.send(ctx, &flight{item: item, msg: item.Msg(), landed: p.landed})
}

// Wait returns once every item has its outcome. More may be added afterwards.
func (p *Pipeline) Wait(ctx context.Context) {
	for len(p.flying) > 0 {
		p.settleOldest(ctx)
	}
	p.timer.Stop()
}

func (p *Pipeline) send(ctx context.Context, f *flight) {
	err := cmp.Or(p.aborted, ctx.Err(), p.hopeless[f.msg.Subject])
	if err != nil {
		f.item.Done(link.Ack{}, err)
		return
	}
	f.era = p.era
	f.id, err = p.api.Send(f.msg, f)
	f.over = err != nil
	if f.over {
		f.err = err
	}
	p.flying = append(p.flying, f)
	p.bytes += len(f.msg.Data)
}

// isOvertaken reports whether an older item was retried while f was on its way. That
// retry has shown what another try at f would meet.
func (p *Pipeline) isOvertaken(f *flight) bool {
	return f.era < p.era || p.aborted != nil || p.hopeless[f.msg.Subject] != nil
}

func (p *Pipeline) settleOldest(ctx context.Context) {
	f := p.flying[0]
	p.flying[0] = nil
	p.flying = p.flying[1:]
	p.bytes -= len(f.msg.Data)
	p.await(ctx, f)
	switch {
	case f.err == nil:
		f.ack.Resent = f.resent
		f.item.Done(f.ack, nil)
	case p.isOvertaken(f):
		f.resent = true
		p.send(ctx, f)
	default:
		p.retry(ctx, f)
	}
}

// await returns once f has its reply, or has been given up on.
func (p *Pipeline) await(ctx context.Context, f *flight) {
	for !f.over && len(p.landed) > 0 {
		(<-p.landed).over = true
	}
	if f.over {
		return
	}
	patience := link.AckTimeout
	if p.isOvertaken(f) {
		patience = 0 // it has had its time while an older one was retried
	}
	p.timer.Reset(patience)
	for !f.over {
		var err error
		select {
		case landed := <-p.landed:
			landed.over = true
			continue
		case <-p.timer.C:
			err = nats.ErrTimeout
		case <-ctx.Done():
			err = ctx.Err()
		}
		forgotten := p.api.Forget(f.id)
		if forgotten {
			f.err, f.over = err, true
		}
		for !f.over { // its reply is on its way through the channel
			(<-p.landed).over = true
		}
	}
}

// retry settles one item as a single publish would, and learns from it for the rest.
func (p *Pipeline) retry(ctx context.Context, f *flight) {
	ack, err := p.api.Republish(ctx, f.msg, f.err)
	switch {
	case err == nil:
		p.era++
	case errors.Is(err, link.ErrNoStream):
		p.hopeless[f.msg.Subject] = err
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrConnectionClosed):
		p.aborted = fmt.Errorf("given up, as an earlier message failed: %w", err)
	}
	f.item.Done(ack, err)
}
