package jetstream

import (
	"cmp"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// keepForever stands for a stated max_age of 0. It has to be a duration, since on
// a shared stream the longest one wins.
const keepForever = 100 * 365 * day

// planKeep marks the stream if it is a log whose handled messages may go.
func (k *kind) planKeep(s *provisioning.Stream, config KindConfig) {
	if k.keep == 0 || k.replays(config) || s.Config.Retention != natsjs.LimitsPolicy {
		return
	}
	keep := k.keep
	switch {
	case config.Keep != nil:
		keep, s.KeepStated = *config.Keep, true
	case config.Stream.MaxAge != nil:
		keep = cmp.Or(*config.Stream.MaxAge, keepForever)
	}
	setMetadata(&s.Config, wire.Keep, keep.String())
}

// replays reports whether each start of the service reads the log's history again.
func (k *kind) replays(config KindConfig) bool {
	return k.consumer == nil && !slices.Contains([]string{"new", "last"}, config.Consumer.DeliverPolicy)
}

// checkKeep refuses a keep that would have no effect.
func (k *kind) checkKeep(problems *configfile.Problems, c *connectionSettings) {
	config, key := k.config(c), c.key+k.key+"."
	if _, marked := config.Stream.Metadata[wire.Keep]; marked {
		problems.Add(key+"stream.metadata", "%s is jetbind's own key; set broadcast.keep or ordered.keep instead", wire.Keep)
	}
	if config.Keep == nil {
		return
	}
	switch age := config.Stream.MaxAge; {
	case k.keep == 0:
		problems.Add(key+"keep", "only broadcast and ordered have it; a queue deletes each message once it is handled")
	case k.replays(config):
		problems.Add(key+"keep", "a service that replays the stream at each start keeps all of it; "+
			"remove keep, or set consumer.deliver_policy to new or last")
	case cmp.Or(config.Management.Stream, c.Provisioning.Management) == Manual:
		problems.Add(key+"keep", "a Manual stream is never trimmed; remove keep, and let the stream's owner set its limits")
	case config.Stream.Retention == "interest":
		problems.Add(key+"keep", "an interest stream deletes each message once it is handled; remove keep or stream.retention")
	case age != nil && *age > 0 && *age < *config.Keep:
		problems.Add(key+"keep", "is longer than stream.max_age, at which the server deletes every message")
	}
}
