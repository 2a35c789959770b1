package engine

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/internal/link"
)

// latencyInterval is how often a connection's round trip is timed. Health only
// reads the result, so that a probe never waits for the network.
const latencyInterval = 5 * time.Second

// watchLatency times a ping to the server now, and then at each interval.
func (c *connection) watchLatency(api link.API, background *chores) {
	measure := func(ctx context.Context) { c.latency.Store(int64(roundTrip(ctx, api))) }
	background.run(measure)
	background.steadily(latencyInterval, measure)
}

// roundTrip returns 0 if the server does not answer.
func roundTrip(ctx context.Context, api link.API) time.Duration {
	began := time.Now()
	err := api.Flush(ctx)
	if err != nil {
		return 0
	}
	return time.Since(began)
}
