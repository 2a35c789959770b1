// Package service is the two services that the campaign tries to break. They run on
// default settings, and state only what turns a feature on.
//
// With the build tag "released", the package compiles against the last release, and
// has only the paths which that has.
package service

import (
	"context"
	"database/sql"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/schedule"
)

// The contracts that the last release has too.
const (
	Event     jetstream.Event[ledger.Message]        = "single"
	Batch     jetstream.Event[ledger.Message]        = "batched"
	Inbox     jetstream.Event[ledger.Message]        = "booked"
	Delayed   jetstream.Event[ledger.Message]        = "delayed"
	Cancelled jetstream.Event[ledger.Message]        = "cancelled"
	Broadcast jetstream.Broadcast[ledger.Message]    = "announced"
	Ordered   jetstream.Ordered[ledger.Message]      = "logged"
	Command   jetstream.Command[ledger.Message, int] = "echo"
	tick      jetstream.Recurring[ledger.Message]    = "tick"
)

// Config describes one process of a service.
type Config struct {
	// Name is [ledger.Shop] or [ledger.Mail].
	Name    string
	Servers []string
	Mode    jetstream.ManagementMode
	Paths   []ledger.Path
	// Version is how many handlers have been added by deploys.
	Version int
	// Probes is the address on which health is served.
	Probes string
	// Journal is the file for the handlers' records, and Process their number there.
	Journal string
	Process uint32
}

type service struct {
	Config
	module  *jetstream.Module
	journal *ledger.Journal
	db      *sql.DB
	inbox   *inbox.SQL
}

// New returns a service that has not started. For its plan alone, journal and db may be nil.
func New(ctx context.Context, c Config, journal *ledger.Journal, db *sql.DB) (*jetstream.Module, error) {
	s := &service{Config: c, journal: journal, db: db, inbox: new(inbox.SQL)}
	var err error
	s.module, err = jetstream.NewModule(s.moduleConfig())
	if err != nil {
		return nil, err
	}
	if db != nil {
		s.inbox, err = inbox.OpenSQL(ctx, db, inbox.SQLConfig{Scope: c.Name})
		if err != nil {
			return nil, err
		}
	}
	for _, path := range c.Paths {
		for i, receiver := range path.Traits().Receivers {
			if receiver.Service != c.Name {
				continue
			}
			err := s.register(ctx, handler{service: s, path: path, receiver: i})
			if err != nil {
				return nil, err
			}
		}
	}
	return s.module, nil
}

func (s *service) moduleConfig() jetstream.Config {
	cfg := jetstream.Config{Name: s.Name, Servers: s.Servers}
	cfg.Options = []nats.Option{nats.IgnoreDiscoveredServers()} // or it would get around its links
	cfg.Provisioning.Management = s.Mode
	if s.Mode == jetstream.Manual {
		cfg.DLQ = &jetstream.DLQConfig{}
	}
	if s.Name == ledger.Shop {
		cfg.RPC.Mode = jetstream.RPCJetStream
	}
	if s.Name == ledger.Mail && s.has(ledger.Delayed) {
		cfg.Events.Stream.AllowMsgSchedules = new(true)
	}
	s.configureUnreleased(&cfg)
	return cfg
}

func (s *service) has(path ledger.Path) bool { return slices.Contains(s.Paths, path) }

func (s *service) register(ctx context.Context, h handler) error {
	m := s.module
	switch h.path {
	case ledger.Event:
		Event.Handle(m, h.one)
	case ledger.Batch:
		Batch.HandleBatch(m, jetstream.BatchLimits{}, h.many)
	case ledger.Inbox:
		Inbox.HandleBatch(m, jetstream.BatchLimits{}, h.manyOnce())
	case ledger.Delayed:
		Delayed.Handle(m, h.one)
	case ledger.Cancelled:
		Cancelled.Handle(m, h.one)
	case ledger.Broadcast:
		Broadcast.Handle(m, h.one)
	case ledger.Ordered:
		Ordered.Handle(m, h.one)
	case ledger.Command:
		Command.Handle(m, h.echo)
	case ledger.Tick:
		tick.Handle(m, h.one)
		tick.Declare(m, schedule.Spec{When: "@every 1s"}, ledger.Message{})
	default:
		return s.registerUnreleased(ctx, h)
	}
	return nil
}
