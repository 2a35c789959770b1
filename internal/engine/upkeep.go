package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/engine/expiry"
	"github.com/jetbind/jetbind/internal/engine/trim"
	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	// causeUntrimmed is that of a warning that a log cannot be trimmed, and
	// causeExpired that of one that a limit has deleted unhandled messages.
	causeUntrimmed = "untrimmed"
	causeExpired   = "expired"
	// causeRewritten is that of a warning that the limits of a NestJS service cannot be undone.
	causeRewritten = "rewritten"

	expiryInterval = 30 * time.Second
	// expiryLookTimeout is how long a DLQ that is slow to take the record of a loss
	// may hold up a subscription.
	expiryLookTimeout = 5 * time.Second
)

// watchStreams warns of trouble in the connection's streams, and trims its logs.
func (w *workload) watchStreams() {
	for _, stream := range w.plan.Streams {
		if stream.Role != plan.Bucket {
			w.watchVitals(stream)
		}
		// The plan decides, not the live stream: a service that replays it must not trim it.
		if stream.Management == plan.Auto && stream.Config.Metadata[wire.Keep] != "" {
			w.trim(stream)
		}
		w.watchPublishedHolders(stream)
	}
}

func (w *workload) originOfStream(stream plan.Stream) Origin {
	return Origin{Connection: w.Name, Kind: stream.Kind, Stream: stream.Name()}
}

// watchVitals examines the stream, and our consumers on it.
func (w *workload) watchVitals(stream plan.Stream) {
	options := vitals.Options{Stream: stream.Name(), Unread: stream.Serves(plan.DeadLetters)}
	switch {
	case stream.Awaited:
		options.OnMissing = func(context.Context) error { return nil } // Its subscriptions say so.
	case stream.Management == plan.Auto && len(w.plan.SubscriptionsOn(stream.Name())) == 0:
		// No supervisor would put back a stream that the service only writes to.
		options.OnMissing = func(ctx context.Context) error {
			_, err := w.infrastructure.rebind(ctx, w.api, stream.Name())
			return err
		}
	}
	if stream.Management == plan.Auto {
		options.OnRead = func(ctx context.Context, live natsjs.StreamConfig) { w.undoRewriting(ctx, stream, live) }
	}
	origins := map[string]Origin{"": w.originOfStream(stream)}
	for _, s := range w.plan.SubscriptionsOn(stream.Name()) {
		if s.Consumer != nil {
			options.Consumers = append(options.Consumers, s.Consumer.Name())
			origins[s.Consumer.Name()] = w.originOf(s)
		}
	}
	warn := func(p vitals.Problem) { w.warnings.set(origins[p.Consumer], p.Cause, p.Text) }
	w.chores.run(func(ctx context.Context) { vitals.Watch(ctx, w.api, options, warn) })
}

// undoRewriting puts back the limits of a shared stream after the boot of a NestJS
// service. Left until our own next boot, they would delete an hour-old backlog.
func (w *workload) undoRewriting(ctx context.Context, stream plan.Stream, live natsjs.StreamConfig) {
	text := ""
	if diff.WasRewrittenByNest(stream, live) {
		_, err := w.infrastructure.rebind(ctx, w.api, stream.Name())
		if err != nil {
			text = fmt.Sprintf("a NestJS service has given stream %s limits that delete unhandled messages, and they cannot be put back: %s", stream.Name(), brief(err))
		}
	}
	w.warnings.set(w.originOfStream(stream), causeRewritten, text)
}

func (w *workload) trim(stream plan.Stream) {
	options := trim.Options{
		Stream: stream.Name(),
		Warn:   func(text string) { w.warnings.set(w.originOfStream(stream), causeUntrimmed, text) },
	}
	for _, s := range w.plan.SubscriptionsOn(stream.Name()) {
		if s.Consumer != nil {
			options.Consumer = s.Consumer.Name()
			continue
		}
		options.Readers = true
		if s.Reader.Config.DeliverPolicy == natsjs.DeliverLastPolicy {
			options.Newest = natsconfig.Filters(s.Reader.Config)
		}
	}
	w.chores.run(func(ctx context.Context) { trim.Run(ctx, w.api, options) })
}

// watchExpiry records the messages that a limit deleted before the subscription got
// them. Call look before each spell of pulling, since the first pull ends the
// evidence of what expired while the service was away.
func (w *workload) watchExpiry(s plan.Subscription) (look func(context.Context)) {
	watcher := expiry.NewWatcher(expiry.Options{
		API: w.api, DLQ: w.dlq, Log: w.log, Service: w.service.Planner.Service(), Stream: s.Stream, Consumer: s.Consumer.Name(),
		Warn: func(text string) { w.warnings.set(w.originOf(s), causeExpired, text) },
	})
	w.chores.steadily(min(w.plan.RecheckInterval, expiryInterval), watcher.Check)
	w.chores.atStop(watcher.Flush)
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, expiryLookTimeout)
		defer cancel()
		watcher.Check(ctx)
	}
}

// watchDrift checks the bound entities again from time to time. What it finds
// stops a subscription only if consuming would do harm.
func (w *workload) watchDrift() {
	bindsStream := slices.ContainsFunc(w.plan.Streams, func(s plan.Stream) bool { return s.Management == plan.Manual })
	bindsConsumer := slices.ContainsFunc(w.plan.Subscriptions, func(s plan.Subscription) bool {
		return s.Consumer != nil && s.Consumer.Management == plan.Manual
	})
	if bindsStream || bindsConsumer {
		w.chores.every(w.plan.RecheckInterval, w.checkAgain)
	}
}

// rechecker is a source that can be told to prove its infrastructure again.
type rechecker interface{ Recheck() }

func (w *workload) checkAgain(ctx context.Context) {
	err := w.infrastructure.inspect(ctx, w.api)
	if err != nil {
		w.log.Debug("the infrastructure could not be checked again", "error", err)
		return
	}
	report := w.infrastructure.judge(w.infrastructure.plan, w.infrastructure.lastSnapshot())
	w.infrastructure.noteFindings(report)
	if leavesConsumingSafe(report.Err()) {
		return
	}
	for _, s := range w.opened() {
		source, canRecheck := s.source.(rechecker)
		if canRecheck {
			source.Recheck()
		}
	}
}

// watchMigrations finishes a migration whose performer has died. No subscription
// would notice it, as a stream that is closed to publishers is no fault to a consumer.
func (w *workload) watchMigrations() {
	var streams []string
	for _, s := range w.plan.Streams {
		if s.Management == plan.Auto && !s.Shared {
			streams = append(streams, s.Name())
		}
	}
	if len(streams) == 0 {
		return
	}
	w.chores.run(func(ctx context.Context) {
		migrate.Watch(ctx, w.api, streams, func(err error) {
			w.log.Error("an abandoned migration could not be finished", "error", err)
		})
	})
}
