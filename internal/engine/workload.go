package engine

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// site is what a connection gives to the work that runs on it.
type site struct {
	planner.Connection
	service        *service
	plan           plan.Connection
	api            link.API
	infrastructure *infrastructure
	log            *slog.Logger
}

// workload is all that one boot of a connection starts: the subscriptions, and the
// chores beside them.
type workload struct {
	site
	life        context.Context // the run's
	chores      *chores
	dlq         *letter.Writer // nil if the DLQ is off
	deadLetters *dispatch.DeadLetters
	entrances   entrances
	warnings    warnings
	absences    absences
	teams       teams
	// moving is shut while the connection moves to another server.
	moving   gate.Gate
	stopOnce sync.Once

	mu            sync.Mutex
	subscriptions []*subscription
	scheduleFault error // why the declared schedules are not in place
}

func newWorkload(life context.Context, s site) *workload {
	w := &workload{site: s, life: life, chores: newChores(life), entrances: newEntrances(s.plan)}
	stream, hasDLQ := s.plan.DLQ()
	if hasDLQ {
		w.dlq = &letter.Writer{API: s.api, Stream: stream.Name(), Mend: func(ctx context.Context) error {
			_, err := s.infrastructure.rebind(ctx, s.api, stream.Name())
			return err
		}}
	}
	w.deadLetters = dispatch.NewDeadLetters(w.dlq, s.service.OnDeadLetter, s.log)
	return w
}

// prepare takes every step of a boot that can fail. No handler runs before begin.
func (w *workload) prepare(ctx context.Context) error {
	subscriptions := make([]*subscription, len(w.plan.Subscriptions))
	for i, planned := range w.plan.Subscriptions {
		subscriptions[i] = w.newSubscription(planned)
		// This comes before any schedule is written, since a write would hide that
		// the stream has been silent.
		subscriptions[i].obsolete = w.watchHolders(ctx, planned)
	}
	err := errors.Join(w.keepDeclaredSchedules(ctx), w.announce(ctx))
	if err != nil {
		return err
	}

	// They are opened together, since each takes a few round trips. Each looks for
	// expired messages, so the trimming starts only afterwards.
	err = each(subscriptions, func(s *subscription) error { return w.open(ctx, s) })
	w.watchStreams()
	w.watchDrift()
	w.watchMigrations()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.subscriptions = slices.DeleteFunc(subscriptions, func(s *subscription) bool { return s.source == nil })
	return err
}

// opened returns the subscriptions that have a source.
func (w *workload) opened() []*subscription {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.subscriptions
}

// begin lets the handlers run.
func (w *workload) begin() {
	for _, s := range w.opened() {
		s.begin(w.api)
	}
}

// stop does nothing when it is called again.
func (w *workload) stop(deadline context.Context) (err error) {
	w.stopOnce.Do(func() {
		err = each(w.opened(), func(s *subscription) error { return s.stop(deadline) })
		w.teams.close()
		err = errors.Join(err, w.chores.stop(deadline))
	})
	return err
}
