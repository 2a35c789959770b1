package nestjs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestEveryRecordedNestLetterIsACaseThatCanBeRetried(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.ProvisionOrders("")
	var reasons []string
	for _, c := range nestCases(t, func(c *nestCase) bool { return c.file == "dlq" }) {
		for _, m := range c.Wire {
			msg := m.msg()
			if m.Subject == e2e.DLQStream && msg.Header.Get("x-original-stream") == e2e.EventStream {
				w.PublishRaw(msg.Subject, string(msg.Data), msg.Header)
				reasons = append(reasons, msg.Header.Get("x-dead-letter-reason"))
			}
		}
	}
	require.NotEmpty(t, reasons)
	d := w.Desk(dlq.Config{})
	for _, c := range w.AwaitCases(d, len(reasons)) {
		assert.Contains(t, reasons, c.Reason)
	}
	assert.Equal(t, len(reasons), w.Act(d.Retry, dlq.Filter{}).Done)
	w.AwaitQueueLength(uint64(len(reasons)))
}
