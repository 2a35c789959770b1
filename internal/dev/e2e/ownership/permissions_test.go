package ownership_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

func TestBindOnlyRunsOnTheLeastCredentials(t *testing.T) {
	t.Parallel()
	w := e2e.NewGrantingWorld(t, "_orders.>", slices.Concat(e2e.BindGrants, []string{"DLQ", "ext.order.created"})...)
	w.PlatformFits()
	health := proveDelivery(w, e2e.BindOnly+e2e.AsService, "ext.").Health()
	assert.True(t, health.Ready)
	assert.Equal(t, []string{"exhausted-unseen"}, findingCodes(health.Connections[0].Findings))
}

// assertDenied boots a service, which must be refused for the subjects and nothing else.
func assertDenied(w *e2e.World, yaml string, subjects ...string) {
	w.T.Helper()
	err := w.BootOnce(yaml+e2e.AsService, e2e.OrderCreated)
	require.ErrorIs(w.T, err, jetstream.ErrPermissionDenied)
	assert.NotContains(w.T, err.Error(), "hunter2")
	refusal, ok := errors.AsType[*binder.Error](err)
	require.True(w.T, ok, err)
	var named []string
	for _, f := range refusal.Report.Findings {
		if f.Severity == binder.SeverityError {
			named = append(named, f.Problem[strings.LastIndex(f.Problem, " ")+1:])
		}
	}
	assert.ElementsMatch(w.T, subjects, named, err)
}

func TestEachMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	for i, missing := range e2e.BindGrants {
		t.Run(missing, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewGrantingWorld(t, "_orders.>", slices.Delete(slices.Clone(e2e.BindGrants), i, i+1)...)
			w.PlatformFits()
			assertDenied(w, e2e.BindOnly, missing)
		})
	}
	t.Run("all together", func(t *testing.T) {
		t.Parallel()
		w := e2e.NewGrantingWorld(t, "_orders.>", "DLQ")
		w.PlatformFits()
		assertDenied(w, e2e.BindOnly, e2e.BindGrants...)
	})
	t.Run("inbox", func(t *testing.T) {
		t.Parallel()
		w := e2e.NewGrantingWorld(t, "_other.>", e2e.BindGrants...)
		w.PlatformFits()
		assertDenied(w, e2e.BindOnly, "_orders.>")
	})
	t.Run("to provision", func(t *testing.T) {
		t.Parallel()
		w := e2e.NewGrantingWorld(t, "_orders.>", e2e.BindGrants...)
		assertDenied(w, fmt.Sprintf(e2e.PlatformNames, "auto", "auto")+"dlq: false\n", "$JS.API.STREAM.CREATE.ORDERS")
	})
}

func TestBootRefusedOnOneConnectionRunsNoHandlerOnAnother(t *testing.T) {
	t.Parallel()
	open, strict := e2e.NewWorld(t), e2e.NewGrantingWorld(t, "_orders.>", "DLQ")
	open.ProvisionOrders("")
	open.PublishRaw(e2e.EventPrefix+"order.created", "{}", nil)
	m := open.Module(fmt.Sprintf(`connections:
  default: {servers: [%q]}
  strict: {servers: [%q], dlq: false, auth: {user: service, password: hunter2}, inbox_prefix: _orders}`, open.URL(), strict.URL()))
	var never e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, never.Handle)
	// That its subscription is denied shows only once it is made.
	jetstream.Command[e2e.Order, e2e.Order]("order.get").Handle(m, func(context.Context, *jetstream.Message[e2e.Order]) (e2e.Order, error) {
		return e2e.Order{}, nil
	}, jetstream.OnConnection("strict"))

	require.ErrorIs(t, m.Start(t.Context()), jetstream.ErrPermissionDenied)
	assert.Empty(t, never.All())
	assert.Zero(t, open.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer)
}
