package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func acceptEvent(context.Context, *jetstream.Message[int]) error { return nil }

func TestMistakesInRegistrationAreToldTogetherBeforeConnecting(t *testing.T) {
	t.Parallel()
	cfg, err := jetstream.ParseConfig([]byte(`
name: orders
servers: [127.0.0.1]
events: {subject_prefix: ext, stream: {name: ONE, allow_msg_schedules: true}}
dlq: {stream: {name: ONE}}`))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	for _, event := range []jetstream.Event[int]{"a", "a", "a..b", "*.created"} {
		event.Handle(m, acceptEvent)
	}
	jetstream.Event[int]("b").Handle(m, nil)
	jetstream.Event[int]("c").Handle(m, acceptEvent, jetstream.OnConnection("nowhere"))
	jetstream.Event[int]("d").Handle(m, acceptEvent, jetstream.WithRetry(-time.Second))

	_, planErr := m.Plan()
	require.ErrorIs(t, planErr, jetstream.ErrInvalidConfig)
	for _, want := range []string{
		`"a": the pattern is registered twice`, `"a..b": the pattern is not valid`, `"b": the function is nil`,
		`"c": connection "nowhere"`, `"d": a timeout or retry delay is negative`, "holders-consumed", "dlq.stream.name",
	} {
		assert.ErrorContains(t, planErr, want)
	}
	_, checkErr := m.Check(t.Context())
	assert.Equal(t, planErr, checkErr)
	assert.Equal(t, planErr, m.Start(t.Context()))
}
