package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// planFlags name the services that a command is about.
type planFlags struct {
	Plan       []string `short:"p" placeholder:"FILE" sep:"none" help:"A service's plan file, or - for standard input. Repeat it for several services."`
	Connection []string `placeholder:"NAME" help:"Which of a plan's connections to take. Give several names if the plans call one NATS system differently."`

	Config    term     `placeholder:"FILE" help:"A service's config, which with its handlers' patterns stands in for a plan file."`
	Event     []string `placeholder:"PATTERN" help:"With --config: the events that it handles."`
	Command   []string `placeholder:"PATTERN" help:"With --config: the commands."`
	Broadcast []string `placeholder:"PATTERN" help:"With --config: the broadcasts."`
	Ordered   []string `placeholder:"PATTERN" help:"With --config: the ordered messages."`
	Recurring []string `placeholder:"PATTERN" help:"With --config: the ticks of schedules."`
}

var errNoPlan = errors.New("name the service with --plan FILE, or with --config FILE and its handlers' patterns")

func (f planFlags) given() bool {
	return len(f.Plan)+len(f.Connection) > 0 || f.Config != "" || f.hasPatterns()
}

func (f planFlags) hasPatterns() bool {
	return len(slices.Concat(f.Event, f.Command, f.Broadcast, f.Ordered, f.Recurring)) > 0
}

// plans reads the plans that the flags name. It is an error if there is none.
func (f planFlags) plans(t *terminal) ([]plan.Plan, error) {
	var plans []plan.Plan
	for _, path := range f.Plan {
		p, err := readFile(t, path, provisioning.ReadPlan)
		if err != nil {
			return nil, err
		}
		plans = append(plans, p)
	}
	switch {
	case f.Config != "":
		p, err := f.planOfConfig()
		if err != nil {
			return nil, err
		}
		plans = append(plans, p)
	case f.hasPatterns():
		return nil, errors.New("patterns go with --config; a plan file has its own")
	case len(plans) == 0:
		return nil, errNoPlan
	}
	seen := map[string]bool{}
	for _, p := range plans {
		if seen[p.Service] {
			return nil, fmt.Errorf("two of the plans are of service %s; give one for each service", p.Service)
		}
		seen[p.Service] = true
	}
	return plans, nil
}

func (f planFlags) planOfConfig() (plan.Plan, error) {
	cfg, err := jetstream.LoadConfig(string(f.Config))
	if err != nil {
		return plan.Plan{}, err
	}
	if len(cfg.Servers)+len(cfg.Connections) == 0 {
		cfg.Servers = []string{nats.DefaultURL} // A Module needs an address, though its plan has none.
	}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return plan.Plan{}, fmt.Errorf("%s: %w", f.Config, err)
	}
	if !f.hasPatterns() && len(cfg.Targets) == 0 {
		return plan.Plan{}, errors.New("a config does not say what the service handles; add --event, --command, --broadcast, --ordered or --recurring")
	}
	var on jetstream.HandleOption
	for _, name := range f.Connection {
		_, isKnown := cfg.Connections[name]
		if isKnown {
			on = jetstream.OnConnection(name)
		}
	}
	f.handle(m, on)
	p, err := m.Plan()
	return withoutPayloads(p), err
}

// handle registers handlers that shape the plan and never run.
func (f planFlags) handle(m *jetstream.Module, on jetstream.HandleOption) {
	type message = jetstream.Message[[]byte]
	ignore := func(context.Context, *message) error { return nil }
	for _, pattern := range f.Event {
		jetstream.Event[[]byte](pattern).Handle(m, ignore, on)
	}
	for _, pattern := range f.Command {
		jetstream.Command[[]byte, []byte](pattern).Handle(m, func(context.Context, *message) ([]byte, error) { return nil, nil }, on)
	}
	for _, pattern := range f.Broadcast {
		jetstream.Broadcast[[]byte](pattern).Handle(m, ignore, on)
	}
	for _, pattern := range f.Ordered {
		jetstream.Ordered[[]byte](pattern).Handle(m, ignore, on)
	}
	for _, pattern := range f.Recurring {
		jetstream.Recurring[[]byte](pattern).Handle(m, ignore, on)
	}
}

// withoutPayloads is for a plan whose handlers only stand in for the service's own.
// Their types would pass for readers that take anything.
func withoutPayloads(p plan.Plan) plan.Plan {
	p.Schemas = nil
	for _, c := range p.Connections {
		for _, s := range c.Subscriptions {
			for i := range s.Routes {
				s.Routes[i].Payload = plan.Payload{}
				s.Routes[i].Reply = plan.Payload{}
			}
		}
	}
	return p
}
