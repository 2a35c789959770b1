package engine

import (
	"context"
	"errors"

	"github.com/jetbind/jetbind/internal/engine/batch"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
)

var errDeleteMarker = &dispatch.Verdict{
	Outcome: dispatch.Dropped,
	Cause:   errors.New("it is the server's marker of a subject whose messages have expired"),
}

// Handler is what a route of the plan leads to.
type Handler struct {
	// Prepare is called once at each boot, and returns the function for each message.
	Prepare func(Route) func(context.Context, Call) error
	// PrepareKey is the same for the function that finds a message's key, if the route has one.
	PrepareKey func(Route) func(Call) (string, error)
	// Gates hold back the handler's whole subscription.
	Gates gate.Set
	// Meta is what the handler announces in the registry.
	Meta []byte
	// Batches says that the handler gathers its messages, and times each batch itself.
	Batches bool
}

// Origin says which subscription, or failing that which stream, something concerns.
type Origin struct {
	Connection   string
	Subscription string
	Kind         plan.Kind
	// Stream and Consumer are empty where the subscription has none.
	Stream   string
	Consumer string
	// Partition counts from 1 in a subscription that keeps order, and is otherwise 0.
	Partition int
}

// Route is what is the same for all the messages of one handler.
type Route struct {
	Origin
	Prefix string
	// Ticks is as in [plan.Policy].
	Ticks bool
}

// Call is one message on its way into a handler.
type Call struct {
	*consume.Delivery
	// Ticket is nil unless the handler takes batches.
	Ticket *batch.Ticket
	// Reply is nil unless a caller waits for the result.
	Reply *dispatch.Reply
}

// Result tells what became of one delivery.
type Result struct {
	Origin
	dispatch.Result
}

func (s site) originOf(planned plan.Subscription) Origin {
	origin := Origin{Connection: s.Name, Subscription: planned.Name, Kind: planned.Kind, Stream: planned.Stream}
	if planned.Consumer != nil {
		origin.Consumer = planned.Consumer.Name()
	}
	if planned.Policy.Order != nil {
		origin.Partition = planned.Policy.Order.Partition + 1
	}
	return origin
}

func (s site) routeOf(planned plan.Subscription) Route {
	return Route{Origin: s.originOf(planned), Prefix: planned.Prefix, Ticks: planned.Policy.Ticks}
}

func (s site) handlerOf(planned plan.Subscription, route plan.Route) Handler {
	if planned.Policy.Relays {
		return strayHandler
	}
	return s.service.handlers[planner.RouteID{Connection: s.Name, Subscription: planned.Name, Pattern: route.Pattern}]
}

func (w *workload) newDispatcher(s *subscription) *dispatch.Dispatcher {
	d := &dispatch.Dispatcher{
		Service: w.service.Planner.Service(), DeadLetters: w.deadLetters, Log: w.log.With("subscription", s.Name),
		Policy: dispatch.Policy{Attempts: s.Policy.Attempts, Retry: s.Policy.Retry}, OutageLimit: s.Policy.OutageLimit,
	}
	for _, route := range s.Routes {
		d.Add(s.Prefix+route.Pattern, w.newRoute(s, d, route))
	}
	onResult, origin := w.service.hooks.Result, w.originOf(s.Subscription)
	if len(onResult) > 0 {
		d.Observe = func(r dispatch.Result) { onResult.call(w.log, Result{origin, r}) }
	}
	return d
}

func (w *workload) newRoute(s *subscription, d *dispatch.Dispatcher, planned plan.Route) *dispatch.Route {
	h := w.handlerOf(s.Subscription, planned)
	handle := h.Prepare(w.routeOf(s.Subscription))
	route := &dispatch.Route{Pattern: planned.Pattern, Retry: planned.Retry, Breaker: s.guard.NewBreaker(planned.Pattern)}
	if !h.Batches {
		route.Timeout = planned.Timeout
	}
	route.Run = func(ctx context.Context, delivery *consume.Delivery) error {
		if len(delivery.Data) == 0 && delivery.Header["Nats-Marker-Reason"] != nil {
			return errDeleteMarker
		}
		if delivery.KeyErr != nil { // It could not be kept in order, so it must not run.
			return delivery.KeyErr
		}
		call := Call{Delivery: delivery}
		if s.Policy.Replies {
			call.Reply = dispatch.ReplyIn(ctx)
		}
		if h.Batches {
			call.Ticket = &batch.Ticket{Delivery: delivery, Last: d.IsLast(delivery), Timeout: planned.Timeout, Running: s.running, Handlers: ctx}
		}
		return handle(ctx, call)
	}
	return route
}
