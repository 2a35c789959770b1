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

// Watch examines a stream every few seconds until ctx ends. It tells warn of every
// problem that there could be, with an empty text for those that there are not.
func Watch(ctx context.Context, api link.API, o Options, warn func(Problem)) {
	var previous Report
	for interval := watchInterval; backoff.Sleep(ctx, interval); {
		e, err := examine(ctx, api, o)
		if ctx.Err() != nil || errors.Is(err, link.ErrDisconnected) {
			continue // Health already shows a lost connection.
		}
		if err == nil && o.OnRead != nil {
			o.OnRead(ctx, e.report.Stream.Config)
		}
		if link.IsNotFound(err) && o.OnMissing != nil {
			err = o.OnMissing(ctx)
		}
		if err != nil {
			e.add(Unseen, "stream %s could not be read: %v", o.Stream, err)
		}
		announce(previous, e.report, o.Consumers, warn)
		previous = e.report
		interval = e.nextInterval()
	}
}

// announce passes the current report to warn, but for what could be gone in a moment.
func announce(previous, current Report, consumers []string, warn func(Problem)) {
	// One failed read may be an election, so what was known before it stands.
	if current.text(Unseen, "") != "" && previous.text(Unseen, "") == "" {
		return
	}
	for _, cause := range []string{NearlyFull, SubjectFull, ManyConsumers, Unseen} {
		warn(Problem{Cause: cause, Text: current.text(cause, "")})
	}
	// These must be seen twice in a row. A server that restarts forgets when a
	// consumer was last active and who was pulling, and a consumer's counts lag
	// behind the stream's. Either makes a sound consumer look wrong for a moment.
	fleeting := []Problem{{Cause: Unclaimed}, {Cause: Stalled}}
	for _, consumer := range consumers {
		fleeting = append(fleeting, Problem{Cause: Stalled, Consumer: consumer})
	}
	for _, p := range fleeting {
		p.Text = current.text(p.Cause, p.Consumer)
		if p.Text == "" || previous.text(p.Cause, p.Consumer) != "" {
			warn(p)
		}
	}
}

// nextInterval returns the time until the next look. It is longer after a look at
// many consumers or subjects, since every replica makes the same requests.
func (e *examination) nextInterval() time.Duration {
	cost := time.Duration(len(e.known)) * 100 * time.Millisecond
	if e.readAllSubjects {
		cost += time.Duration(e.report.Stream.State.NumSubjects) * 10 * time.Millisecond
	}
	return min(max(cost, watchInterval), longestInterval)
}

// text joins the texts of the problems that have this cause and consumer.
func (r Report) text(cause, consumer string) string {
	var texts []string
	for _, p := range r.Problems {
		if p.Cause == cause && p.Consumer == consumer {
			texts = append(texts, p.Text)
		}
	}
	return strings.Join(texts, "; ")
}
