package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type devCommand struct {
	Plans planFlags `embed:"" group:"The service"`

	Port  uint16 `default:"4222" help:"The port on 127.0.0.1; 0 takes a free one. Further connections get the next ports."`
	Store string `placeholder:"DIR" help:"Keep the messages here between runs. By default they go when the server stops."`
	JSON  bool   `help:"Print the servers' URLs as JSON, by connection."`
}

func (*devCommand) Help() string {
	return `The server listens on loopback, without a login, until it is interrupted. With plans it first gets their streams and consumers, so that a bind-only service can start. Each connection gets a server of its own.

Examples:

  jetbind dev
  jetbind dev --plan orders.plan.json --plan billing.plan.json
  jetbind dev --plan orders.plan.json --store .nats --port 4333`
}

func (c *devCommand) Run(ctx context.Context, t *terminal) error {
	needs, err := c.needs(t)
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	store := c.Store
	if store == "" {
		store, err = os.MkdirTemp("", "jetbind-dev-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(store) }()
	}
	var urls []string
	for i, connection := range needs {
		s, err := c.start(t, i, filepath.Join(store, connection.Name), connection.Domain)
		if err != nil {
			return err
		}
		defer embedded.Stop(s)
		err = furnish(ctx, t, s.ClientURL(), connection)
		if err != nil {
			return err
		}
		urls = append(urls, s.ClientURL())
	}
	err = c.announce(t, needs, urls)
	if err != nil {
		return err
	}
	t.note("nats-server %s is ready; Ctrl-C stops it", server.VERSION)
	<-ctx.Done()
	return nil
}

// needs has an entry for each server.
func (c *devCommand) needs(t *terminal) ([]plan.Connection, error) {
	if !c.Plans.given() {
		return []plan.Connection{{Name: "default"}}, nil
	}
	systems, err := c.Plans.systems(t)
	if err != nil {
		return nil, err
	}
	if int(c.Port)+len(systems)-1 > math.MaxUint16 {
		return nil, fmt.Errorf("--port leaves no room for %d servers", len(systems))
	}
	var needs []plan.Connection
	for _, s := range systems {
		err := s.conflicts()
		if err != nil {
			return nil, err
		}
		needs = append(needs, s.needs())
	}
	return needs, nil
}

func (c *devCommand) start(t *terminal, index int, dir, domain string) (*server.Server, error) {
	defer t.progress("starting nats-server")()
	opts := embedded.Options(dir)
	opts.JetStreamDomain = domain
	if c.Port != 0 {
		opts.Port = int(c.Port) + index
	}
	s, err := embedded.Start(opts)
	if err != nil {
		return nil, fmt.Errorf("%w\nanother --port or --store may help", err)
	}
	return s, nil
}

// furnish creates the streams and consumers on a server that was just started.
func furnish(ctx context.Context, t *terminal, url string, needs plan.Connection) error {
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()
	for _, s := range needs.Streams {
		if s.Management == plan.Auto && s.Config.Replicas > 1 {
			t.note("stream %s is Auto with %d replicas, which one server cannot give: run the service with num_replicas 1", s.Name(), s.Config.Replicas)
		}
	}
	changes, err := provision.Apply(ctx, nc, onOneServer(needs))
	for _, change := range changes {
		t.note("%s", change)
	}
	return err
}

// onOneServer makes every entity the command's to provision, without a cluster.
// A Manual stream is as the exports write it, so that it behaves as in production.
func onOneServer(needs plan.Connection) plan.Connection {
	local := plan.Connection{Name: needs.Name, Management: plan.Auto, Domain: needs.Domain, PruneFilters: true, Publications: needs.Publications}
	exported, _ := iac.Streams(needs) // A log that only grows does no harm on a laptop.
	for _, s := range iac.Merged(needs).Streams {
		i := slices.IndexFunc(exported, func(e iac.Stream) bool { return e.Name() == s.Name() })
		if s.Management == plan.Manual && i >= 0 {
			s.Config = exported[i].Config
		}
		s.Management, s.Config.Replicas, s.Config.Placement = plan.Auto, 1, nil
		local.Streams = append(local.Streams, s)
	}
	for _, s := range needs.Subscriptions {
		if s.Consumer != nil {
			s.Consumer = new(*s.Consumer)
			s.Consumer.Management, s.Consumer.Config.Replicas = plan.Auto, 0
		}
		local.Subscriptions = append(local.Subscriptions, s)
	}
	return local
}

// announce prints the URLs, which a script may take as the sign that all is ready.
func (c *devCommand) announce(t *terminal, needs []plan.Connection, urls []string) error {
	byName := map[string]string{}
	var rows [][]string
	for i, url := range urls {
		byName[needs[i].Name] = url
		rows = append(rows, []string{safe(needs[i].Name), url})
	}
	switch {
	case c.JSON:
		return t.printJSON(byName, "")
	case len(urls) == 1:
		return t.print(urls[0] + "\n")
	}
	return t.print(table(rows))
}
