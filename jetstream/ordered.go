package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/consume"
	"github.com/jetbind/jetbind/internal/dispatch"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// consumeInOrder starts the loop of the Ordered handlers.
func (l *loop) consumeInOrder(boot context.Context, d *dispatch.Dispatcher) error {
	c := l.connection
	config := l.orderedConsumer()
	d.Attempts, config.MaxDeliver = cmp.Or(config.MaxDeliver, -1), 0

	handlers, cancelHandlers := context.WithCancel(context.WithoutCancel(c.run.life))
	running, stopReading := context.WithCancel(c.run.life)
	l.orderedValves = l.valves()
	await := func() bool { return l.orderedValves.Await(running, l.report) }
	ordered := &consume.Ordered{
		API: *c.api.Load(), Config: config, Tidy: l.stream.Management == Auto, Report: l.report,
		Handle: func(delivery *consume.Delivery) { d.HandleInPlace(handlers, running, delivery, await) },
		Bind: func(ctx context.Context) (*natsjs.StreamInfo, error) {
			snapshot, err := c.rebind(ctx, l.stream)
			return new(snapshot.Streams[l.stream.Name()].StreamInfo), err
		},
	}
	l.lag = ordered.Lag
	done := make(chan struct{})
	l.stop = func(ctx context.Context) error {
		defer cancelHandlers()
		stopReading()
		if graceful.Wait(ctx, done) {
			return nil
		}
		cancelHandlers()
		graceful.Linger(done)
		return fmt.Errorf("an ordered handler was cancelled: %w", context.DeadlineExceeded)
	}
	if err := ordered.Open(boot, new(c.lastSnapshot().Streams[l.stream.Name()].StreamInfo)); err != nil {
		cancelHandlers()
		stopReading()
		return err
	}
	l.report(nil)
	go func() {
		defer close(done)
		if !c.run.awaitBoot() {
			stopReading()
		}
		ordered.Run(running)
	}()
	return nil
}

func (l *loop) orderedConsumer() natsjs.ConsumerConfig {
	c, service := l.connection, l.connection.run.plan.Service
	config := natsjs.ConsumerConfig{
		Name: wire.Identity(service) + "_", AckPolicy: natsjs.AckNonePolicy, MaxDeliver: 5,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	state(&config, c.Ordered.Consumer)
	link.SetFilters(&config, l.stream.OrderedFilters)
	return config
}
