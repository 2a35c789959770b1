package jetstream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/provisioning"
)

// planAttempts allows enough attempts to use every retry delay, unless the config
// states how many there are. The handlers of a kind share one limit.
func (m *Module) planAttempts(s *provisioning.Stream, c *connectionSettings, k *kind) {
	config := k.config(c)
	attempts := defaultAttempts
	for _, h := range m.handlersOf(c, k) {
		attempts = max(attempts, len(orElse(h.retry, config.Retry))+1)
	}
	stated := config.Consumer.MaxDeliver
	if stated != nil {
		attempts = cmp.Or(*stated, -1)
	}
	switch {
	case k == orderedKind:
		s.OrderedAttempts = attempts
	case stated == nil && attempts > defaultAttempts:
		s.Consumer.Attempts, s.Consumer.MinAttempts = attempts, attempts
		if s.Consumer.Config.MaxDeliver > 0 {
			s.Consumer.Config.MaxDeliver = attempts
		}
	}
}

// checkRetries refuses retry delays that a stated max_deliver never lets a message reach.
func (m *Module) checkRetries(problems *configfile.Problems, c *connectionSettings) {
	for _, k := range kinds {
		config, key := k.config(c), c.key+k.key+"."
		limit := config.Consumer.MaxDeliver
		if limit == nil || *limit <= 0 {
			continue
		}
		check := func(where string, delays []time.Duration) {
			// A single delay means "this long between attempts", however few there are.
			if len(delays) > 1 && len(delays) >= *limit {
				problems.Add(where, "its %d retry delays take %d attempts, but %sconsumer.max_deliver is %d; remove that key, or some delays",
					len(delays), len(delays)+1, key, *limit)
			}
		}
		check(key+"retry", config.Retry)
		for _, h := range m.handlersOf(c, k) {
			check(fmt.Sprintf("%s handler %q", k.name, h.pattern), h.retry)
		}
	}
}
