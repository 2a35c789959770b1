//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

// The shop's entities that faults aim at.
const (
	queue         = ledger.Shop + "__microservice_ev-stream"
	queueConsumer = ledger.Shop + "__microservice_ev-consumer"
)

func dlqOf(service string) string { return service + "__microservice_dlq-stream" }

// site is everything that runs in one campaign.
type site struct {
	options
	out        io.Writer
	dir        string
	random     *rand.Rand
	began      time.Time
	recoveries recoveries

	nodes   []*testbed.Node
	version string           // the servers'
	js      natsjs.JetStream // an operator's, on a plain connection
	paths   []ledger.Path

	db       *sql.DB
	dbLink   *toxiproxy.Proxy // the services' way to the database
	fleet    *fleet
	released string // the services' program on the last release, if they begin with it

	ledger  *ledger.Ledger
	letters letterReader
	load    *load

	// background runs until the site closes.
	background sync.WaitGroup
	closers    []func()
}

func newSite(o options, out io.Writer, dir string) *site {
	return &site{
		options: o, out: out, dir: dir, random: rand.New(rand.NewPCG(o.seed, 0)),
		ledger: ledger.New(), recoveries: recoveries{}, letters: letterReader{last: map[string]uint64{}},
	}
}

func (s *site) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

func (s *site) open(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	err = s.findRelease(ctx)
	if err != nil {
		return err
	}
	err = s.openCluster(self)
	if err != nil {
		return err
	}
	err = s.choosePaths()
	if err != nil {
		return err
	}
	s.fleet = &fleet{dir: s.dir, program: self, journal: filepath.Join(s.dir, "journal")}
	s.began = time.Now()
	for _, step := range []func(context.Context) error{s.openDatabase, s.openServices, s.openLoad, s.startWatching} {
		err := step(ctx)
		if err != nil {
			return err
		}
	}
	return s.awaitRecovery(ctx)
}

func (s *site) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	s.background.Wait()
}

func (s *site) openCluster(self string) (err error) {
	s.nodes, err = testbed.NewCluster(s.dir, "")
	if err != nil {
		return err
	}
	for _, node := range s.nodes {
		if node.Binary == "" {
			node.Binary = self
		}
		s.closers = append(s.closers, node.Stop)
	}
	err = testbed.Found(s.nodes...)
	if err != nil {
		return err
	}
	nc, err := nats.Connect(strings.Join(s.urls(), ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond), nats.PingInterval(time.Second))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, nc.Close)
	s.version = nc.ConnectedServerVersion()
	s.js, err = natsjs.New(nc)
	return err
}

func (s *site) urls() (urls []string) {
	for _, node := range s.nodes {
		urls = append(urls, node.URL())
	}
	return urls
}

// choosePaths says which paths it leaves out, and why.
func (s *site) choosePaths() error {
	var minor int
	_, err := fmt.Sscanf(s.version, "2.%d", &minor)
	if err != nil {
		return fmt.Errorf("read the server's version %q: %w", s.version, err)
	}
	for path := range ledger.Paths {
		traits := path.Traits()
		switch {
		case minor < traits.Server:
			s.say("LEFT OUT: %v, which needs nats-server 2.%d", path, traits.Server)
		case traits.Rows && !s.postgres:
			s.say("LEFT OUT: %v, which needs -postgres", path)
		case path == ledger.Trimmed && s.mode == jetstream.Manual:
			s.say("LEFT OUT: %v, since only Auto trims", path)
		default:
			s.paths = append(s.paths, path)
		}
	}
	return nil
}

func (s *site) has(path ledger.Path) bool { return slices.Contains(s.paths, path) }

func (s *site) openDatabase(ctx context.Context) error {
	if !s.postgres {
		return nil
	}
	dsn, stop, err := testbed.StartPostgres()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, stop)
	s.db, err = sql.Open("pgx", dsn)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { _ = s.db.Close() })
	_, err = s.db.ExecContext(ctx, `CREATE TABLE effects (id bigint, receiver integer)`)
	if err != nil {
		return err
	}
	address, err := url.Parse(dsn)
	if err != nil {
		return errors.New("the database's address is not a URL")
	}
	s.dbLink, err = s.openLink(address.Host)
	if err != nil {
		return err
	}
	address.Host = s.dbLink.Listen
	s.fleet.dsn = address.String()
	return nil
}

// openLink returns a proxy through which a fault can cut, slow or stall connections.
func (s *site) openLink(to string) (*toxiproxy.Proxy, error) {
	owner := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	link := toxiproxy.NewProxy(owner, to, loopback(), to)
	s.closers = append(s.closers, link.Stop)
	return link, link.Start()
}

func loopback() string { return fmt.Sprint("127.0.0.1:", testbed.FreePort()) }

func (s *site) openServices(ctx context.Context) error {
	err := s.provide(ctx, 0)
	if err != nil {
		return err
	}
	for i, name := range []string{ledger.Shop, ledger.Shop, ledger.Shop, ledger.Mail} {
		r := s.fleet.add(fmt.Sprint(name, i+1), service.Config{Name: name, Mode: s.mode, Paths: s.paths, Probes: loopback()})
		if s.released != "" {
			r.program = s.released
		}
		for _, node := range s.nodes {
			link, err := s.openLink(node.Address())
			if err != nil {
				return err
			}
			r.links = append(r.links, link)
			r.config.Servers = append(r.config.Servers, "nats://"+link.Listen)
		}
		s.closers = append(s.closers, func() { r.stop(os.Kill) })
		r.start()
	}
	return nil
}

// provide makes what a Manual service may not, for the given version of the shop.
func (s *site) provide(ctx context.Context, version int) error {
	if s.mode == jetstream.Auto {
		return nil
	}
	for _, name := range []string{ledger.Shop, ledger.Mail} {
		m, err := service.New(ctx, service.Config{Name: name, Servers: s.urls(), Mode: jetstream.Auto, Paths: s.paths, Version: version}, nil, nil)
		if err != nil {
			return err
		}
		needs, err := m.Plan()
		if err != nil {
			return err
		}
		err = insist(ctx, "the streams and consumers are made", func(context.Context) error {
			_, err := provisioning.Apply(ctx, s.js.Conn(), needs.Connections[0])
			return errors.Join(err, s.dropBackfills(ctx))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// dropBackfills deletes the consumers that Apply makes for an added handler. A platform's own
// tools would make none, and a Manual service does not read them.
func (s *site) dropBackfills(ctx context.Context) error {
	for _, name := range wire.BackfillNames(ledger.Shop + "__microservice_broadcast-consumer") {
		err := s.js.DeleteConsumer(ctx, "broadcast-stream", name)
		if err != nil && !errors.Is(err, natsjs.ErrConsumerNotFound) {
			return err
		}
	}
	return nil
}

// awaitCluster returns once every node has caught up.
func (s *site) awaitCluster() (err error) {
	for _, node := range s.nodes {
		err = errors.Join(err, node.AwaitCurrent())
	}
	return err
}

// awaitRecovery returns once every replica is ready, and a new event is handled.
func (s *site) awaitRecovery(ctx context.Context) error {
	err := awaitReady(ctx, s.fleet.replicas...)
	if err != nil {
		return err
	}
	// An event can wait for the redelivery of a pull that was lost, so any of them will do.
	var sent []int
	return await(ctx, "a new event is handled", func() bool {
		if slices.ContainsFunc(sent, s.ledger.Handled) {
			return true
		}
		sent = append(sent, s.load.sendSoon(ctx, ledger.Event, ledger.Sound))
		return false
	})
}
