package jetstreamtest

import (
	"context"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// DeliverNow makes what is scheduled for a contract that m handles come due, and returns
// how many messages that makes. They are then in their stream, so [Server.WaitDrained]
// waits for them. The contract may have wildcards.
//
// Each delayed message is delivered now, and not again at its time; the one that was due
// first is stored first. Each recurring schedule makes one extra tick, and keeps its timer.
func (s *Server) DeliverNow(m *jetstream.Module, contract jetstream.AnyContract) int {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	_, pattern := contract.Address()
	delivered, isHandled := 0, false
	for _, c := range s.connections(m) {
		for _, subscription := range c.Subscriptions {
			if !handles(subscription, contract) {
				continue
			}
			isHandled = true
			store := scheduling.Store{
				API: s.api(c), Stream: subscription.Stream,
				Prefix: strings.TrimSuffix(subscription.Holders, ">"), TickPrefix: subscription.Prefix,
			}
			fired, err := store.FireNow(ctx, subscription.Prefix+pattern)
			if err != nil {
				s.t.Fatalf("deliver %q from stream %s: %v", pattern, subscription.Stream, err)
			}
			delivered += fired
			break // A contract is in one stream, however many subscriptions read it.
		}
	}
	if !isHandled {
		s.t.Fatalf("the Module has no handler for %q on this server; give DeliverNow the one that receives it", pattern)
	}
	return delivered
}

func handles(s plan.Subscription, contract jetstream.AnyContract) bool {
	kind, pattern := contract.Address()
	return s.Kind == kind && slices.ContainsFunc(s.Routes, func(r plan.Route) bool { return subject.Overlaps(r.Pattern, pattern) })
}
