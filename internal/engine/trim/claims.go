package trim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/vitals"
)

// This file works out which messages each consumer may still need. Everything in it
// is a pure function, and every time in it is the server's.

const (
	// readAhead is how many messages a reader without acks may hold unhandled.
	readAhead = 512
	// pullLifetime is longer than any pull of such a reader waits at the server.
	pullLifetime = 5 * time.Second
	// rescueTime is how long the engine's rescue gets to dead-letter a message that has
	// used up its deliveries, where the server's counts cannot tell if there is one.
	rescueTime = time.Minute
	// absence is how long the claim of a consumer that has vanished still counts. A
	// service that has lost its consumer makes another in that time.
	absence = 15 * time.Second
	// maxSightings bounds the memory of one claim.
	maxSightings = 64
)

var errChanged = errors.New("the stream or its consumers changed while they were read")

// reading is a stream and all its consumers, read in that order.
type reading struct {
	stream    *natsjs.StreamInfo
	consumers []*natsjs.ConsumerInfo
}

// A claim says that a consumer may still need any message after a sequence that
// one of its filters matches.
type claim struct {
	filters []string
	after   uint64
	// behind says that, by the consumer's own counts, there is such a message.
	behind bool
	// exhausted counts the messages that used up their deliveries and were not settled.
	exhausted int
	// sightings are the consumer's earlier positions that are not yet known to be
	// handled, oldest first.
	sightings []sighting
	// vanished is when the consumer was first missed, or zero.
	vanished time.Time
}

// A sighting is a consumer's position at one moment. That the server has settled a
// message does not always mean that it was handled, so a claim moves up to a
// sighting only once [isHandled] says so.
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
		_, present := current[id]
		if present {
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
	next := claim{filters: natsconfig.Filters(c.Config), behind: c.NumPending > 0 || c.NumAckPending > 0, exhausted: vitals.Exhausted(c)}
	if next.exhausted > 0 {
		return next // The server does not say which they are, so everything is claimed.
	}
	latest := sighting{at: c.TimeStamp, deliveries: c.Delivered.Consumer, settled: vitals.Settled(c)}
	rewound := latest.settled < old.position()
	if !rewound {
		next.after, next.sightings = old.after, slices.Clone(old.sightings)
	}
	if len(next.sightings) == maxSightings {
		next.sightings = next.sightings[:maxSightings-1]
	}
	if len(next.sightings) == 0 || next.position() != latest.settled {
		next.sightings = append(next.sightings, latest)
	}
	for len(next.sightings) > 0 && isHandled(next.sightings[0], c) {
		next.after = next.sightings[0].settled
		next.sightings = next.sightings[1:]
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
		// With a max_deliver of 1, the server does not count exhausted messages. With
		// a higher one, it counts them together with the retries that are in flight.
		return age > rescueTime
	}
	return true
}

// confirm fails if a second reading shows anything that could make the first unsafe
// to act on. decided and earlier are from the first, later and stream from the second.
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
