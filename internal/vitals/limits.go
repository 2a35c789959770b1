package vitals

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// A max_consumers below fewConsumers is meant to be reached, as by a queue's only worker.
const fewConsumers = 10

// checkFill looks at max_msgs and max_bytes.
func (e *examination) checkFill(ctx context.Context) {
	stream := e.report.Stream
	if Fill(stream) < near && NextFill(stream) <= 1 {
		return
	}
	refuses := stream.Config.Discard == natsjs.DiscardNew
	advice := e.adviseOnFill(ctx, refuses)
	if advice != "" {
		e.add(NearlyFull, "stream %s is %d%% full, and at its limit it %s: %s", e.Stream, int(100*Fill(stream)), atTheLimit(refuses), advice)
	}
}

// adviseOnFill says what to do about a stream that is nearly full. It returns "" if
// the limit does no harm, since it deletes only messages that have been handled.
func (e *examination) adviseOnFill(ctx context.Context, refuses bool) string {
	const raise = "raise its max_bytes or max_msgs"
	config := e.report.Stream.Config
	isTrimmed := config.Metadata[wire.Keep] != "" && config.Retention == natsjs.LimitsPolicy
	switch {
	case e.Unread:
		return "close its cases and run `jetbind dlq purge`, or " + raise
	case config.Retention == natsjs.WorkQueuePolicy:
		return "get its messages handled, or " + raise
	case isTrimmed || config.Retention == natsjs.InterestPolicy:
		complete := e.listConsumers(ctx)
		laggard := e.laggard(ctx, 0.5)
		switch {
		case laggard != nil:
			return holdsItBack(laggard)
		case isTrimmed && !refuses:
			return ""
		case isTrimmed && complete:
			return "it is trimmed only while a service runs that manages it under Auto and may purge it"
		}
	case !refuses:
		laggard := e.laggard(ctx, 1-near)
		if laggard == nil {
			return ""
		}
		return fmt.Sprintf("consumer %s has yet to handle them; get it going, or %s", laggard.Name, raise)
	}
	return raise
}

func atTheLimit(refuses bool) string {
	if refuses {
		return "refuses publishers"
	}
	return "deletes its oldest messages"
}

// laggard returns the known consumer that needs the earliest message. It returns nil
// unless that message is among the oldest ones, which make up share of the stream.
func (e *examination) laggard(ctx context.Context, share float64) *natsjs.ConsumerInfo {
	state := e.report.Stream.State
	earliest := state.FirstSeq + uint64(share*float64(state.LastSeq-state.FirstSeq)) + 1
	var laggard *natsjs.ConsumerInfo
	bySettled := func(a, b *natsjs.ConsumerInfo) int { return cmp.Compare(Settled(a), Settled(b)) }
	for _, c := range slices.SortedStableFunc(slices.Values(e.known), bySettled) {
		if Exhausted(c) > 0 {
			return c
		}
		if unhandled(c) == 0 || Settled(c)+1 >= earliest {
			continue
		}
		// A consumer with a narrow filter may be far behind and need nothing there.
		needed, err := FirstMatch(ctx, e.api, e.Stream, natsconfig.Filters(c.Config), Settled(c))
		if err != nil {
			e.couldNotRead("the oldest messages", err)
			return laggard
		}
		if needed != nil && needed.Sequence < earliest {
			laggard, earliest = c, needed.Sequence
		}
	}
	return laggard
}

// findHoldUp looks for the consumer that still needs a message which the log would
// otherwise have deleted. That is no problem until the log is nearly full.
func (e *examination) findHoldUp(ctx context.Context) {
	stream := e.report.Stream
	keep, err := time.ParseDuration(stream.Config.Metadata[wire.Keep])
	isTrimmed := err == nil && stream.Config.Retention == natsjs.LimitsPolicy
	if !isTrimmed {
		keep = e.Patience
	}
	isDue := func(stored time.Time) bool { return stream.TimeStamp.Sub(stored) > keep }
	freesItself := isTrimmed || stream.Config.Retention == natsjs.InterestPolicy
	if !e.Survey || !freesItself || stream.State.Msgs == 0 || !isDue(stream.State.FirstTime) {
		return
	}
	laggard := e.laggard(ctx, 1)
	if laggard == nil {
		return
	}
	needed, err := FirstMatch(ctx, e.api, e.Stream, natsconfig.Filters(laggard.Config), Settled(laggard))
	if err != nil {
		e.couldNotRead("the oldest messages", err)
	}
	if Exhausted(laggard) > 0 || needed != nil && isDue(needed.Time) {
		e.report.HeldBackBy = laggard.Name
	}
}

// holdsItBack advises on a consumer that keeps a log from freeing its space.
func holdsItBack(c *natsjs.ConsumerInfo) string {
	text := fmt.Sprintf("consumer %s holds it back with %d unhandled messages", c.Name, unhandled(c))
	switch {
	case Exhausted(c) > 0:
		return text + ", of which some used up its max_deliver and were never settled; " +
			"find those with `jetbind dlq`, and remove each with `nats stream rmm`"
	case c.Config.Durable == "":
		return text + "; get its replica going, or stop it"
	}
	return fmt.Sprintf("%s; get its service going or, if that is retired, run `%s`", text, command("nats consumer rm", c.Stream, c.Name))
}

var plainWord = regexp.MustCompile(`^[\w-]+$`)

// command returns a command line to show to an operator. It quotes the names, so
// that pasting it cannot run anything else or pass a name as a flag.
func command(verb string, names ...string) string {
	words := []string{verb}
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") }) {
		words = append(words, "--")
	}
	for _, name := range names {
		if !plainWord.MatchString(name) {
			name = "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
		}
		words = append(words, name)
	}
	return strings.Join(words, " ")
}

// checkSubjects looks at max_msgs_per_subject.
func (e *examination) checkSubjects(ctx context.Context) {
	config, state := e.report.Stream.Config, e.report.Stream.State
	limit, refuses := config.MaxMsgsPerSubject, config.DiscardNewPerSubject
	// A limit of 1 is meant to be reached: it keeps the latest, or refuses a second.
	if limit <= 1 {
		return
	}
	isNear := func(messages uint64) bool { return share(messages, limit) >= near }
	// No subject can hold more than is left when each of the others has one.
	if state.Msgs < state.NumSubjects || !isNear(state.Msgs-state.NumSubjects+1) {
		return
	}
	// On a log, the limit deletes only handled messages, unless a consumer's backlog
	// is nearly as large as the limit.
	alwaysMatters := refuses || e.Unread || config.Retention != natsjs.LimitsPolicy
	var endangered []string
	for _, c := range e.known {
		if isNear(unhandled(c)) {
			endangered = append(endangered, natsconfig.Filters(c.Config)...)
		}
	}
	if !alwaysMatters && len(endangered) == 0 {
		return
	}
	err := e.readSubjects(ctx)
	if err != nil {
		e.couldNotRead("the number of messages on each subject", err)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(e.subjects)) {
		if isNear(e.subjects[name]) && (alwaysMatters || subject.SetOf(endangered...).Covers(name)) {
			e.add(SubjectFull, "stream %s holds %d messages on %s, and at %d it %s: get them handled, or raise its max_msgs_per_subject",
				e.Stream, e.subjects[name], name, limit, atTheLimit(refuses))
			return
		}
	}
}

// checkConsumerCount looks at max_consumers.
func (e *examination) checkConsumerCount() {
	count, limit := e.report.Stream.State.Consumers, e.report.Stream.Config.MaxConsumers
	if limit >= fewConsumers && share(uint64(count), int64(limit)) >= near {
		e.add(ManyConsumers, "stream %s has %d consumers, and at %d no other can be made: remove those that are retired, or raise its max_consumers",
			e.Stream, count, limit)
	}
}
