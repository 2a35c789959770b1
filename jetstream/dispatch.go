package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/engine/batch"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/outage"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/provisioning"
)

// How many different messages must fail in a row for an outage to be suspected.
// An ordered message has failed through all its retries before the next is tried,
// which is stronger evidence, and each one that is given up leaves a wrong state.
const (
	outageThreshold        = 5
	orderedOutageThreshold = 2
)

var errDeleteMarker = Drop("it is the server's marker of a subject whose messages have expired")

func (c *connection) newDeadLetters() *dispatch.DeadLetters {
	var writer *letter.Writer
	if s := c.planned(provisioning.KindDLQ); s.Name() != "" {
		writer = &letter.Writer{API: *c.api.Load(), Stream: s.Name(), Mend: func(ctx context.Context) error {
			_, err := c.rebind(ctx, s)
			return err
		}}
	}
	var callback func(context.Context, letter.Letter) error
	if f := c.run.module.onDeadLetter; f != nil {
		callback = func(ctx context.Context, l letter.Letter) error { return f(ctx, dlq.Letter(l)) }
	}
	return dispatch.NewDeadLetters(writer, callback, c.log)
}

func (l *loop) newDispatcher(deadLetters *dispatch.DeadLetters) *dispatch.Dispatcher {
	c, m := l.connection, l.connection.run.module
	config := l.kind.config(c.connectionSettings)
	d := &dispatch.Dispatcher{Service: m.service, Retry: orElse(config.Retry, defaultRetry), DeadLetters: deadLetters, Log: c.log}
	d.Attempts, d.OutageLimit = l.stream.OrderedAttempts, config.OutageLimit
	l.guard = &outage.Guard{Threshold: orderedOutageThreshold, Throttle: l.throttle.Limit, Report: l.reportOutage, Log: c.log}
	if consumer := l.stream.Consumer; consumer != nil {
		d.Attempts, d.Bound = consumer.Attempts, consumer.Management == Manual
		l.guard.Threshold = outageThreshold
	}
	if l.kind == scheduleKind {
		d.Obsolete = c.obsoleteTick
	}
	template := Message[[]byte]{
		Kind: l.kind.name, Connection: c.name, Stream: l.status.Stream, Consumer: l.status.Consumer,
		prefix: l.kind.prefix(m.service, config.SubjectPrefix),
	}
	for _, h := range m.handlersOf(c.connectionSettings, l.kind) {
		route := c.newRoute(d, h, template, *cmp.Or(h.timeout, &config.Timeout))
		route.Breaker = l.guard.NewBreaker(h.pattern)
		d.Add(template.prefix+h.pattern, route)
	}
	if len(m.hooks.result) > 0 {
		d.Observe = func(r dispatch.Result) {
			m.hooks.result.call(c.log, Result{
				Connection: c.name, Kind: l.kind.name, Stream: template.Stream, Pattern: r.Pattern, Subject: r.Subject, Header: r.Header,
				Attempt: r.Attempt, Outcome: Outcome(r.Outcome), Err: r.Err, Duration: r.Duration,
			})
		}
	}
	return d
}

func (c *connection) newRoute(d *dispatch.Dispatcher, h *handler, template Message[[]byte], timeout time.Duration) *dispatch.Route {
	invoke := c.run.module.wrapped(h, c.Codec)
	route := &dispatch.Route{Pattern: h.pattern, Retry: orElse(h.retry, d.Retry)}
	if h.batch == nil { // a batch's timeout leaves out its gathering
		route.Timeout = timeout
	}
	route.Run = func(ctx context.Context, delivery *consume.Delivery) error {
		if len(delivery.Data) == 0 && delivery.Header["Nats-Marker-Reason"] != nil {
			return errDeleteMarker
		}
		msg := template
		msg.Data, msg.Subject, msg.Header, msg.Pattern = delivery.Data, delivery.Subject, delivery.Header, h.pattern
		msg.Attempt, msg.Sequence, msg.StoredAt = delivery.Attempt, delivery.Sequence, delivery.StoredAt
		if h.kind == commandKind {
			msg.reply = dispatch.ReplyIn(ctx)
		}
		if h.batch != nil {
			msg.ticket = &batch.Ticket{Delivery: delivery, Last: d.IsLast(delivery), Timeout: timeout, Running: c.run.life, Handlers: ctx}
		}
		return invoke(ctx, c.Codec, msg)
	}
	return route
}

// orElse tells an unset list from an empty one.
func orElse[T any](list, fallback []T) []T {
	if list == nil {
		return fallback
	}
	return list
}
