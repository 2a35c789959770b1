package vitals

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

const (
	watchInterval = 5 * time.Second
	// longestInterval follows a look that was costly.
	longestInterval = time.Minute
)

// Watch examines a stream every few seconds until ctx ends. It tells warn the text
// for each cause, which is empty while there is no such problem.
func Watch(ctx context.Context, api link.API, o Options, warn func(cause, text string)) {
	failedBefore := false
	for interval := watchInterval; backoff.Sleep(ctx, interval); {
		e, err := examine(ctx, api, o)
		if ctx.Err() != nil || errors.Is(err, link.ErrDisconnected) {
			continue // the connection's own state says so
		}
		if err != nil {
			e.add(Unseen, "stream %s could not be read: %v", o.Stream, err)
		}
		interval = e.nextInterval()

		// One failed read may be an election, so what was known before it stands.
		failed := e.report.text(Unseen) != ""
		isFirstFailure := failed && !failedBefore
		failedBefore = failed
		if isFirstFailure {
			continue
		}
		for _, cause := range []string{Stalled, NearlyFull, SubjectFull, ManyConsumers, Unclaimed, Unseen} {
			warn(cause, e.report.text(cause))
		}
	}
}

// nextInterval spaces out looks at many consumers or subjects, since every replica makes them.
func (e *examination) nextInterval() time.Duration {
	cost := time.Duration(len(e.known)) * 100 * time.Millisecond
	if e.readAllSubjects {
		cost += time.Duration(e.report.Stream.State.NumSubjects) * 10 * time.Millisecond
	}
	return min(max(cost, watchInterval), longestInterval)
}

func (r Report) text(cause string) string {
	var texts []string
	for _, p := range r.Problems {
		if p.Cause == cause {
			texts = append(texts, p.Text)
		}
	}
	return strings.Join(texts, "; ")
}
