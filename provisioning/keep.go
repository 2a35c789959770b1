package provisioning

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
)

// markKeep decides whether next bears the mark that has a log trimmed, and with
// what time. The mark lets messages be deleted, so every doubt goes against it.
func markKeep(next *natsjs.StreamConfig, s Stream, live natsjs.StreamConfig) {
	wanted, trimmed := s.Config.Metadata[wire.Keep]
	current, marked := live.Metadata[wire.Keep]
	switch {
	case !trimmed && marked && s.Kind == KindOrdered:
		setMetadata(next, wire.Keep, "") // the service replays the log now
	case !trimmed:
	case marked && isShared(s, live):
		setMetadata(next, wire.Keep, longer(current, wanted))
	case s.essentialsOnly:
	case marked, s.KeepStated, needsTrimming(*next, s, live):
		setMetadata(next, wire.Keep, wanted)
	}
}

// needsTrimming reports whether an unmarked log would fill up for good by our own
// doing. One that somebody else made to keep everything is left to do so.
func needsTrimming(next natsjs.StreamConfig, s Stream, live natsjs.StreamConfig) bool {
	isOurs := live.Metadata[wire.Owner] != "" && !isShared(s, live)
	return !freesItself(next) && (isOurs || freesItself(live))
}

// freesItself reports whether the server removes old messages from the stream unasked.
func freesItself(c natsjs.StreamConfig) bool {
	evicts := c.Discard == natsjs.DiscardOld && (c.MaxBytes > 0 || c.MaxMsgs > 0)
	return c.Retention != natsjs.LimitsPolicy || c.MaxAge > 0 || evicts
}

// longer returns current if it cannot be read, as such a mark trims nothing.
func longer(current, wanted string) string {
	have, err := time.ParseDuration(current)
	want, _ := time.ParseDuration(wanted)
	if err != nil || have >= want {
		return current
	}
	return wanted
}
