package consume

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// emptyPull counts as activity and takes nothing: no message fits in one byte.
const emptyPull = `{"batch":1,"max_bytes":1,"no_wait":true}`

// stayPresent keeps the ephemeral consumer of a trimmed log from expiring while
// its handler is slow or paused, until stop is called. The consumer is all that
// tells the other replicas what this one has yet to handle.
func stayPresent(api link.API, stream *natsjs.StreamInfo, consumer *natsjs.ConsumerInfo) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	if stream.Config.Metadata[wire.Keep] == "" {
		return stop
	}
	subject := api.Subject("CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name)
	interval := max(consumer.Config.InactiveThreshold/3, 100*time.Millisecond)
	go func() {
		for backoff.Sleep(ctx, interval) {
			// The reader's own pulls find out if the consumer is gone.
			_, _ = api.Request(ctx, &nats.Msg{Subject: subject, Data: []byte(emptyPull)}, interval)
		}
	}()
	return stop
}
