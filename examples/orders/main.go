// Orders runs one service twice: first owning its infrastructure, then bound to
// a platform team's. It uses NATS_URL, or else an embedded server, and deletes
// what it made before it ends.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

func main() {
	slog.SetDefault(demo.Logger())
	err := run()
	if err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	url, stopServer, err := demo.Server()
	if err != nil {
		return err
	}
	defer stopServer()

	// Every name has this run's own suffix, so nothing else on the server is touched.
	name := "orders-" + strings.ToLower(rand.Text()[:6])
	team, err := newPlatform(url, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, team.cleanUp()) }()

	cfg := jetstream.Config{Name: name, Servers: []string{url}}
	cfg.Events.Retry = []time.Duration{100 * time.Millisecond}
	err = owning(ctx, cfg, team)
	if err != nil {
		return err
	}
	return bound(ctx, cfg, team)
}

func owning(ctx context.Context, cfg jetstream.Config, team *platform) (err error) {
	step("1. Auto: the service creates what it needs")
	cfg.Events.Stream.MaxBytes = new(int64(streamBytes))
	cfg.DLQ = &jetstream.DLQConfig{Stream: jetstream.StreamConfig{MaxBytes: new(int64(streamBytes))}}
	s, err := newService(cfg)
	if err != nil {
		return err
	}
	err = team.deleteLater(s.Module)
	if err != nil {
		return err
	}
	err = s.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Stop(context.Background())) }()
	return s.sendAndAwait(ctx, orderCreated, order{ID: "A-1", Cents: 1250}, jetstream.Acked)
}

func bound(ctx context.Context, cfg jetstream.Config, team *platform) (err error) {
	step("2. Manual: the same handlers, on infrastructure that does not fit")
	cfg.Provisioning.Management = jetstream.Manual
	cfg.Events.SubjectPrefix = team.prefix
	cfg.Events.Stream.Name = team.stream
	cfg.Events.Consumer.DurableName = consumer
	cfg.DLQ = &jetstream.DLQConfig{Stream: jetstream.StreamConfig{Name: team.dlq}}
	s, err := newService(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Stop(context.Background())) }()
	err = team.provisionBadly(ctx)
	if err != nil {
		return err
	}
	err = s.Start(ctx)
	refusal, ok := errors.AsType[*binder.Error](err)
	if !ok {
		return errors.Join(errors.New("the binder did not refuse the boot"), err)
	}
	fmt.Println(refusal)

	step("3. The platform team mends it, and the service binds")
	err = team.mend(ctx)
	if err != nil {
		return err
	}
	err = s.Start(ctx)
	if err != nil {
		return err
	}
	err = s.sendAndAwait(ctx, orderCancelled, order{ID: "B-1"}, jetstream.Acked)
	if err != nil {
		return err
	}

	step("4. A poison order uses up its attempts and reaches the DLQ")
	err = s.sendAndAwait(ctx, orderCreated, order{ID: "B-2", Cents: -1}, jetstream.DeadLettered)
	if err != nil {
		return err
	}
	err = team.printDeadLetter(ctx)
	if err != nil {
		return err
	}
	return outage(ctx, s, team)
}

func outage(ctx context.Context, s *service, team *platform) error {
	step("5. The consumer is deleted; an order waits in the stream")
	err := team.deleteConsumer(ctx)
	if err != nil {
		return err
	}
	err = await(ctx, s.loopStates, jetstream.LoopWaiting)
	if err != nil {
		return err
	}
	fmt.Println("ready:", s.Health().Ready)
	_, err = orderCreated.Publish(ctx, s.self, order{ID: "B-3", Cents: 990})
	if err != nil {
		return err
	}

	step("6. The consumer is restored, and work resumes without a restart")
	err = team.provisionConsumer(ctx, "order.*")
	if err != nil {
		return err
	}
	err = errors.Join(await(ctx, s.loopStates, jetstream.LoopConsuming), await(ctx, s.outcomes, jetstream.Acked))
	if err != nil {
		return err
	}
	fmt.Println("ready:", s.Health().Ready)
	return nil
}

func step(title string) { fmt.Printf("\n== %s\n\n", title) }
