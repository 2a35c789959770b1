//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"runtime/pprof"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

const (
	prefix       = "orders__microservice.ev."
	streamName   = "orders__microservice_ev-stream"
	consumerName = "orders__microservice_ev-consumer"
)

// arena is a race's servers, and a client that sets up each run and judges it.
type arena struct {
	race
	dir     string
	servers []*testbed.Node
	dsn     string // of PostgreSQL, if the race needs it
	js      natsjs.JetStream
	closers []func()
}

func newArena(r race) (a *arena, err error) {
	a = &arena{race: r}
	a.dir, err = os.MkdirTemp("", "jetbind-bench")
	if err != nil {
		return nil, err
	}
	err = a.startServers()
	if err != nil {
		a.close()
		return nil, err
	}
	return a, nil
}

func (a *arena) startServers() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	a.servers = make([]*testbed.Node, 1)
	if a.nodes > 1 {
		a.servers, err = testbed.NewCluster(a.dir, "")
	} else {
		a.servers[0], err = testbed.NewNode(a.dir, "solo", "")
	}
	if err != nil {
		return err
	}
	for _, node := range a.servers {
		if node.Binary == "" {
			node.Binary = self
		}
	}
	return testbed.Found(a.servers...)
}

func (a *arena) close() {
	for _, node := range a.servers {
		node.Stop()
	}
	_ = os.RemoveAll(a.dir)
}

// stage runs a contestant on a fresh stream and consumer, which are jetbind's
// defaults for all of them.
func (a *arena) stage(ctx context.Context, c contestant, scale float64) (s sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	nc, err := nats.Connect(a.servers[0].URL())
	if err != nil {
		return s, err
	}
	defer nc.Close()
	a.js, err = natsjs.New(nc)
	if err != nil {
		return s, err
	}
	m := a.module()
	if a.topic {
		subscribe(m, 1, nil)
	} else {
		jetstream.Event[order](">").Handle(m, func(context.Context, *jetstream.Message[order]) error { return io.EOF })
	}
	plan, err := m.Plan()
	if err == nil {
		_, err = provisioning.Apply(ctx, a.js.Conn(), plan.Connections[0])
	}
	if err == nil {
		s, err = c.run(pprof.WithLabels(ctx, pprof.Labels("contestant", c.name)), a, max(int(float64(c.messages)*scale), 2))
	}
	// A service that still ran would create its stream again as it is being deleted.
	a.endRun()
	return s, errors.Join(err, a.discard(ctx, streamName))
}

// endRun stops what the contestant has started.
func (a *arena) endRun() {
	for _, closer := range a.closers {
		closer()
	}
	a.closers = nil
}

// discard deletes a stream, and waits until its files are gone. The server renames their
// folder, and removes it in the background. If the name is deleted again before that is
// done, the newer files stay, and the next stream of that name would begin with their
// messages and their consumers' positions.
func (a *arena) discard(ctx context.Context, name string) error {
	err := a.js.DeleteStream(ctx, name)
	if err != nil {
		return err
	}
	for {
		folders, err := fs.Glob(os.DirFS(a.dir), "*/jetstream/*/streams/*"+name)
		if err != nil || len(folders) == 0 {
			return err
		}
		waited := backoff.Sleep(ctx, time.Millisecond)
		if !waited {
			return fmt.Errorf("the server has not removed %s: %w", folders[0], ctx.Err())
		}
	}
}

// connect returns a client that lasts for the current run.
func (a *arena) connect() (natsjs.JetStream, error) {
	nc, err := nats.Connect(a.servers[0].URL())
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, nc.Close)
	return natsjs.New(nc)
}

func (a *arena) module() *jetstream.Module {
	cfg := jetstream.Config{
		Name: "orders", Servers: []string{a.servers[0].URL()}, Events: a.events,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}
	if a.topic {
		onTopic(&cfg)
	}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		panic(err) // the races' configs are constants
	}
	return m
}

// start runs m for the current run.
func (a *arena) start(ctx context.Context, m *jetstream.Module) error {
	a.closers = append(a.closers, func() { _ = m.Stop(context.Background()) })
	return m.Start(ctx)
}

// awaitAcked returns once the server says that all the messages are acked.
func (a *arena) awaitAcked(ctx context.Context, messages int) error {
	for {
		c, err := a.js.Consumer(ctx, streamName, consumerName)
		if err != nil {
			return err
		}
		info := c.CachedInfo()
		switch {
		case info.Delivered.Consumer > uint64(messages):
			return fmt.Errorf("%d deliveries of %d messages", info.Delivered.Consumer, messages)
		case info.Delivered.Consumer == uint64(messages) && info.NumAckPending == 0:
			return nil
		}
		time.Sleep(time.Millisecond)
	}
}

// checkStored fails unless the stream holds exactly the messages.
func (a *arena) checkStored(ctx context.Context, messages int) error {
	s, err := a.js.Stream(ctx, streamName)
	if err == nil && s.CachedInfo().State.Msgs != uint64(messages) {
		err = fmt.Errorf("the stream has %d of %d messages", s.CachedInfo().State.Msgs, messages)
	}
	return err
}
