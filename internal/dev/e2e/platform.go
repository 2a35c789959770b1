package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// BoundOrders is the config for what [World.PlatformQueue] makes.
const BoundOrders = "provisioning: {management: manual}\ndlq: true\n"

// PlatformQueue makes the queue, its consumer and the DLQ as a platform team would.
func (w *World) PlatformQueue(retention natsjs.RetentionPolicy, consumer natsjs.ConsumerConfig) {
	w.T.Helper()
	for _, stream := range []natsjs.StreamConfig{
		{Name: EventStream, Subjects: []string{EventPrefix + ">"}, Retention: retention},
		{Name: DLQStream},
	} {
		_, err := w.JS.CreateStream(w.T.Context(), stream)
		require.NoError(w.T, err)
	}
	consumer.Durable = EventConsumer
	_, err := w.JS.CreateConsumer(w.T.Context(), EventStream, consumer)
	require.NoError(w.T, err)
}

const (
	// PlatformNames binds the events to the stream ORDERS and its consumer. Its two verbs take the management mode of each.
	PlatformNames = "events: {subject_prefix: ext, stream: {name: ORDERS}, consumer: {durable_name: worker}, management: {stream: %s, consumer: %s}}\n"
	// PlatformDLQ binds the dead letters to the stream DLQ.
	PlatformDLQ = "dlq: {management: manual, stream: {name: DLQ}}\n"
)

// BindOnly is the config of a service that owns nothing.
var BindOnly = fmt.Sprintf(PlatformNames, "manual", "manual") + PlatformDLQ

// PlatformStream creates a stream, as a platform team would.
func (w *World) PlatformStream(config natsjs.StreamConfig) {
	w.T.Helper()
	_, err := w.JS.CreateStream(w.T.Context(), config)
	require.NoError(w.T, err)
}

// PlatformConsumer creates or updates the consumer that [PlatformNames] names.
func (w *World) PlatformConsumer(config natsjs.ConsumerConfig) {
	w.T.Helper()
	config.Durable, config.MaxDeliver = "worker", 3
	_, err := w.JS.CreateOrUpdateConsumer(w.T.Context(), "ORDERS", config)
	require.NoError(w.T, err)
}

// PlatformFits makes what a service with the [BindOnly] config needs.
func (w *World) PlatformFits() {
	w.T.Helper()
	w.PlatformStream(natsjs.StreamConfig{Name: "DLQ"})
	w.PlatformStream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"ext.>"}, Retention: natsjs.WorkQueuePolicy})
	w.PlatformConsumer(natsjs.ConsumerConfig{FilterSubject: "ext.order.*"})
}

// ApplyExport creates the exported streams and consumers, as a platform team would.
func (w *World) ApplyExport(c plan.Connection) {
	var file bytes.Buffer
	require.NoError(w.T, natsconf.Export(&file, iac.WithReplicas(c, len(w.Nodes))))
	var exported struct {
		Streams   []natsjs.StreamConfig
		Consumers []natsjs.ConsumerInfo
	}
	require.NoError(w.T, json.Unmarshal(file.Bytes(), &exported))
	for _, config := range exported.Streams {
		_, err := w.JS.CreateStream(w.T.Context(), config)
		require.NoError(w.T, err)
	}
	for _, info := range exported.Consumers {
		_, err := w.JS.CreateConsumer(w.T.Context(), info.Stream, info.Config)
		require.NoError(w.T, err)
	}
}

// StreamCount returns how many streams the account has.
func (w *World) StreamCount() int {
	info, err := w.JS.AccountInfo(w.T.Context())
	require.NoError(w.T, err)
	return info.Streams
}

// RetuneStream edits a stream as an operator would, and returns its new config.
func (w *World) RetuneStream(name string, edit func(*natsjs.StreamConfig)) natsjs.StreamConfig {
	config := w.Stream(name).Config
	edit(&config)
	s, err := w.JS.UpdateStream(w.T.Context(), config)
	require.NoError(w.T, err)
	return s.CachedInfo().Config
}
