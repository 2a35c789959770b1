package jetstream

import (
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/send"
)

// Target is a service to send to. It is safe for concurrent use, and can be
// made before Start; sending needs the Module to be running.
type Target struct {
	module  *Module
	planned *planner.Target
	// diversion is nil unless the Target came from [Module.Divert].
	diversion *send.Diversion
}

// Target returns the named service. The Module's own name gives its own
// prefixes; another gets the default ones unless [Config.Targets] declares it.
// An invalid name is reported by each send.
func (m *Module) Target(service string) Target {
	return Target{module: m, planned: m.planner.Target(service, "")}
}

// Self returns the service itself, which is the target that topics and broadcasts
// are published through.
func (m *Module) Self() Target { return m.Target(m.planner.Service()) }

// Via returns the same service as reached through the named connection.
func (t Target) Via(connection string) Target {
	if t.module == nil {
		return t
	}
	t.planned = t.module.planner.Target(t.planned.Service, connection)
	return t
}

// route returns the target with the Module's middleware and connections.
func (t Target) route() send.Target {
	if t.module == nil {
		return send.Target{}
	}
	m := t.module
	if t.diversion != nil && !m.sender.isCurrent.Load() {
		m.engine.Seal() // A diverted message does not wait for Start, which would do this.
	}
	return send.Target{Planned: t.planned, Conns: m.engine, Middleware: m.sender.middleware(), Diversion: t.diversion}
}
