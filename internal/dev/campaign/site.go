//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// patience is how long anything may take before the campaign fails.
const patience = 2 * time.Minute

// site is everything that runs in one half of the campaign.
type site struct {
	options
	mode           jetstream.ManagementMode
	dir, self, dsn string
	random         *rand.Rand
	ledger         ledger

	nodes     []*testbed.Node
	services  []*replica
	db        *sql.DB
	js        natsjs.JetStream // the platform team's
	needs     plan.Connection
	publisher *jetstream.Module
	closers   []func()
}

func newSite(o options, mode jetstream.ManagementMode, dir string) *site {
	return &site{options: o, mode: mode, dir: dir, random: rand.New(rand.NewPCG(o.seed, uint64(len(mode))))}
}

func (s *site) open(ctx context.Context) (err error) {
	s.self, err = os.Executable()
	if err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{s.openDatabase, s.openCluster, s.openService} {
		err := step(ctx)
		if err != nil {
			return err
		}
	}
	return s.awaitRecovery(ctx)
}

func (s *site) openDatabase(ctx context.Context) error {
	if !s.postgres {
		return nil
	}
	dsn, stop, err := testbed.StartPostgres()
	if err != nil {
		return err
	}
	s.dsn, s.closers = dsn, append(s.closers, stop)
	s.db, err = sql.Open("pgx", dsn)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { _ = s.db.Close() })
	_, err = s.db.ExecContext(ctx, `CREATE TABLE effects (id bigint)`)
	return err
}

func (s *site) openCluster(ctx context.Context) (err error) {
	s.nodes, err = testbed.NewCluster(s.dir, "")
	if err != nil {
		return err
	}
	var urls []string
	for _, node := range s.nodes {
		if node.Binary == "" {
			node.Binary = s.self
		}
		s.closers, urls = append(s.closers, node.Stop), append(urls, node.URL())
	}
	err = testbed.Found(s.nodes...)
	if err != nil {
		return err
	}
	nc, err := nats.Connect(strings.Join(urls, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond), nats.PingInterval(time.Second))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, nc.Close)
	s.js, err = natsjs.New(nc)
	if err != nil {
		return err
	}
	s.publisher, err = jetstream.NewModule(jetstream.Config{Name: "load", Servers: urls, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { _ = s.publisher.Stop(context.Background()) })
	return s.publisher.Start(ctx)
}

func (s *site) openService(ctx context.Context) error {
	m, err := newService(ctx, replicaConfig{Servers: []string{s.nodes[0].URL()}, Mode: jetstream.Auto}, nil)
	if err != nil {
		return err
	}
	needs, err := m.Plan()
	if err != nil {
		return err
	}
	s.needs = needs.Connections[0]
	for err = s.provide(ctx); err == nil && len(s.services) < s.replicas; {
		err = s.addReplica()
	}
	return err
}

// provide makes what a Manual service may not.
func (s *site) provide(ctx context.Context) error {
	if s.mode == jetstream.Auto {
		return nil
	}
	return insist(ctx, "the platform's entities are made", func(ctx context.Context) error {
		_, err := provisioning.Apply(ctx, s.js.Conn(), s.needs)
		return err
	})
}

func (s *site) close() {
	for _, r := range s.services {
		r.stop(os.Kill)
		for _, link := range r.links {
			link.Stop()
		}
	}
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *site) awaitCluster() (err error) {
	for _, node := range s.nodes {
		err = errors.Join(err, node.AwaitCurrent())
	}
	return err
}

// awaitRecovery returns once every replica is ready, and a new message is handled.
func (s *site) awaitRecovery(ctx context.Context) error {
	ready := func() error {
		return await(ctx, patience, "every replica is ready", func() bool {
			return !slices.ContainsFunc(s.services, func(r *replica) bool { return !r.health().Ready })
		})
	}
	err := ready()
	if err != nil {
		return err
	}
	var id int
	err = insist(ctx, "a message is stored", func(ctx context.Context) error {
		id = s.ledger.open(false)
		return s.publish(ctx, posting{ID: id})
	})
	if err != nil {
		return err
	}
	return errors.Join(await(ctx, patience, "a new message is handled", func() bool { return s.ledger.hasRun(id) }), ready())
}

func await(ctx context.Context, limit time.Duration, what string, condition func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !condition() {
		if !backoff.Sleep(ctx, 25*time.Millisecond) {
			return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
		}
	}
	return nil
}

// insist repeats a request to a cluster that may be electing.
func insist(ctx context.Context, what string, try func(context.Context) error) (last error) {
	err := await(ctx, patience, what, func() bool {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		last = try(ctx)
		return last == nil
	})
	if err != nil {
		return errors.Join(err, last)
	}
	return nil
}
