package ownership_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

func TestDriftOfABoundEntityIsReportedOnceAndStopsNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	e2e.BulkSender(w, "")
	m := w.Module("provisioning: {management: manual, recheck_interval: 20ms}")
	var handled e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, handled.Handle)
	found := make(chan binder.Finding, 10)
	m.Observe(jetstream.Hooks{OnFinding: func(f binder.Finding) { found <- f }})
	w.Start(m)
	require.Empty(t, m.Health().Connections[0].Findings)

	config := w.Consumer(e2e.EventStream, e2e.EventConsumer).Config
	config.InactiveThreshold = time.Hour
	_, err := w.JS.UpdateConsumer(t.Context(), e2e.EventStream, config)
	require.NoError(t, err)

	finding := e2e.Receive(t, found)
	assert.EqualValues(t, "consumer-expires", finding.Code)
	assert.Equal(t, []binder.Finding{finding}, m.Health().Connections[0].Findings)
	w.Publish(m, 1)
	handled.Await(t, 1)
	assert.True(t, m.Health().Ready)

	config.InactiveThreshold = 0
	_, err = w.JS.UpdateConsumer(t.Context(), e2e.EventStream, config)
	require.NoError(t, err)
	e2e.Eventually(t, "the finding is gone", func() bool { return len(m.Health().Connections[0].Findings) == 0 })
	assert.Empty(t, found)
}

func TestLintOfALiveServer(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	e2e.BulkSender(w, "events: {stream: {storage: memory}}")

	snapshot, err := provisioning.Survey(t.Context(), w.Conn(), "")

	require.NoError(t, err)
	var codes []binder.Code
	for _, f := range binder.Lint(snapshot).Findings {
		codes = append(codes, f.Code)
	}
	assert.Equal(t, []binder.Code{"memory-storage", "advisory-uncaptured"}, codes)
}
