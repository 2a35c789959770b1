package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// system is one NATS system, and the services that use it.
type system struct {
	name string
	// plans have one connection each, of the system's name.
	plans []plan.Plan
}

// systems sorts the plans' connections by the system that they reach. There is
// only one if --connection is given, or if no plan has several.
func (f planFlags) systems(t *terminal) ([]system, error) {
	plans, err := f.plans(t)
	if err != nil {
		return nil, err
	}
	plans, err = choose(plans, f.Connection)
	if err != nil {
		return nil, err
	}
	mixed := slices.ContainsFunc(plans, func(p plan.Plan) bool { return len(p.Connections) > 1 })
	users := map[string][]plan.Plan{}
	for _, p := range plans {
		for _, c := range p.Connections {
			if !mixed {
				c.Name = plans[0].Connections[0].Name
			}
			p.Connections = []plan.Connection{c}
			users[c.Name] = append(users[c.Name], p)
		}
	}
	var systems []system
	for _, name := range slices.Sorted(maps.Keys(users)) {
		s := system{name, users[name]}
		err := s.oneDomain()
		if err != nil {
			return nil, err
		}
		systems = append(systems, s)
	}
	return systems, nil
}

// system is for the commands that work on one system only.
func (f planFlags) system(t *terminal) (system, error) {
	systems, err := f.systems(t)
	if err != nil {
		return system{}, err
	}
	if len(systems) > 1 {
		var names []string
		for _, s := range systems {
			names = append(names, s.name)
		}
		return system{}, fmt.Errorf("each connection has its own infrastructure; choose one of %s with --connection", strings.Join(names, ", "))
	}
	return systems[0], nil
}

// choose leaves each plan the one connection that is named, if any names are given.
func choose(plans []plan.Plan, names []string) ([]plan.Plan, error) {
	if len(names) == 0 {
		return plans, nil
	}
	for i, p := range plans {
		var has []string
		plans[i].Connections = nil
		for _, c := range p.Connections {
			has = append(has, c.Name)
			if slices.Contains(names, c.Name) {
				plans[i].Connections = append(plans[i].Connections, c)
			}
		}
		if len(plans[i].Connections) != 1 {
			return nil, fmt.Errorf("--connection must name exactly one connection of service %s, which has %s", p.Service, strings.Join(has, ", "))
		}
	}
	return plans, nil
}

// needs returns what all the services need of the system, as one connection.
// A stream that several of them use is listed once for each.
func (s system) needs() plan.Connection {
	// Sorting makes the result the same for any order of the arguments.
	plans := slices.SortedFunc(slices.Values(s.plans), func(a, b plan.Plan) int { return cmp.Compare(a.Service, b.Service) })
	all := plans[0].Connections[0]
	for _, p := range plans[1:] {
		c := p.Connections[0]
		all.Domain = cmp.Or(all.Domain, c.Domain)
		all.Streams = slices.Concat(all.Streams, c.Streams)
		all.Subscriptions = slices.Concat(all.Subscriptions, c.Subscriptions)
		all.Publications = slices.Concat(all.Publications, c.Publications)
	}
	return all
}

// oneDomain refuses services that name different JetStream domains.
func (s system) oneDomain() error {
	wanted := s.needs().Domain
	for _, p := range s.plans {
		domain := p.Connections[0].Domain
		if domain != "" && domain != wanted {
			return fmt.Errorf("service %s is in JetStream domain %s, and another in %s; take each domain's plans by themselves", p.Service, domain, wanted)
		}
	}
	return nil
}

// conflicts returns an error if no infrastructure could fit all the services at once.
func (s system) conflicts() error {
	report := binder.CheckTogether(s.plans, nil)
	if report.Err() != nil {
		return fmt.Errorf("the services do not fit each other: %s", report)
	}
	return nil
}

func (s system) services() string {
	var names []string
	for _, p := range s.plans {
		names = append(names, p.Service)
	}
	return strings.Join(names, ", ")
}

// checkTogether checks the services against each other, and against any snapshots.
func (s system) checkTogether(snapshots map[string]plan.Snapshot) binder.Report {
	findings := binder.CheckTogether(s.plans, snapshots).Findings
	if s.hasSchemas() {
		findings = append(findings, binder.CheckContracts(s.plans, nil).Findings...)
	}
	slices.SortStableFunc(findings, func(a, b binder.Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return binder.Report{Findings: findings}
}

// hasSchemas reports whether there are contracts to check. Plans that are made from
// configs never have any, and a warning for each would fail every --strict check of them.
func (s system) hasSchemas() bool {
	return slices.ContainsFunc(s.plans, func(p plan.Plan) bool { return len(p.Schemas) > 0 })
}

// noteUnchecked keeps a check that has left out the contracts from passing for a full one.
func (s system) noteUnchecked(t *terminal) {
	if len(s.plans) > 1 && !s.hasSchemas() {
		t.note("contracts were not checked, since none of the plans of %s has schemas", s.services())
	}
}
