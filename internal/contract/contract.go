// Package contract finds, in the plans of several services, which handlers get what each
// service sends. It is pure.
package contract

import (
	"slices"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Place is one connection of one service.
type Place struct {
	Plan       *plan.Plan
	Connection *plan.Connection
	// System is the same for connections that reach the same NATS system.
	System string
}

// Sender is something that a service sends.
type Sender struct {
	Place
	plan.Publication
}

// Handler is one route of a service.
type Handler struct {
	Place
	plan.Route
	Subscription *plan.Subscription
	// Subject is the route's pattern with its prefix.
	Subject string
}

// Network is the connections, senders and handlers of some plans, each in the order of the plans.
type Network struct {
	Places   []Place
	Senders  []*Sender
	Handlers []*Handler

	literal  map[address][]*Handler // by subject
	wildcard map[address][]*Handler // by first token
	all      map[address][]*Handler // by first token
	// routers find the route to which each subscription gives a subject.
	routers map[*plan.Subscription]*subject.Tree[*Handler]
}

type address struct{ system, key string }

// HasSeveralSystems reports whether connections must be told apart by their names. If no
// plan has more than one, they all reach one system, whatever each calls it.
func HasSeveralSystems(plans []plan.Plan) bool {
	return slices.ContainsFunc(plans, func(p plan.Plan) bool { return len(p.Connections) > 1 })
}

// NewNetwork indexes the plans. severalSystems is as [HasSeveralSystems] reports.
func NewNetwork(plans []plan.Plan, severalSystems bool) *Network {
	n := &Network{
		literal: map[address][]*Handler{}, wildcard: map[address][]*Handler{}, all: map[address][]*Handler{},
		routers: map[*plan.Subscription]*subject.Tree[*Handler]{},
	}
	for i := range plans {
		for j := range plans[i].Connections {
			place := Place{Plan: &plans[i], Connection: &plans[i].Connections[j]}
			if severalSystems {
				place.System = place.Connection.Name
			}
			n.add(place)
		}
	}
	return n
}

func (n *Network) add(place Place) {
	n.Places = append(n.Places, place)
	for _, sent := range place.Connection.Publications {
		// What goes to no service is the library's own, such as dead letters.
		if sent.Service != "" {
			n.Senders = append(n.Senders, &Sender{place, sent})
		}
	}
	for i := range place.Connection.Subscriptions {
		s := &place.Connection.Subscriptions[i]
		if s.Policy.Relays {
			continue // It only passes messages on to the other subscriptions.
		}
		n.routers[s] = &subject.Tree[*Handler]{}
		for _, route := range s.Routes {
			h := &Handler{place, route, s, s.Prefix + route.Pattern}
			n.Handlers = append(n.Handlers, h)
			n.routers[s].Put(h.Subject, h)
			whole, token := address{place.System, h.Subject}, address{place.System, subject.FirstToken(h.Subject)}
			n.all[token] = append(n.all[token], h)
			if subject.IsLiteral(h.Subject) {
				n.literal[whole] = append(n.literal[whole], h)
			} else {
				n.wildcard[token] = append(n.wildcard[token], h)
			}
		}
	}
}

// Receivers returns the handlers that get some of what a sender sends. The sender may
// be of another network. A handler is left out if a more specific one of its
// subscription takes all of that.
func (n *Network) Receivers(s *Sender) []*Handler {
	token := address{s.System, subject.FirstToken(s.Subject)}
	candidates := n.all[token]
	if subject.IsLiteral(s.Subject) {
		candidates = slices.Concat(n.literal[address{s.System, s.Subject}], n.wildcard[token])
	}
	var receivers []*Handler
	for _, h := range candidates {
		common, overlaps := subject.Intersect(s.Subject, h.Subject)
		if !overlaps {
			continue
		}
		best, _ := n.routers[h.Subscription].Find(common)
		if best == h || !subject.Contains(best.Subject, common) {
			receivers = append(receivers, h)
		}
	}
	return receivers
}
