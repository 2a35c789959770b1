package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/provisioning"
)

// system is one NATS system, and the services that use it.
type system struct {
	name string
	// plans have one connection each, of the system's name.
	plans []provisioning.Plan
}

// systems sorts the plans' connections by the system that they reach. There is
// only one if --connection is given, or if no plan has several.
func (f planFlags) systems(t *terminal) ([]system, error) {
	plans, err := f.plans(t)
	if err != nil {
		return nil, err
	}
	if plans, err = choose(plans, f.Connection); err != nil {
		return nil, err
	}
	mixed := slices.ContainsFunc(plans, func(p provisioning.Plan) bool { return len(p.Connections) > 1 })
	users := map[string][]provisioning.Plan{}
	for _, plan := range plans {
		for _, c := range plan.Connections {
			if !mixed {
				c.Name = plans[0].Connections[0].Name
			}
			plan.Connections = []provisioning.Connection{c}
			users[c.Name] = append(users[c.Name], plan)
		}
	}
	var systems []system
	for _, name := range slices.Sorted(maps.Keys(users)) {
		s := system{name, users[name]}
		if err := s.oneDomain(); err != nil {
			return nil, err
		}
		systems = append(systems, s)
	}
	return systems, nil
}

// system is for commands that work on one.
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
func choose(plans []provisioning.Plan, names []string) ([]provisioning.Plan, error) {
	if len(names) == 0 {
		return plans, nil
	}
	for i, plan := range plans {
		var has []string
		plans[i].Connections = nil
		for _, c := range plan.Connections {
			if has = append(has, c.Name); slices.Contains(names, c.Name) {
				plans[i].Connections = append(plans[i].Connections, c)
			}
		}
		if len(plans[i].Connections) != 1 {
			return nil, fmt.Errorf("--connection must name exactly one connection of service %s, which has %s", plan.Service, strings.Join(has, ", "))
		}
	}
	return plans, nil
}

// needs returns what all the services need of the system, as one connection.
func (s system) needs() provisioning.Connection {
	all := s.plans[0].Connections[0]
	for _, plan := range s.plans[1:] {
		all.Domain = cmp.Or(all.Domain, plan.Connections[0].Domain)
		all.Streams = slices.Concat(all.Streams, plan.Connections[0].Streams)
		all.Targets = slices.Concat(all.Targets, plan.Connections[0].Targets)
	}
	return all
}

// oneDomain refuses services that name different JetStream domains.
func (s system) oneDomain() error {
	wanted := s.needs().Domain
	for _, plan := range s.plans {
		if domain := plan.Connections[0].Domain; domain != "" && domain != wanted {
			return fmt.Errorf("service %s is in JetStream domain %s, and another in %s; take each domain's plans by themselves", plan.Service, domain, wanted)
		}
	}
	return nil
}

// conflicts is why no infrastructure could fit all the services at once.
func (s system) conflicts() error {
	if report := binder.CheckTogether(s.plans, nil); report.Err() != nil {
		return fmt.Errorf("the services do not fit each other: %s", report)
	}
	return nil
}

func (s system) services() string {
	var names []string
	for _, plan := range s.plans {
		names = append(names, plan.Service)
	}
	return strings.Join(names, ", ")
}
