package diff

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

// markKeep sets or removes the keep mark: the metadata that has services trim a log,
// and says how long they keep a handled message. The mark lets messages be deleted,
// so in doubt it is left off.
func (s Stream) markKeep(next *natsjs.StreamConfig, live natsjs.StreamConfig) {
	wanted, trimmed := s.Config.Metadata[wire.Keep]
	current, marked := live.Metadata[wire.Keep]
	switch {
	case !trimmed && marked && s.HasReader():
		setMetadata(next, wire.Keep, "") // the service replays the log now
	case !trimmed:
	case marked && s.isShared(live):
		setMetadata(next, wire.Keep, longer(current, wanted))
	case s.EssentialsOnly:
	case marked, s.KeepStated, s.needsTrimming(*next, live):
		setMetadata(next, wire.Keep, wanted)
	}
}

// needsTrimming reports whether an unmarked log would fill up for good by our own
// doing. One that somebody else made to keep everything is left to do so.
func (s Stream) needsTrimming(next, live natsjs.StreamConfig) bool {
	isOurs := live.Metadata[wire.Owner] != "" && !s.isShared(live)
	return !natsconfig.FreesItself(next) && (isOurs || natsconfig.FreesItself(live))
}

// longer picks one of two marks. If current cannot be read it stays, since such a
// mark trims nothing.
func longer(current, wanted string) string {
	have, err := time.ParseDuration(current)
	want, _ := time.ParseDuration(wanted) // the planner wrote it
	if err != nil || have >= want {
		return current
	}
	return wanted
}
