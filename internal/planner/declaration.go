package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/schedule"
)

// Declaration is a recurring schedule that the service's code declares.
type Declaration struct {
	Pattern string
	// Spec is normalized.
	Spec schedule.Spec
	// Data is the payload of each tick.
	Data []byte
}

// declaration has a payload for each connection, since their codecs may differ and the
// handler that decides the connection may be registered later.
type declaration struct {
	pattern  string
	spec     schedule.Spec
	payloads map[*connection]encoded
}

type encoded struct {
	data []byte
	err  error
}

// Declare checks a recurring schedule and records it. [Planner.Plan] reports its
// mistakes. encode is called only before Declare returns.
func (p *Planner) Declare(pattern string, spec schedule.Spec, encode func(payload.Codec) ([]byte, error)) {
	spec, err := spec.Normalize()
	d := declaration{pattern: pattern, spec: spec, payloads: map[*connection]encoded{}}
	switch {
	case err != nil:
		p.mistakes.Add(d.label(), "%v", err)
	case strings.HasPrefix(spec.When, "@at"):
		p.mistakes.Add(d.label(), "a single tick would be declared anew after it fired; use Set")
	}
	err = subject.ValidateLiteral(pattern)
	if err != nil {
		p.mistakes.Add(d.label(), "the subject is not valid: %v", err)
	}
	if slices.ContainsFunc(p.declarations, func(earlier declaration) bool { return earlier.pattern == pattern }) {
		p.mistakes.Add(d.label(), "it is declared twice")
	}
	for _, c := range p.connections {
		data, err := encode(c.Codec)
		d.payloads[c] = encoded{data, err}
	}
	p.declarations = append(p.declarations, d)
}

// Declarations returns the schedules whose ticks are handled on a connection of the plan.
func (p *Planner) Declarations(connection string) []Declaration {
	c := p.connection(connection)
	var declared []Declaration
	for _, d := range p.declarations {
		if slices.ContainsFunc(c.active(), d.isHandledBy) {
			declared = append(declared, Declaration{Pattern: d.pattern, Spec: d.spec, Data: d.payloads[c].data})
		}
	}
	return declared
}

func (p *Planner) checkDeclarations(problems *configfile.Problems) {
	for _, d := range p.declarations {
		isHandled := false
		for _, c := range p.connections {
			if !slices.ContainsFunc(c.subscriptions, d.isHandledBy) {
				continue
			}
			isHandled = true
			if d.payloads[c].err != nil {
				problems.Add(d.label(), "encode its payload: %v", d.payloads[c].err)
			}
		}
		if !isHandled {
			problems.Add(d.label(), "no Recurring handler takes its ticks")
		}
	}
}

func (d declaration) isHandledBy(s *subscription) bool {
	if !s.kind.ticks {
		return false
	}
	for pattern := range s.handlers {
		if subject.Contains(pattern, d.pattern) {
			return true
		}
	}
	return false
}

// label names the schedule in errors.
func (d declaration) label() string { return fmt.Sprintf("declared schedule %q", d.pattern) }
