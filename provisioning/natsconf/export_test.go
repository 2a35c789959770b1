package natsconf_test

import (
	"bytes"
	"encoding/json"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func exportAndRead(t *testing.T, c plan.Connection) plan.Snapshot {
	t.Helper()
	var file bytes.Buffer
	require.NoError(t, natsconf.Export(&file, c))
	require.NotContains(t, file.String(), wire.Owner)
	var exported struct {
		Streams   []natsjs.StreamConfig
		Consumers []natsjs.ConsumerInfo
	}
	require.NoError(t, json.Unmarshal(file.Bytes(), &exported))
	snapshot := plan.Snapshot{Streams: map[string]plan.FoundStream{}, Consumers: map[string][]plan.FoundConsumer{}}
	for _, config := range exported.Streams {
		require.NotContains(t, snapshot.Streams, config.Name)
		snapshot.Streams[config.Name] = plan.FoundStream{StreamInfo: natsjs.StreamInfo{Config: config}}
	}
	for _, info := range exported.Consumers {
		info.Name = info.Config.Durable
		snapshot.Consumers[info.Stream] = append(snapshot.Consumers[info.Stream], plan.FoundConsumer{ConsumerInfo: info})
	}
	return snapshot
}

func TestExportFitsItsPlan(t *testing.T) {
	t.Parallel()
	plantest.RoundTrip(t, func(c plan.Connection) plan.Snapshot { return exportAndRead(t, c) })
}
