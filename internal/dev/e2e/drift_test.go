package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

func TestDriftOfABoundEntityIsReportedOnceAndStopsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	bulkSender(w, "")
	m := w.module("provisioning: {management: manual, recheck_interval: 20ms}")
	var handled recorder[order]
	orderCreated.Handle(m, handled.handle)
	found := make(chan binder.Finding, 10)
	m.Observe(jetstream.Hooks{OnFinding: func(f binder.Finding) { found <- f }})
	w.Start(m)
	require.Empty(t, m.Health().Connections[0].Findings)

	config := w.consumer(eventStream, eventConsumer).Config
	config.InactiveThreshold = time.Hour
	_, err := w.js.UpdateConsumer(t.Context(), eventStream, config)
	require.NoError(t, err)

	finding := receive(t, found)
	assert.EqualValues(t, "consumer-expires", finding.Code)
	assert.Equal(t, []binder.Finding{finding}, m.Health().Connections[0].Findings)
	w.publish(m, 1)
	handled.await(t, 1)
	assert.True(t, m.Health().Ready)

	config.InactiveThreshold = 0
	_, err = w.js.UpdateConsumer(t.Context(), eventStream, config)
	require.NoError(t, err)
	eventually(t, "the finding is gone", func() bool { return len(m.Health().Connections[0].Findings) == 0 })
	assert.Empty(t, found)
}

func TestLintOfALiveServer(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	bulkSender(w, "events: {stream: {storage: memory}}")

	snapshot, err := provisioning.Survey(t.Context(), w.Conn(), "")

	require.NoError(t, err)
	var codes []binder.Code
	for _, f := range binder.Lint(snapshot).Findings {
		codes = append(codes, f.Code)
	}
	assert.Equal(t, []binder.Code{"memory-storage", "advisory-uncaptured"}, codes)
}
