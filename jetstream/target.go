package jetstream

import (
	"cmp"
	"fmt"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
)

// Target is a service to send to. It is safe for concurrent use, and can be
// made before Start; sending needs the Module to be running.
type Target struct{ *target }

type target struct {
	module     *Module
	service    string
	caller     string
	connection int
	codec      Codec
	prefixes   map[*kind]string
	settings   *connectionSettings
	err        error
}

// Target returns the named service. The Module's own name gives its own
// prefixes; another gets the default ones unless [Config.Targets] declares it.
// An invalid name is reported by each send.
func (m *Module) Target(service string) Target {
	return m.newTarget(service, m.targets[service].Connection)
}

// Via returns the same service as reached through the named connection.
func (t Target) Via(connection string) Target {
	if t.target == nil {
		return t
	}
	return t.module.newTarget(t.service, connection)
}

func (m *Module) newTarget(service, connection string) Target {
	t := &target{module: m, service: service, caller: wire.Identity(m.service), prefixes: map[*kind]string{}}
	var problems configfile.Problems
	checkServiceName(&problems, "target", service)
	t.err = problems.Err(ErrInvalidSubject)
	c := m.connection(connection)
	if c == nil {
		t.err = fmt.Errorf("%w: connection %q is not one of %s", ErrInvalidConfig, connection, m.connectionNames())
		return Target{t}
	}
	for i := range m.connections {
		if m.connections[i] == c {
			t.connection = i
		}
	}
	t.settings = c
	if t.codec = m.targets[service].Codec; t.codec == nil {
		t.codec = c.Codec
	}
	for _, k := range kinds {
		if k.target != nil {
			t.prefixes[k] = k.prefix(service, m.customPrefix(c, k, service))
		}
	}
	return Target{t}
}

// running returns the target's connection in the current run.
func (t Target) running() (*connection, error) {
	if t.target == nil {
		return nil, fmt.Errorf("%w: the Target did not come from Module.Target", ErrInvalidSubject)
	}
	r := t.module.run.Load()
	if t.err != nil || r == nil {
		return nil, cmp.Or(t.err, ErrNotRunning)
	}
	return r.connections[t.connection], nil
}

// holderPrefix starts the subjects under which the target keeps schedules.
func (t Target) holderPrefix(k *kind) string {
	return k.holderPrefix(t.service, t.module.customPrefix(t.settings, k, t.service))
}

// streamName is certain for the service itself, and the default for another.
func (t Target) streamName(k *kind) string {
	name := k.streamDefaults(t.service).Name
	if t.service == t.module.service {
		return cmp.Or(k.config(t.settings).Stream.Name, name)
	}
	return name
}
