package engine

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/engine/outage"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// How many different messages must fail in a row for an outage to be suspected.
// A reader's message has failed through all its retries before the next is tried,
// which is stronger evidence, and each one that is given up leaves a wrong state.
const (
	outageThreshold       = 5
	readerOutageThreshold = 2
)

// newSubscription makes all of a subscription but its source.
func (w *workload) newSubscription(planned plan.Subscription) *subscription {
	s := &subscription{Subscription: planned, begun: make(chan struct{})}
	// A handler's context has the values of Start's, and outlives the run's life.
	s.handlers, s.cancelHandlers = context.WithCancel(context.WithoutCancel(w.life))
	s.running, s.stopRunning = context.WithCancel(s.handlers)
	for _, route := range planned.Routes {
		for _, valve := range w.handlerOf(planned, route).Gates {
			if !slices.Contains(s.gates, valve) {
				s.gates = append(s.gates, valve)
			}
		}
	}
	return s
}

// open gives a subscription its source. If that fails, the subscription needs no stop.
func (w *workload) open(ctx context.Context, s *subscription) error {
	var serverPause, breaker gate.Gate
	if s.Consumer != nil {
		s.gates = append(s.gates, &w.moving, &serverPause)
	}
	s.gates = append(s.gates, &breaker)
	s.guard = &outage.Guard{Threshold: outageThreshold, Throttle: breaker.Limit, Report: breaker.Explain, Log: w.log}
	s.status = &status{origin: w.originOf(s.Subscription), gates: s.gates, log: w.log, onChange: w.service.hooks.Subscription}
	d := w.newDispatcher(s)

	var err error
	switch {
	case s.Consumer != nil:
		s.source, err = w.openConsumer(ctx, s, d, &serverPause)
	case s.Reader != nil:
		s.source, err = w.openReader(ctx, s, d)
	default:
		s.source, err = w.openGroup(ctx, s, d)
	}
	if err != nil {
		s.cancelHandlers()
	}
	return err
}

// openReader creates the replica's own consumer.
func (w *workload) openReader(ctx context.Context, s *subscription, d *dispatch.Dispatcher) (source, error) {
	planned, _ := w.plan.Stream(s.Stream)
	stream := w.infrastructure.lastSnapshot().Streams[s.Stream].StreamInfo
	config, limit := s.Reader.Config, stream.Config.ConsumerLimits.InactiveThreshold
	if limit > 0 && !slices.Contains(s.Reader.Stated, "inactive_threshold") {
		config.InactiveThreshold = min(config.InactiveThreshold, limit)
	}
	d.Private = true
	s.guard.Threshold = readerOutageThreshold
	s.status.behind = true

	reader := &consume.Ordered{
		API: w.api, Config: config, Tidy: planned.Management == plan.Auto, Gates: s.gates,
		Handle:    func(delivery *consume.Delivery) consume.Settlement { return d.Handle(s.handlers, delivery) },
		Recovered: s.status.recovered, CaughtUp: s.status.caughtUp,
		Bind: func(ctx context.Context) (*natsjs.StreamInfo, error) {
			snapshot, err := w.infrastructure.rebind(ctx, w.api, s.Stream, s.Subscription)
			return new(snapshot.Streams[s.Stream].StreamInfo), err
		},
	}
	err := reader.Open(ctx, &stream)
	if err != nil {
		return nil, err
	}
	return reader, nil
}

// openGroup joins the queue group that answers commands in core mode.
func (w *workload) openGroup(ctx context.Context, s *subscription, d *dispatch.Dispatcher) (source, error) {
	commands := w.commands(d)
	group := &consume.Group{
		Link: w.api.Link, Subject: s.Group.Subject, Queue: s.Group.Name, Concurrency: s.Policy.Concurrency,
		Recovered: s.status.recovered,
		Refuse:    func(msg *nats.Msg) { commands.Refuse(msg, &rpc.Fault{Message: rpc.Overloaded}) },
		Handle: func(msg *nats.Msg, arrived time.Time) {
			if s.awaitBegin() {
				commands.HandleRequest(s.handlers, msg, arrived)
			} else {
				commands.Refuse(msg, send.ErrNotRunning)
			}
		},
	}
	err := group.Open(ctx)
	if err != nil {
		return nil, err
	}
	return group, nil
}

func (w *workload) commands(d *dispatch.Dispatcher) dispatch.Commands {
	return dispatch.Commands{
		Dispatcher: d, Conn: w.api.Conn,
		Encode: func(err error) ([]byte, bool) { return w.service.EncodeError(w.Codec, err) },
	}
}
