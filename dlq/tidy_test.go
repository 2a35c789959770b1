package dlq

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

func TestNoiseIsKeptForAWeekWhileThereIsRoom(t *testing.T) {
	t.Parallel()
	start := time.Unix(1700000000, 0)
	advisory := func(reason string, after time.Duration) *report {
		return &report{origin: &origin{holder: "CAPTURE", advisory: true}, reason: reason, heldAt: instantOf(start.Add(after))}
	}
	letter := &report{id: caseID{stamp: 1}, origin: &origin{holder: "DLQ"}, heldAt: instantOf(start)}
	exhausted, moved, dropped := advisory("its attempts are used up", 0), advisory(wire.DeadLettered, 1), advisory(wire.Dropped+"a test", 1)
	for name, test := range map[string]struct {
		reports, want []*report
		age           time.Duration
		bytes         uint64
	}{
		"an open advisory":          {reports: []*report{exhausted}, age: 100 * noiseAge, bytes: 1000},
		"a young drop":              {reports: []*report{dropped}, age: noiseAge / 2},
		"an old drop":               {reports: []*report{dropped, exhausted}, age: 2 * noiseAge, want: []*report{exhausted, dropped}},
		"a drop in a crowded place": {reports: []*report{dropped}, bytes: 500, want: []*report{dropped}},
		"a young letter's Term":     {reports: []*report{letter, moved}, age: noiseAge / 2},
		"an old letter's Term":      {reports: []*report{letter, exhausted, moved}, age: 2 * noiseAge, want: []*report{moved}},
		"a Term without its letter": {reports: []*report{moved}, want: []*report{moved}},
	} {
		f := &family{reports: test.reports}
		f.regroup()
		capture := &natsjs.StreamInfo{
			Config: natsjs.StreamConfig{MaxBytes: 1000, Discard: natsjs.DiscardNew},
			State:  natsjs.StreamState{Msgs: 100, Bytes: test.bytes}, TimeStamp: start.Add(test.age),
		}
		streams := map[string]*natsjs.StreamInfo{"CAPTURE": capture}
		assert.Equal(t, test.want, f.noise(streams, true), name)
		capture.Config.Discard, capture.Config.MaxAge = natsjs.DiscardOld, time.Hour
		assert.Empty(t, f.noise(streams, true), "%s, in a stream that frees itself", name)
	}
}

func TestADeskThatStaysOpenTidiesByItself(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start(embedded.Options(t.TempDir()))
	require.NoError(t, err)
	t.Cleanup(server.Shutdown)
	nc, err := nats.Connect(server.ClientURL())
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	d, err := Open(t.Context(), nc, Config{Capture: StreamConfig{Management: provisioning.Auto}})
	require.NoError(t, err)
	defer d.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	d.background.Go(func() { d.keepTidy(ctx, 10*time.Millisecond) })

	body := `{"stream":"A","consumer":"b","stream_seq":1,"reason":"` + wire.DeadLettered + `"}`
	_, err = d.api.Publish(ctx, &nats.Msg{Subject: wire.Terminated + "A.b", Data: []byte(body)})
	require.NoError(t, err)
	assert.Eventually(t, func() bool {
		capture, err := d.api.Stream(ctx, "STREAM_TRACE_DLQ")
		return err == nil && capture.State.Msgs == 0
	}, 30*time.Second, 10*time.Millisecond)
}
