package e2e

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
	"github.com/jetbind/jetbind/jetstream"
)

const asService = "auth: {user: service, password: hunter2}\ninbox_prefix: _orders\n"

var bindGrants = []string{
	"$JS.API.STREAM.INFO.ORDERS", "$JS.API.STREAM.INFO.DLQ", "$JS.API.CONSUMER.INFO.ORDERS.worker",
	"$JS.API.CONSUMER.MSG.NEXT.ORDERS.worker", "$JS.ACK.ORDERS.worker.>",
}

// newGrantingWorld has a user, service, who may subscribe and publish to no more than is given.
func newGrantingWorld(t *testing.T, subscribe string, publish ...string) *world {
	t.Helper()
	return newWorld(t, "no_auth_user: admin", fmt.Sprintf(`authorization {users: [
		{user: admin, password: admin},
		{user: service, password: hunter2, permissions: {subscribe: [%q], publish: ["%s"]}}]}`, subscribe, strings.Join(publish, `", "`)))
}

func TestBindOnlyRunsOnTheLeastCredentials(t *testing.T) {
	t.Parallel()
	w := newGrantingWorld(t, "_orders.>", slices.Concat(bindGrants, []string{"DLQ", "ext.order.created"})...)
	w.platformFits()
	health := w.proveDelivery(bindOnly+asService, "ext.").Health()
	assert.True(t, health.Ready)
	assert.Equal(t, []string{"exhausted-unseen"}, findingCodes(health.Connections[0].Findings))
}

// assertDenied boots a service, which must be refused for the subjects and nothing else.
func (w *world) assertDenied(yaml string, subjects ...string) {
	w.t.Helper()
	err := w.bootOnce(yaml+asService, orderCreated)
	require.ErrorIs(w.t, err, jetstream.ErrPermissionDenied)
	assert.NotContains(w.t, err.Error(), "hunter2")
	refusal, ok := errors.AsType[*binder.Error](err)
	require.True(w.t, ok, err)
	var named []string
	for _, f := range refusal.Report.Findings {
		if f.Severity == binder.SeverityError {
			named = append(named, f.Problem[strings.LastIndex(f.Problem, " ")+1:])
		}
	}
	assert.ElementsMatch(w.t, subjects, named, err)
}

func TestEachMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	for i, missing := range bindGrants {
		t.Run(missing, func(t *testing.T) {
			t.Parallel()
			w := newGrantingWorld(t, "_orders.>", slices.Delete(slices.Clone(bindGrants), i, i+1)...)
			w.platformFits()
			w.assertDenied(bindOnly, missing)
		})
	}
	t.Run("all together", func(t *testing.T) {
		t.Parallel()
		w := newGrantingWorld(t, "_orders.>", "DLQ")
		w.platformFits()
		w.assertDenied(bindOnly, bindGrants...)
	})
	t.Run("inbox", func(t *testing.T) {
		t.Parallel()
		w := newGrantingWorld(t, "_other.>", bindGrants...)
		w.platformFits()
		w.assertDenied(bindOnly, "_orders.>")
	})
	t.Run("to provision", func(t *testing.T) {
		t.Parallel()
		w := newGrantingWorld(t, "_orders.>", bindGrants...)
		w.assertDenied(fmt.Sprintf(platformNames, "auto", "auto")+"dlq: false\n", "$JS.API.STREAM.CREATE.ORDERS")
	})
}

func TestBootRefusedOnOneConnectionRunsNoHandlerOnAnother(t *testing.T) {
	t.Parallel()
	open, strict := newWorld(t), newGrantingWorld(t, "_orders.>", "DLQ")
	open.provisionOrders("")
	open.publishRaw(eventPrefix+"order.created", "{}", nil)
	m := open.module(fmt.Sprintf(`connections:
  default: {servers: [%q]}
  strict: {servers: [%q], dlq: false, auth: {user: service, password: hunter2}, inbox_prefix: _orders}`, open.URL(), strict.URL()))
	var never recorder[order]
	orderCreated.Handle(m, never.handle)
	// That its subscription is denied shows only once it is made.
	jetstream.Command[order, order]("order.get").Handle(m, func(context.Context, *jetstream.Message[order]) (order, error) {
		return order{}, nil
	}, jetstream.OnConnection("strict"))

	require.ErrorIs(t, m.Start(t.Context()), jetstream.ErrPermissionDenied)
	assert.Empty(t, never.all())
	assert.Zero(t, open.consumer(eventStream, eventConsumer).Delivered.Consumer)
}
