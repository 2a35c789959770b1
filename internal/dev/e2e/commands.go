package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/jetstream"
)

// DoubleCommand is answered by [DoubleIt].
const DoubleCommand jetstream.Command[int, int] = "double"

// DoubleIt answers with twice the request.
func DoubleIt(_ context.Context, msg *jetstream.Message[int]) (int, error) { return 2 * msg.Data, nil }

// RPCModeYAML is the config that selects how commands travel.
func RPCModeYAML(mode string) string { return "rpc: {mode: " + mode + "}" }

// OrdersAsCalled starts another service, and returns the orders service as it sees it.
func (w *World) OrdersAsCalled(yaml string) jetstream.Target {
	w.T.Helper()
	m := w.Module("name: gateway\n" + yaml)
	w.Start(m)
	return m.Target("orders")
}

// StartDoubler starts a service that handles [DoubleCommand].
func (w *World) StartDoubler(yaml string) *jetstream.Module {
	w.T.Helper()
	m := w.Module(yaml)
	DoubleCommand.Handle(m, DoubleIt)
	w.Start(m)
	return m
}

// PatientCall calls a command, and waits for its result for as long as [Patience].
func PatientCall[Req, Res any](t *testing.T, c jetstream.Command[Req, Res], to jetstream.Target, request Req, opts ...jetstream.SendOption) (Res, error) {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	return c.Call(ctx, to, request, opts...)
}

// AssertDoubles checks that the target answers [DoubleCommand].
func AssertDoubles(t *testing.T, to jetstream.Target, n int) {
	t.Helper()
	result, err := PatientCall(t, DoubleCommand, to, n)
	assert.NoError(t, err)
	assert.Equal(t, 2*n, result)
}

const (
	// Quote is a command for tests that need any.
	Quote jetstream.Command[int, int] = "quote"
	// Ledger is an ordered message for tests that need any.
	Ledger jetstream.Ordered[string] = "ledger"
)
