package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// causeSingleReply is that of a warning that pulls are answered only once.
const causeSingleReply = "single-reply"

// durable is the source of a subscription with a durable consumer: the pull loop, and
// beside it the rescue of the messages that the loop never gets to see.
type durable struct {
	pullLoop
	startRescue func()
}

// pullLoop is a [consume.Loop] or, where order is kept, a [consume.Keyed].
type pullLoop interface {
	source
	rechecker
	Binding() *consume.Binding
	Keeps(sequence uint64, storedAt time.Time) bool
}

func (d durable) Start(running context.Context) {
	d.pullLoop.Start(running)
	d.startRescue()
}

// openConsumer returns the source for a durable consumer. If its stream is awaited and
// not there, the source opens itself later.
func (w *workload) openConsumer(ctx context.Context, s *subscription, d *dispatch.Dispatcher, serverPause *gate.Gate) (source, error) {
	handle := d.Handle
	if s.Policy.Replies {
		commands := w.commands(d)
		handle, d.Abandoned = commands.HandleStored, commands.TellAbandoned
	}
	d.Bound = s.Consumer.Management == plan.Manual
	d.Obsolete = s.obsolete
	lookForExpired := w.watchExpiry(s.Subscription)
	options := consume.Options{
		API: w.api, Gates: s.gates, Log: w.log,
		Concurrency: s.Policy.Concurrency, Attempts: s.Policy.Attempts,
		KeepAlive: s.Policy.KeepAlive, MaxKeepAlive: s.Policy.MaxKeepAlive,
		Handle:    func(delivery *consume.Delivery) consume.Settlement { return handle(s.handlers, delivery) },
		Recovered: s.status.recovered, Paused: serverPause.Explain, Tolerates: leavesConsumingSafe,
		Warn: func(warning error) { w.warnOfReplies(s.Subscription, warning) },
		Bind: func(ctx context.Context) (*consume.Binding, error) {
			binding, err := w.rebindConsumer(ctx, s.Subscription)
			if err == nil {
				lookForExpired(ctx)
				w.chores.hurry() // A recreated stream has lost its schedules.
			}
			return binding, err
		},
	}
	if s.Policy.Relays {
		w.relayRetries(s, d, &options)
	}

	binding, err := w.bindingOf(s.Subscription, w.infrastructure.lastSnapshot())
	if errors.Is(err, errAwaited) {
		s.status.fault = err
		return &lateSource{stream: s.Stream, recovered: s.status.recovered, open: func(ctx context.Context) (source, error) {
			binding, err := options.Bind(ctx)
			if err != nil {
				return nil, err
			}
			return w.newDurable(ctx, s, options, d, binding)
		}}, nil
	}
	if err != nil {
		return nil, err
	}
	err = w.openBackfills(ctx, s, d)
	if err != nil {
		return nil, err
	}
	lookForExpired(ctx)
	return w.newDurable(ctx, s, options, d, binding)
}

func (w *workload) newDurable(ctx context.Context, s *subscription, options consume.Options, d *dispatch.Dispatcher, binding *consume.Binding) (source, error) {
	var loop pullLoop
	var err error
	if s.Policy.Order != nil {
		loop, err = w.openKeyed(ctx, s, d, options, binding)
	} else {
		loop, err = consume.NewLoop(ctx, options, binding)
	}
	if err != nil {
		return nil, err
	}
	w.entrances.open(loop)
	d.Recheck = loop.Recheck
	rescuer := &dispatch.Rescuer{Dispatcher: d, API: w.api, Binding: loop.Binding, Keeps: loop.Keeps}
	return durable{pullLoop: loop, startRescue: func() { w.chores.run(rescuer.Run) }}, nil
}

func (w *workload) rebindConsumer(ctx context.Context, s plan.Subscription) (*consume.Binding, error) {
	if w.absences.isRecent(s.Stream) {
		return nil, awaitedError(s.Stream)
	}
	snapshot, err := w.infrastructure.rebind(ctx, w.api, s.Stream, s)
	if err != nil {
		return nil, err
	}
	binding, err := w.bindingOf(s, snapshot)
	if errors.Is(err, errAwaited) {
		w.absences.note(s.Stream)
	}
	return binding, err
}

func (w *workload) bindingOf(s plan.Subscription, snapshot plan.Snapshot) (*consume.Binding, error) {
	planned, _ := w.plan.Stream(s.Stream)
	stream, hasStream := snapshot.Streams[s.Stream]
	consumer, hasConsumer := snapshot.Consumer(s.Stream, s.Consumer.Name())
	switch {
	case hasStream && hasConsumer:
		return &consume.Binding{Stream: &stream.StreamInfo, Consumer: &consumer.ConsumerInfo}, nil
	case planned.Awaited:
		// Without the consumer, the stream has appeared just after the provisioning.
		return nil, awaitedError(s.Stream)
	}
	return nil, fmt.Errorf("consumer %s/%s was deleted during the boot", s.Stream, s.Consumer.Name())
}

func (w *workload) warnOfReplies(s plan.Subscription, warning error) {
	text := ""
	if warning != nil {
		text = warning.Error()
		w.log.Warn(text, "subscription", s.Name)
	}
	w.warnings.set(w.originOf(s), causeSingleReply, text)
}
