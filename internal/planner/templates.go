package planner

import (
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Templates holds the patterns that the service handles, and those that its config says
// it sends. Metrics and traces name a message by the one that it matches, such as
// "order.*", since the subjects themselves may be countless.
type Templates struct {
	patterns map[templateKey]*subject.Tree[string]
}

// templateKey has no service for a kind whose subjects all services share.
type templateKey struct {
	service string
	kind    plan.Kind
}

// Templates returns the patterns as they are now. The result is safe for concurrent use.
func (p *Planner) Templates() Templates {
	t := Templates{patterns: map[templateKey]*subject.Tree[string]{}}
	for _, c := range p.connections {
		for _, s := range c.subscriptions {
			for pattern := range s.handlers {
				t.add(p.service, s.kind, pattern)
			}
		}
		for _, k := range append([]*kind{topics}, kinds...) {
			for _, pattern := range c.declared(p.service, k.name) {
				t.add(p.service, k, pattern)
			}
		}
	}
	for _, service := range p.addressees() {
		for _, k := range kinds {
			for _, pattern := range p.sentTo(service, k) {
				t.add(service, k, pattern)
			}
		}
	}
	return t
}

func (t Templates) add(service string, k *kind, pattern string) {
	key := templateKey{service, k.name}
	if k.shared {
		key.service = ""
	}
	if t.patterns[key] == nil {
		t.patterns[key] = &subject.Tree[string]{}
	}
	t.patterns[key].Put(pattern, pattern)
}

// Find returns the most specific pattern that matches a message to the service, or "".
func (t Templates) Find(service string, kind plan.Kind, pattern string) string {
	tree := t.patterns[templateKey{service, kind}]
	if tree == nil {
		tree = t.patterns[templateKey{kind: kind}]
	}
	if tree == nil {
		return ""
	}
	template, _ := tree.Find(pattern)
	return template
}
