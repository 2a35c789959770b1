//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/jetstream"
)

// load is what the messages and their handler are like.
type load struct {
	workers int
	work    time.Duration
	padding int
}

// consumer starts to call handle for each message, until the run ends.
type consumer func(ctx context.Context, a *arena, workers int, handle func(*order)) error

func withJetbind(patterns int) consumer {
	return func(ctx context.Context, a *arena, _ int, handle func(*order)) error {
		m := a.module()
		register(m, patterns, handle)
		return a.start(ctx, m)
	}
}

// register adds the race's own handler, and others for patterns that stay silent.
func register(m *jetstream.Module, patterns int, handle func(*order)) {
	handler := func(_ context.Context, msg *jetstream.Message[order]) error {
		handle(&msg.Data)
		return nil
	}
	jetstream.Event[order]("order.*").Handle(m, handler)
	for i := 1; i < patterns; i++ {
		shapes := []string{"order.kind%d", "thing%d.*", "order.*.detail%d", "area%d.>"}
		jetstream.Event[order](fmt.Sprintf(shapes[i%len(shapes)], i)).Handle(m, handler)
	}
}

func (a *arena) bind(ctx context.Context) (natsjs.Consumer, error) {
	js, err := a.connect()
	if err != nil {
		return nil, err
	}
	return js.Consumer(ctx, streamName, consumerName)
}

// withConsume is the loop that an expert writes: a pool of workers, async acks,
// pulls large enough for the pool, and a heartbeat that cuts a stall short.
func withConsume(decode func([]byte, any) error) consumer {
	return func(ctx context.Context, a *arena, workers int, handle func(*order)) error {
		c, err := a.bind(ctx)
		if err != nil {
			return err
		}
		work := make(chan natsjs.Msg, workers)
		consuming, err := c.Consume(func(msg natsjs.Msg) { work <- msg },
			natsjs.PullMaxMessages(max(workers, natsjs.DefaultMaxMessages)), natsjs.PullHeartbeat(time.Second))
		if err != nil {
			return err
		}
		for range workers {
			go func() {
				for msg := range work {
					handleOne(msg, decode, handle)
				}
			}()
		}
		closed := consuming.Closed()
		a.closers = append(a.closers, func() {
			consuming.Stop()
			<-closed
			close(work)
		})
		return nil
	}
}

func handleOne(msg natsjs.Msg, decode func([]byte, any) error, handle func(*order)) {
	var o order
	if decode(msg.Data(), &o) == nil {
		handle(&o)
		_ = msg.Ack() // the run does not end without it
	}
}

func withFetch(ctx context.Context, a *arena, _ int, handle func(*order)) error {
	c, err := a.bind(ctx)
	if err != nil {
		return err
	}
	go func() {
		for {
			batch, err := c.Fetch(1)
			if err != nil {
				return
			}
			for msg := range batch.Messages() {
				handleOne(msg, json.Unmarshal, handle)
			}
		}
	}()
	return nil
}

// withoutDecoding does the least that drains a consumer through nats.go.
func withoutDecoding(_ context.Context, a *arena, _ int, handle func(*order)) error {
	js, err := a.connect()
	if err != nil {
		return err
	}
	const batch = 500
	nc, inbox := js.Conn(), nats.NewInbox()
	pull := func() error {
		return nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+streamName+"."+consumerName, inbox, fmt.Append(nil, batch))
	}
	var unacked []string
	received := 0
	_, err = nc.Subscribe(inbox, func(msg *nats.Msg) {
		if msg.Reply == "" {
			return
		}
		handle(nil)
		unacked = append(unacked, msg.Reply)
		if len(unacked) == 100 || strings.HasSuffix(msg.Reply, ".0") {
			for _, subject := range unacked {
				_ = nc.Publish(subject, nil) // the run does not end without it
			}
			unacked = unacked[:0]
		}
		received++
		if received%batch == 0 {
			_ = pull()
		}
	})
	return errors.Join(err, pull(), pull(), pull(), pull())
}

// drain fills the stream, and times a consumer on that backlog.
func drain(l load, start consumer) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (sample, error) {
		err := fill(ctx, a.js, messages, l.padding)
		if err != nil {
			return sample{}, err
		}
		return timeDrain(ctx, a, messages, l, start)
	}
}

// timeDrain times a consumer from its start until the server has every ack.
func timeDrain(ctx context.Context, a *arena, messages int, l load, start consumer) (sample, error) {
	var handled atomic.Int64
	done := make(chan struct{})
	return measure(ctx, messages, func() error {
		err := start(ctx, a, l.workers, func(*order) {
			if l.work > 0 {
				time.Sleep(l.work)
			}
			if handled.Add(1) == int64(messages) {
				close(done)
			}
		})
		if err != nil {
			return err
		}
		select {
		case <-done:
		case <-ctx.Done():
		}
		return a.awaitAcked(ctx, messages)
	})
}

// trickle times each message from before its publish until its handler runs.
func trickle(start consumer) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (s sample, err error) {
		arrived := make(chan time.Time, 1)
		err = start(ctx, a, instant.workers, func(*order) { arrived <- time.Now() })
		if err != nil {
			return s, err
		}
		for i := range messages {
			time.Sleep(500 * time.Microsecond)
			msg, sent := natsMsg(i, 0), time.Now()
			_, err := a.js.PublishMsg(ctx, msg)
			if err != nil {
				return s, err
			}
			select {
			case at := <-arrived:
				s.latencies = append(s.latencies, at.Sub(sent))
			case <-ctx.Done():
				return s, ctx.Err()
			}
		}
		return s, a.awaitAcked(ctx, messages)
	}
}

// idle watches a consumer that gets no message, for so many milliseconds.
func idle(start consumer) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, millis int) (sample, error) {
		before := runtime.NumGoroutine()
		err := start(ctx, a, instant.workers, func(*order) {})
		if err != nil {
			return sample{}, err
		}
		s := sample{cpu: -processCPU(), elapsed: time.Duration(millis) * time.Millisecond}
		time.Sleep(s.elapsed)
		s.cpu, s.goroutines = s.cpu+processCPU(), runtime.NumGoroutine()-before
		return s, nil
	}
}
