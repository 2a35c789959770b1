package letter

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/link"
)

func TestStoredFormatOfALoss(t *testing.T) {
	t.Parallel()
	loss := Loss{
		Service: "orders", Stream: "events", Consumer: "worker", ConsumerCreated: time.UnixMilli(1700000000001).UTC(),
		First: 11, Last: 20, Reason: "too old", FoundAt: time.UnixMilli(1700000001234).UTC(),
	}
	header := nats.Header{
		"Nats-Msg-Id":                 {"expired/events/worker/1700000000001/11"},
		"x-dead-letter-version":       {"2"},
		"x-dead-letter-reason":        {"too old"},
		"x-dead-letter-service":       {"orders"},
		"x-failed-at":                 {"2023-11-14T22:13:21.234Z"},
		"x-original-stream":           {"events"},
		"x-original-consumer":         {"worker"},
		"x-original-consumer-created": {"2023-11-14T22:13:20.001Z"},
		"x-original-sequence":         {"11"},
		"x-original-last-sequence":    {"20"},
	}
	assert.Equal(t, header, loss.header())
	entry, whole := new(Decoder).Add(link.Stored{Header: header})
	require.True(t, whole)
	require.NoError(t, entry.Fault)
	assert.Equal(t, &loss, entry.Loss)

	header.Set("x-original-last-sequence", "10")
	entry, _ = new(Decoder).Add(link.Stored{Header: header})
	assert.Nil(t, entry.Loss)
	assert.ErrorContains(t, entry.Fault, "unreadable record")
}
