package trim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
)

// This file decides, from what was read, what may be removed. Everything in it is
// a pure function, and every time in it is the server's.

const (
	// A log that is fuller than crowdedFill is trimmed to roomyFill, keep or not.
	// The last quarter takes what is published while the trimming is under way.
	crowdedFill = 0.75
	roomyFill   = 0.5

	// readAhead is how many messages a reader without acks may hold unhandled.
	readAhead = 512
	// pullLifetime is longer than any pull of such a reader waits at the server.
	pullLifetime = 5 * time.Second
	// rescueTime is how long a message that may have used up its deliveries is left
	// for the rescue, where the server's counts cannot tell whether there is one.
	rescueTime = time.Minute
	// absence is how long a consumer that has vanished still holds its messages,
	// since a service that has lost its consumer makes another.
	absence = 15 * time.Second

	maxSightings = 64
)

var errChanged = errors.New("the stream or its consumers changed while they were read")

// reading is a stream and all its consumers, read in that order.
type reading struct {
	stream    *natsjs.StreamInfo
	consumers []*natsjs.ConsumerInfo
}

// keepOf returns how long a stream keeps a handled message. It reports false for
// one that is not to be trimmed, now or ever.
func keepOf(config natsjs.StreamConfig) (time.Duration, bool, error) {
	mark, marked := config.Metadata[wire.Keep]
	if !marked || config.Retention != natsjs.LimitsPolicy || migrate.IsHeld(config) {
		return 0, false, nil
	}
	keep, err := time.ParseDuration(mark)
	if err != nil || keep < 0 {
		return 0, false, fmt.Errorf("its metadata %s is %q; set it to a duration such as 1h", wire.Keep, mark)
	}
	return keep, true, nil
}

func isCrowded(stream *natsjs.StreamInfo) bool { return vitals.NextFill(stream) > crowdedFill }

// roomyStart is where a crowded log, whose candidates for removal begin at first,
// would have to start to be roomy. It takes all messages to be of one size; where
// they are not, the next pass makes up for it.
func roomyStart(stream *natsjs.StreamInfo, first uint64) uint64 {
	end := stream.State.LastSeq + 1
	kept := uint64(float64(end-first) * roomyFill / vitals.NextFill(stream))
	return end - kept
}

// A claim says that a consumer may still need any message after a sequence that
// one of its filters matches.
type claim struct {
	filters []string
	after   uint64
	// exhausted is as [vitals.Exhausted].
	exhausted int
	// sightings are the consumer's earlier positions that are not yet known to be
	// handled, oldest first.
	sightings []sighting
	// vanished is when the consumer was first missed, or zero.
	vanished time.Time
}

type sighting struct {
	at         time.Time
	deliveries uint64
	settled    uint64
}

// identity tells a consumer from an earlier one of its name.
type identity struct {
	name    string
	created int64
}

func identify(c *natsjs.ConsumerInfo) identity { return identity{c.Name, c.Created.UnixNano()} }

type claims map[identity]claim

// decide returns what each consumer claims, given what it claimed at the previous
// reading of the same stream.
func decide(previous claims, r reading, o Options) (claims, error) {
	hasOwn := slices.ContainsFunc(r.consumers, func(c *natsjs.ConsumerInfo) bool { return c.Name == o.Consumer })
	if o.Consumer != "" && !hasOwn {
		return nil, fmt.Errorf("the service's own consumer, %s, is missing", o.Consumer)
	}
	if len(r.consumers) == 0 && r.stream.State.Consumers > 0 {
		return nil, errors.New("the server counts consumers on it, and lists none")
	}
	now, current := r.stream.TimeStamp, claims{}
	for _, c := range r.consumers {
		if o.Readers || !isReader(c) {
			current[identify(c)] = advance(previous[identify(c)], c)
		}
	}
	for id, old := range previous {
		if _, present := current[id]; present {
			continue
		}
		if old.vanished.IsZero() {
			old.vanished = now
		}
		if now.Sub(old.vanished) < absence {
			current[id] = old
		}
	}
	return current, nil
}

// isReader reports whether a consumer is ephemeral and sends no acks.
func isReader(c *natsjs.ConsumerInfo) bool {
	return c.Config.Durable == "" && c.Config.AckPolicy == natsjs.AckNonePolicy
}

// advance moves a claim to the latest sighting that is known to be handled.
func advance(old claim, c *natsjs.ConsumerInfo) claim {
	next := claim{filters: natsconfig.Filters(c.Config), exhausted: vitals.Exhausted(c)}
	if next.exhausted > 0 {
		return next // the server does not say where they are, so it claims everything
	}
	latest := sighting{at: c.TimeStamp, deliveries: c.Delivered.Consumer, settled: vitals.Settled(c)}
	if latest.settled >= old.position() { // otherwise it was rewound
		next.after, next.sightings = old.after, slices.Clone(old.sightings)
	}
	if len(next.sightings) == maxSightings {
		next.sightings = next.sightings[:maxSightings-1]
	}
	if len(next.sightings) == 0 || next.position() != latest.settled {
		next.sightings = append(next.sightings, latest)
	}
	for len(next.sightings) > 0 && isHandled(next.sightings[0], c) {
		next.after, next.sightings = next.sightings[0].settled, next.sightings[1:]
	}
	return next
}

// position is where the consumer was last seen.
func (c claim) position() uint64 {
	if len(c.sightings) == 0 {
		return c.after
	}
	return c.sightings[len(c.sightings)-1].settled
}

// isHandled reports whether a consumer, as it is now, is done with all that the
// server had settled for it at a sighting.
func isHandled(s sighting, c *natsjs.ConsumerInfo) bool {
	age := c.TimeStamp.Sub(s.at)
	switch {
	case s.deliveries == 0:
		return true
	case isReader(c):
		// A reader pulls again only when it has handled all that it was sent.
		pulledSince := age > pullLifetime && c.NumWaiting > 0 && c.NumPending == 0
		return pulledSince || c.Delivered.Consumer >= s.deliveries+readAhead
	case c.Config.MaxDeliver == 1, c.Config.MaxDeliver > 1 && c.NumRedelivered > 0:
		// With one delivery the server counts no exhausted messages. With more,
		// they cannot be told from retries that are in flight.
		return age > rescueTime
	}
	return true
}

// confirm fails unless claims that were decided for a stream still hold at a
// later reading. stream is the very latest state of that reading's stream.
func confirm(decided claims, earlier *natsjs.StreamInfo, later claims, stream *natsjs.StreamInfo) error {
	sameMarks := maps.Equal(earlier.Config.Metadata, stream.Config.Metadata) && earlier.Config.Retention == stream.Config.Retention
	if !sameMarks || isRenumbered(earlier, stream) || stream.State.Consumers > earlier.State.Consumers {
		return errChanged
	}
	for id, now := range later {
		then, known := decided[id]
		if !known || now.after < then.after || now.exhausted > then.exhausted || !slices.Equal(now.filters, then.filters) {
			return errChanged
		}
	}
	return nil
}

// isRenumbered reports whether a stream's sequences may have started over. A
// cluster keeps the creation time of a memory stream that a restart has emptied.
func isRenumbered(earlier, later *natsjs.StreamInfo) bool {
	was, is := earlier.State, later.State
	refilled := is.Msgs > 0 && is.FirstSeq <= was.LastSeq && is.FirstTime.After(earlier.TimeStamp)
	return !later.Created.Equal(earlier.Created) || is.LastSeq < was.LastSeq || refilled
}
