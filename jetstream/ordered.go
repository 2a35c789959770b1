package jetstream

import (
	"context"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

// consumeInOrder prepares the loop of the Ordered handlers.
func (l *loop) consumeInOrder(boot context.Context, d *dispatch.Dispatcher) error {
	c := l.connection
	stream := c.lastSnapshot().Streams[l.stream.Name()].StreamInfo
	config := l.orderedConsumer(stream.Config.ConsumerLimits)
	l.behind = true

	handlers, cancelHandlers := context.WithCancel(context.WithoutCancel(c.run.life))
	running, stopReading := context.WithCancel(c.run.life)
	l.orderedValves = l.valves()
	await := func() bool { return l.orderedValves.Await(running, l.report) }
	ordered := &consume.Ordered{
		API: *c.api.Load(), Config: config, Tidy: l.stream.Management == Auto, Report: l.report, CaughtUp: l.reportCaughtUp,
		Handle: func(delivery *consume.Delivery) { d.HandleInPlace(handlers, running, delivery, await) },
		Bind: func(ctx context.Context) (*natsjs.StreamInfo, error) {
			snapshot, err := c.rebind(ctx, l.stream)
			return new(snapshot.Streams[l.stream.Name()].StreamInfo), err
		},
	}
	l.lag = ordered.Lag
	var done chan struct{}
	l.begin = func() {
		done = make(chan struct{})
		go func() {
			defer close(done)
			ordered.Run(running)
		}()
	}
	l.stop = func(ctx context.Context) error {
		defer cancelHandlers()
		stopReading()
		if done == nil {
			ordered.Discard(ctx)
			return nil
		}
		if graceful.Wait(ctx, done) {
			return nil
		}
		cancelHandlers()
		graceful.Linger(done)
		return fmt.Errorf("an ordered handler was cancelled: %w", context.DeadlineExceeded)
	}
	err := ordered.Open(boot, &stream)
	if err != nil {
		cancelHandlers()
		stopReading()
		return err
	}
	l.report(nil)
	return nil
}

func (l *loop) orderedConsumer(limits natsjs.StreamConsumerLimits) natsjs.ConsumerConfig {
	c, service := l.connection, l.connection.run.plan.Service
	config := natsjs.ConsumerConfig{
		Name: wire.Identity(service) + "_", AckPolicy: natsjs.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	if limits.InactiveThreshold > 0 {
		config.InactiveThreshold = min(config.InactiveThreshold, limits.InactiveThreshold)
	}
	state(&config, c.Ordered.Consumer)
	config.MaxDeliver = 0 // the service counts the attempts, as it retries in place
	natsconfig.SetFilters(&config, l.stream.OrderedFilters)
	return config
}
