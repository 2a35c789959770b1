// Package planner turns a service's config and its handlers into a plan.
//
// It is pure: it uses no network and writes nothing. It is also the only reader of
// the config. Inheritance, defaults, names and the differences between the kinds of
// message are all resolved here, so that the code that runs a plan needs none of them.
//
// [New] checks the config, [Planner.Handle] and [Planner.Declare] record what the
// service's code registers, and [Planner.Plan] puts the two together.
package planner

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
)

var (
	// ErrInvalidConfig means a mistake in the config or in registration.
	ErrInvalidConfig = errors.New("invalid config")
	// ErrInvalidSubject means a subject, or a service's name, that cannot be sent to.
	ErrInvalidSubject = errors.New("invalid subject")
)

// Planner holds a valid config, and what has been registered so far.
//
// Service, Connections and Target are safe for concurrent use. The caller must make
// sure that no other method runs while Handle or Declare does.
type Planner struct {
	service           string
	connections       []*connection // sorted by name
	defaultConnection string
	targets           map[string]targetInput

	declarations []declaration
	// mistakes were found in registration, and wait for Plan to report them.
	mistakes configfile.Problems

	cacheMu sync.RWMutex
	cache   map[targetKey]*Target
}

// New checks a config and keeps a copy of it. The config is a jetstream.Config,
// which this package cannot import, so its fields are found by name. zeroed is what
// [Parse] returned, or nil. The error names every key at fault.
func New(config any, zeroed configfile.Zeroed) (*Planner, error) {
	var problems configfile.Problems
	problems.Check(config)
	root := read[input](config)
	checkServiceName(&problems, "name", root.Name)

	p := &Planner{service: root.Name, targets: root.Targets, cache: map[targetKey]*Target{}}
	switch {
	case len(root.Connections) == 0:
		root.Subscriptions = inheritDefaults(zeroed, subscriptionsIn(config, ""))
		p.connections = []*connection{newConnection(p.service, unnamedConnection, "", root.connectionInput)}
	case len(root.Servers) > 0 || root.Conn != nil:
		problems.Add("servers", "set either servers or connections, not both")
	}
	for _, name := range slices.Sorted(maps.Keys(root.Connections)) {
		err := wire.ValidateName(name)
		if err != nil {
			problems.Add("connections", "%q is not a valid name: %v", name, err)
		}
		path := "connections." + name
		inherited := inherit(config, root.Connections[name], path, zeroed)
		inherited.Subscriptions = inheritDefaults(zeroed, subscriptionsIn(config, ""), subscriptionsIn(root.Connections[name], path+"."))
		p.connections = append(p.connections, newConnection(p.service, name, path+".", inherited))
	}
	p.defaultConnection = cmp.Or(root.DefaultConnection, p.impliedDefault())

	p.checkConnections(&problems)
	p.checkTargets(&problems)
	err := problems.Err(ErrInvalidConfig)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Service returns the service's name.
func (p *Planner) Service() string { return p.service }

// impliedDefault names the default connection of a config that names none.
func (p *Planner) impliedDefault() string {
	if len(p.connections) == 1 {
		return p.connections[0].name
	}
	return unnamedConnection
}

// connection returns the connection of that name, or nil. "" names the default one.
func (p *Planner) connection(name string) *connection {
	for _, c := range p.connections {
		if c.name == cmp.Or(name, p.defaultConnection) {
			return c
		}
	}
	return nil
}

func (p *Planner) connectionNames() string {
	var names []string
	for _, c := range p.connections {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}
