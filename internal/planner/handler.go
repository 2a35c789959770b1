package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/keymark"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Handler describes a handler that the service's code registers.
type Handler struct {
	Kind    plan.Kind
	Pattern string
	// Subscription is the name that a topic's handler gives. Other kinds have one each.
	Subscription string
	Types
	// Validation is nil unless the handler asks for it.
	Validation *payload.Validation
	// Connection is empty for the default one.
	Connection string
	// Timeout and Retry are nil where the config's apply.
	Timeout *time.Duration
	Retry   []time.Duration
	// Announced says that it has an entry in the registry, and Valved that it has a valve.
	Announced bool
	Valved    bool
	// Keyed says that it has OrderBy. KeyOf then calls that function for a made-up message.
	Keyed bool
	KeyOf func(keymark.Specimen) string
	// BatchSize and BatchWait are 0 for a handler of single messages.
	BatchSize int
	BatchWait time.Duration
	// Mistakes are those that the caller has found in what the planner does not see.
	Mistakes []string
}

// RouteID says where in the plan a handler's route is.
type RouteID struct{ Connection, Subscription, Pattern string }

// Handle checks a handler and records it. [Planner.Plan] reports its mistakes. If the
// connection only publishes, the plan leaves the route out.
func (p *Planner) Handle(h Handler) RouteID {
	mistake := func(format string, args ...any) { p.mistakes.Add(h.label(), format, args...) }
	for _, text := range h.Mistakes {
		mistake("%s", text)
	}
	if h.Timeout != nil && *h.Timeout < 0 || slices.ContainsFunc(h.Retry, func(d time.Duration) bool { return d < 0 }) {
		mistake("a timeout or retry delay is negative")
	}
	invalid := subject.ValidatePattern(h.Pattern)
	if invalid != nil {
		mistake("the pattern is not valid: %v", invalid)
	}
	c := p.connection(h.Connection)
	if c == nil {
		mistake("connection %q is not one of %s", h.Connection, p.connectionNames())
		return RouteID{}
	}
	if invalid != nil {
		return RouteID{}
	}
	s, err := c.subscriptionFor(h)
	if err != nil {
		mistake("%v", err)
		return RouteID{}
	}
	if s.kind.replies && h.Retry != nil {
		mistake("a command is answered, not retried")
	}
	if s.kind.replies && h.Valved {
		mistake("a command's caller is waiting, so it takes no valve")
	}
	if h.Keyed && (s.kind.replies || s.kind.perReplica || s.kind.ticks) {
		mistake("OrderBy is for the handlers of topics, events and broadcasts")
		h.Keyed = false
	}
	_, isTaken := s.handlers[h.Pattern]
	if isTaken {
		mistake("the pattern is registered twice")
		return RouteID{}
	}
	s.handlers[h.Pattern] = h
	return RouteID{Connection: c.name, Subscription: s.name, Pattern: h.Pattern}
}

// label names the handler in errors.
func (h Handler) label() string {
	label := fmt.Sprintf("%s handler %q", h.Kind, h.Pattern)
	if h.Subscription != "" {
		label += fmt.Sprintf(" in subscription %.80q", h.Subscription)
	}
	return label
}
