package dispatch

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

func TestSweepJudgesTheStreamAsItIsNow(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		config natsjs.StreamConfig
		swept  []uint64
	}{
		"workqueue":          {natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy}, []uint64{1}},
		"migrated to limits": {natsjs.StreamConfig{Retention: natsjs.LimitsPolicy}, nil},
		"being migrated":     {natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy, Metadata: map[string]string{"jetbind-migration": "x"}}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, err := embedded.Start(embedded.Options(t.TempDir()))
			require.NoError(t, err)
			defer embedded.Stop(server)
			nc, err := nats.Connect(server.ClientURL())
			require.NoError(t, err)
			defer nc.Close()
			l, err := link.Acquire(nc)
			require.NoError(t, err)
			defer l.Release()

			bound := &consume.Binding{
				Stream:   &natsjs.StreamInfo{Config: natsjs.StreamConfig{Retention: natsjs.WorkQueuePolicy}},
				Consumer: strandOneMessage(t, nc, tc.config),
			}
			var swept []uint64
			log := slog.New(slog.DiscardHandler)
			letters := NewDeadLetters(nil, func(_ context.Context, l letter.Letter) error {
				swept = append(swept, l.Sequence)
				return nil
			}, log)
			r := Rescuer{
				Dispatcher: &Dispatcher{DeadLetters: letters, Log: log},
				API:        link.API{Link: l}, Binding: func() *consume.Binding { return bound },
				Keeps: func(uint64, time.Time) bool { return false },
			}
			require.NoError(t, r.sweep(t.Context()))
			assert.Equal(t, tc.swept, swept)
		})
	}
}

// strandOneMessage widens a consumer's filter after it has read past message 1.
func strandOneMessage(t *testing.T, nc *nats.Conn, config natsjs.StreamConfig) *natsjs.ConsumerInfo {
	t.Helper()
	js, err := natsjs.New(nc)
	require.NoError(t, err)
	config.Name, config.Subjects = "jobs", []string{"job.*"}
	stream, err := js.CreateStream(t.Context(), config)
	require.NoError(t, err)
	for _, subject := range []string{"job.new", "job.old"} {
		_, err = js.Publish(t.Context(), subject, nil)
		require.NoError(t, err)
	}
	consumer, err := stream.CreateConsumer(t.Context(), natsjs.ConsumerConfig{Durable: "worker", FilterSubject: "job.old"})
	require.NoError(t, err)
	msg, err := consumer.Next()
	require.NoError(t, err)
	require.NoError(t, msg.DoubleAck(t.Context()))
	consumer, err = stream.UpdateConsumer(t.Context(), natsjs.ConsumerConfig{Durable: "worker", FilterSubject: "job.*"})
	require.NoError(t, err)
	return consumer.CachedInfo()
}
