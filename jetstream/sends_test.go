package jetstream_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type invoice struct{ Cents int }

func TestSendsPlansWhatThePatternsOfATargetDo(t *testing.T) {
	t.Parallel()
	target := jetstream.TargetConfig{Codec: msgpack.Codec{}, Events: jetstream.TargetKindConfig{SubjectPrefix: "pay", Patterns: []string{"due"}}}
	cfg := jetstream.Config{Name: "orders", Targets: map[string]jetstream.TargetConfig{"payments": target}}
	declared := plantest.ServiceWith(t, cfg, plantest.Sends("payments",
		jetstream.Event[invoice]("due"), jetstream.Command[invoice, bool]("charge"), jetstream.Ordered[invoice]("booked"), jetstream.Recurring[invoice]("remind"),
	)).Connections[0].Publications

	require.Len(t, declared, 4)
	assert.Equal(t, plan.Payload{GoType: "bool", Encoding: plan.MessagePack, Schema: "bool-msgpack-read"}, declared[0].Reply)
	for i := range declared {
		assert.Equal(t, "jetstream_test.invoice-msgpack-written", declared[i].Payload.Schema)
		declared[i].Payload = plan.Payload{}
		declared[i].Reply = plan.Payload{}
	}
	target.RPC.Patterns = []string{"charge"}
	target.Ordered.Patterns = []string{"booked"}
	target.Schedule.Patterns = []string{"remind"}
	cfg.Targets["payments"] = target
	assert.Equal(t, plantest.ServiceWith(t, cfg).Connections[0].Publications, declared)
}

func TestMistakesInWhatIsDeclaredAreNamed(t *testing.T) {
	t.Parallel()
	for want, register := range map[string]plantest.Registration{
		`event "a..b" sent to "payments": the pattern is not valid`: plantest.Sends("payments", jetstream.Event[int]("a..b")),
		`event "due" sent to "pay ments"`:                           plantest.Sends("pay ments", jetstream.Event[int]("due")),
		"declared twice, with different types: [int] and [string]":  plantest.Sends("payments", jetstream.Event[int]("due"), jetstream.Event[string]("due")),
		"a check given to WithValidation is nil":                    plantest.Subscribes[int]("orders.placed", "charge", jetstream.WithValidation(nil)),
	} {
		m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
		require.NoError(t, err)
		register(m)
		_, err = m.Plan()
		assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
		assert.ErrorContains(t, err, want)
	}
}

func TestAPlanHoldsEachSchemaOnce(t *testing.T) {
	t.Parallel()
	registrations := []plantest.Registration{plantest.Publishes[invoice]("orders.billed")}
	for i := range 200 {
		registrations = append(registrations, plantest.Handles(jetstream.Event[invoice](fmt.Sprint("due.", i))))
	}
	type invoice struct{ SameName bool }
	registrations = append(registrations, plantest.Handles[invoice]("other"))
	schemas := plantest.Service(t, "orders", registrations...).Schemas
	assert.Equal(t, []string{"jetstream_test.invoice-read", "jetstream_test.invoice-read-2", "jetstream_test.invoice-written"}, slices.Sorted(maps.Keys(schemas)))
}
