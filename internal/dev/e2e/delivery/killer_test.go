package delivery_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// playFragileService dies of a negative ID, sooner than it finishes any other.
func playFragileService(yaml string) error {
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	if err != nil {
		return err
	}
	e2e.Quietly(&cfg)
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return err
	}
	e2e.OrderCreated.Handle(m, func(ctx context.Context, msg *jetstream.Message[e2e.Order]) error {
		if msg.Data.ID < 0 {
			backoff.Sleep(ctx, 5*time.Millisecond)
			os.Exit(1)
		}
		backoff.Sleep(ctx, 20*time.Millisecond)
		return nil
	})
	return m.Start(context.Background())
}

func TestOnlyTheMessageThatKillsItsProcessIsDeadLettered(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		replicas  int
		retention string
	}{
		"one replica":    {1, "workqueue"},
		"three replicas": {3, "workqueue"},
		"on a log":       {1, "limits"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			yaml := fmt.Sprintf("events: {stream: {retention: %s}, consumer: {ack_wait: 1s}}", tc.retention)
			w := e2e.NewWorld(t)
			w.ProvisionOrders(yaml)
			w.EnqueueOrders(slices.Insert(e2e.IDsUpTo(200), 10, -1)...)

			replicas := make([]*e2e.ChildProcess, tc.replicas)
			e2e.Eventually(t, "everything is settled, and the killer is a dead letter", func() bool {
				for i, replica := range replicas {
					if replica == nil || replica.HasEnded() {
						replicas[i] = e2e.StartChild(t, "fragile-service", fmt.Sprintf("name: orders\nservers: [%q]\n%s", w.URL(), yaml))
					}
				}
				c := w.Consumer(e2e.EventStream, e2e.EventConsumer)
				return c.NumPending == 0 && c.NumAckPending == 0 && w.Stream(e2e.DLQStream).State.Msgs > 0
			})
			if tc.retention == "workqueue" {
				w.AwaitQueueLength(0)
			}
			assert.Equal(t, []int{-1}, letterIDs(t, w.DeadLetters(w.ServeOrders(yaml, e2e.AcceptOrder))))
		})
	}
}
