package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
)

// Gate is a reason why a consumer is given no message now, though nothing is broken.
// Only those that the server can tell are known. A valve, a rate limit and the outage
// breaker act inside a replica, and show in that replica's health.
type Gate struct {
	// Cause is "paused", "max-ack-pending" or "not-pulling".
	Cause string `json:"cause"`
	Text  string `json:"text"`
}

func gatesOf(c *natsjs.ConsumerInfo) []Gate {
	var gates []Gate
	if c.Paused {
		until := c.TimeStamp.Add(c.PauseRemaining).Round(time.Second).UTC()
		gates = append(gates, Gate{"paused", "it is paused on the server until " + until.Format(time.DateTime) + " UTC"})
	}
	if c.NumPending == 0 {
		return gates
	}
	limit := c.Config.MaxAckPending
	if limit > 0 && c.NumAckPending >= limit {
		gates = append(gates, Gate{"max-ack-pending", fmt.Sprintf("it has its max_ack_pending of %d in flight, and gets more only as those are settled", limit)})
	}
	if c.NumWaiting == 0 && !c.PushBound {
		gates = append(gates, Gate{"not-pulling", "no replica asks for a message: none runs, all workers are busy, or a valve, a rate limit or an outage holds them"})
	}
	return gates
}

// subscriptionOf returns the service and the subscription that a consumer belongs to.
// Both are empty unless it has the name that jetbind gives it by default.
func subscriptionOf(c *natsjs.ConsumerInfo) (service, subscription string) {
	name := wire.WholeConsumer(c.Name)
	service, rest, isPreset := strings.Cut(name, wire.Identity("")+"_")
	token, isDurable := strings.CutSuffix(rest, "-consumer")
	if isPreset && isDurable {
		return service, cmp.Or(map[string]string{"ev": "event", "cmd": "command"}[token], token)
	}
	// Only the stamp says where the service's name ends, since it may have "_" in it.
	service = c.Config.Metadata[wire.Owner]
	subscription, isNamed := strings.CutPrefix(name, service+"_")
	if service == "" || !isNamed {
		return "", ""
	}
	return service, subscription
}
