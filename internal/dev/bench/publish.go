//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/jetstream"
)

// order is about 250 bytes of JSON.
type order struct {
	ID        string    `json:"id"`
	CreatedAt time.Time `json:"created_at"`
	Customer  customer  `json:"customer"`
	Items     []item    `json:"items"`
	Note      string    `json:"note,omitempty"`
}

type customer struct {
	ID    int    `json:"id"`
	Name  string `json:"name"`
	Email string `json:"email"`
}

type item struct {
	SKU      string  `json:"sku"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
}

var (
	events = []jetstream.Event[order]{
		"order.created", "order.paid", "order.packed", "order.shipped",
		"order.delivered", "order.returned", "order.refunded", "order.closed",
	}
	items = []item{{"SKU-100001", 2, 19.99}, {"SKU-200002", 1, 5.5}}
)

func newOrder(i int) order {
	return order{
		ID: "order-" + strconv.Itoa(1e8+i), CreatedAt: time.Unix(1.9e9+int64(i), 0).UTC(),
		Customer: customer{1e6 + i, "Example Customer", "customer@example.com"}, Items: items,
	}
}

// natsMsg has the headers that jetbind sends.
func natsMsg(i, padding int) *nats.Msg {
	o := newOrder(i)
	o.Note = strings.Repeat("x", padding)
	data, _ := json.Marshal(o)
	subject := prefix + string(events[i%len(events)])
	return &nats.Msg{Subject: subject, Data: data, Header: nats.Header{
		"x-subject": {subject}, "x-caller-name": {"orders__microservice"}, "Nats-Msg-Id": {nuid.Next()},
	}}
}

// fill is also the baseline of bulk publishing. It keeps no futures.
func fill(ctx context.Context, js natsjs.JetStream, messages, padding int) error {
	return publishAll(ctx, js, messages, min(4000, 1+(16<<20)/(padding+1)), func(i int) *nats.Msg { return natsMsg(i, padding) })
}

func publishAll(ctx context.Context, js natsjs.JetStream, messages, window int, message func(int) *nats.Msg) error {
	var once sync.Once
	var failure error
	js, err := natsjs.New(js.Conn(), natsjs.WithPublishAsyncMaxPending(window),
		natsjs.WithPublishAsyncErrHandler(func(_ natsjs.JetStream, _ *nats.Msg, err error) { once.Do(func() { failure = err }) }))
	for i := 0; i < messages && err == nil; i++ {
		_, err = js.PublishMsgAsync(message(i), natsjs.WithStallWait(time.Minute))
	}
	if err != nil {
		return err
	}
	select {
	case <-js.PublishAsyncComplete():
	case <-ctx.Done():
	}
	once.Do(func() { failure = ctx.Err() })
	return failure
}

func natsAsync(ctx context.Context, a *arena, messages int) (sample, error) {
	s, err := measure(ctx, messages, func() error { return fill(ctx, a.js, messages, 0) })
	return s, errors.Join(err, a.checkStored(ctx, messages))
}

func jetbindBulk(ctx context.Context, a *arena, messages int) (sample, error) {
	m := a.module()
	err := a.start(ctx, m)
	if err != nil {
		return sample{}, err
	}
	s, err := measure(ctx, messages, func() error {
		var bulk jetstream.Bulk
		for i := range messages {
			events[i%len(events)].Add(&bulk, newOrder(i))
		}
		_, err := bulk.Publish(ctx, m.Target("orders"))
		return err
	})
	return s, errors.Join(err, a.checkStored(ctx, messages))
}

// sender sets up, and returns what sends message i and waits for its answer.
type sender func(ctx context.Context, a *arena) (func(i int) error, error)

func concurrently(goroutines int, setUp sender) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (sample, error) {
		send, err := setUp(ctx, a)
		if err != nil {
			return sample{}, err
		}
		latencies, errs := make([]time.Duration, messages), make([]error, goroutines)
		s, err := measure(ctx, messages, func() error {
			var wg sync.WaitGroup
			for g := range goroutines {
				wg.Go(func() {
					for i := g; i < messages && errs[g] == nil; i += goroutines {
						began := time.Now()
						errs[g] = send(i)
						latencies[i] = time.Since(began)
					}
				})
			}
			wg.Wait()
			return errors.Join(errs...)
		})
		s.latencies = latencies
		return s, err
	}
}

func jetbindPublisher(ctx context.Context, a *arena) (func(int) error, error) {
	m := a.module()
	orders := m.Target("orders")
	return func(i int) error {
		_, err := events[i%len(events)].Publish(ctx, orders, newOrder(i))
		return err
	}, a.start(ctx, m)
}

func natsPublisher(ctx context.Context, a *arena) (func(int) error, error) {
	return func(i int) error {
		_, err := a.js.PublishMsg(ctx, natsMsg(i, 0))
		return err
	}, nil
}

func jetbindCaller(ctx context.Context, a *arena) (func(int) error, error) {
	const echo jetstream.Command[order, order] = "echo"
	service, caller := a.module(), a.module()
	echo.Handle(service, func(_ context.Context, msg *jetstream.Message[order]) (order, error) { return msg.Data, nil })
	orders := caller.Target("orders")
	return func(i int) error {
		_, err := echo.Call(ctx, orders, newOrder(i))
		return err
	}, errors.Join(a.start(ctx, service), a.start(ctx, caller))
}

func natsCaller(ctx context.Context, a *arena) (func(int) error, error) {
	const subject = "orders__microservice.cmd.echo"
	service, err := a.connect()
	if err != nil {
		return nil, err
	}
	_, err = service.Conn().QueueSubscribe(subject, "orders", func(msg *nats.Msg) {
		var o order
		if json.Unmarshal(msg.Data, &o) == nil {
			data, _ := json.Marshal(o)
			_ = msg.Respond(data) // the caller fails without it
		}
	})
	return func(i int) error {
		data, _ := json.Marshal(newOrder(i))
		reply, err := a.js.Conn().RequestWithContext(ctx, subject, data)
		if err != nil {
			return err
		}
		return json.Unmarshal(reply.Data, new(order))
	}, errors.Join(err, service.Conn().Flush())
}
