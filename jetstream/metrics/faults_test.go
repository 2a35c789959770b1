package metrics_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/metrics"
)

func TestEachCodecErrorIsCountedOnceAndOnlyAsThat(t *testing.T) {
	t.Parallel()
	const infinity jetstream.Command[int, float64] = "infinity"
	s := unstartedService(t, metrics.Config{})
	infinity.Handle(s.Module, func(context.Context, *jetstream.Message[int]) (float64, error) { return math.Inf(1), nil })
	s.Server.Start(s.Module)
	s.await(`errors_total{context="codec"} 0`)

	_, err := jetstream.Event[float64]("order.1").Publish(t.Context(), s.Self(), math.NaN())
	require.ErrorIs(t, err, jetstream.ErrCodec, "an event that cannot be encoded")
	require.ErrorIs(t, err, jetstream.ErrInvalidMessage)
	_, err = jetstream.Event[int]("order.2").Publish(t.Context(), s.Self(), 2)
	require.NoError(t, err, "an event that its handler cannot decode")
	_, err = jetstream.Command[int, string](quote).Call(t.Context(), s.Self(), 3)
	require.ErrorIs(t, err, jetstream.ErrInvalidMessage, "a request that its handler cannot decode")
	_, err = infinity.Call(t.Context(), s.Self(), 4)
	require.Error(t, err, "a result that cannot be encoded")
	_, err = jetstream.Command[string, int](quote).Call(t.Context(), s.Self(), "")
	require.ErrorIs(t, err, jetstream.ErrCodec, "a result that its caller cannot decode")

	s.WaitDrained(s.Module)
	s.await(`errors_total{context="codec"} 5`, `errors_total{context="handler"} 0`, `errors_total{context="publish"} 0`)
}

func TestACallIsAFaultOfTheSideThatFailed(t *testing.T) {
	t.Parallel()
	const refuse jetstream.Command[int, int] = "refuse"
	s := unstartedService(t, metrics.Config{})
	refuse.Handle(s.Module, func(context.Context, *jetstream.Message[int]) (int, error) {
		return 0, &jetstream.CommandError{Code: "NO"}
	})
	s.Server.Start(s.Module)

	_, err := refuse.Call(t.Context(), s.Self(), 0)
	require.Error(t, err)
	s.await(`errors_total{context="handler"} 1`, `errors_total{context="publish"} 0`)
	_, err = refuse.Call(t.Context(), s.Target("nobody"), 0)
	require.ErrorIs(t, err, jetstream.ErrNoResponder)
	s.await(`errors_total{context="handler"} 1`, `errors_total{context="publish"} 1`)
}
