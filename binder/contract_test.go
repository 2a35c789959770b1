package binder_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// These are versions of one payload.
type (
	bare   struct{ ID string }
	priced struct {
		ID    string
		Cents int64
	}
	optional struct {
		ID    string
		Cents *int64
	}
	sparse struct {
		ID    string
		Cents int64 `json:",omitempty"`
	}
	small struct {
		ID    string
		Cents int32
	}
	retyped struct{ ID, Cents string }
)

type plans = []plan.Plan

func writer[T any](t *testing.T) plan.Plan {
	t.Helper()
	return plantest.Service(t, "orders", plantest.Publishes[T]("orders.placed"))
}

func reader[T any](t *testing.T, opts ...jetstream.HandleOption) plan.Plan {
	t.Helper()
	return plantest.Service(t, "payments", plantest.Subscribes[T]("orders.placed", "charge", opts...))
}

func caller[Req, Res any](t *testing.T) plan.Plan {
	t.Helper()
	return plantest.Service(t, "orders", plantest.Sends("payments", jetstream.Command[Req, Res]("charge")))
}

func answerer[Req, Res any](t *testing.T) plan.Plan {
	t.Helper()
	return plantest.Service(t, "payments", plantest.Answers[Req, Res]("charge"))
}

// opaqueCodec does not describe itself.
type opaqueCodec struct{ jetstream.Codec }

type contractCase struct {
	name         string
	plans, since plans
	want         string
}

func pairCases(t *testing.T) []contractCase {
	t.Helper()
	with := func(codec jetstream.Codec) plan.Plan {
		cfg := jetstream.Config{Name: "payments", Topics: map[string]jetstream.TopicConfig{"orders": {Codec: codec}}}
		return plantest.ServiceWith(t, cfg, plantest.Subscribes[priced]("orders.placed", "charge"))
	}
	audit := func(registrations ...plantest.Registration) plan.Plan {
		return plantest.Service(t, "audit", append(registrations, plantest.Subscribes[retyped]("orders.>", "audit"))...)
	}
	configured := plantest.ServiceWith(t, jetstream.Config{Name: "orders", Targets: map[string]jetstream.TargetConfig{
		"payments": {RPC: jetstream.TargetRPCConfig{Patterns: []string{"charge"}}},
	}}, plantest.Publishes[bare]("orders.placed"))
	elsewhere := plantest.ServiceWith(t, jetstream.Config{Name: "payments", Connections: map[string]jetstream.ConnectionConfig{
		"default": {Servers: []string{"a"}}, "partner": {Servers: []string{"b"}},
	}}, plantest.Subscribes[priced]("orders.placed", "charge", jetstream.OnConnection("partner")))
	schemaless := reader[priced](t)
	schemaless.Connections[0].Subscriptions[0].Routes[0].Payload = plan.Payload{}

	return []contractCase{
		{"the same type", plans{writer[priced](t), reader[priced](t)}, nil, ""},
		{"fewer fields read", plans{writer[priced](t), reader[bare](t)}, nil, ""},
		{"a needed field", plans{writer[bare](t), reader[priced](t)}, nil, "error field-missing Cents"},
		{"an optional field", plans{writer[bare](t), reader[optional](t)}, nil, ""},
		{"another type", plans{writer[retyped](t), reader[optional](t)}, nil, "error field-type Cents"},
		{"a smaller type", plans{writer[priced](t), reader[small](t)}, nil, "warning field-narrower Cents"},
		{"a nil", plans{writer[optional](t), reader[priced](t)}, nil, "warning field-optional Cents"},
		{"an omitted zero", plans{writer[sparse](t), reader[priced](t)}, nil, ""},
		{"an omitted zero, validated", plans{writer[sparse](t), reader[priced](t, jetstream.WithValidation())}, nil, "error field-optional Cents"},
		{"a request", plans{caller[bare, bare](t), answerer[priced, priced](t)}, nil, "error field-missing Cents"},
		{"a reply", plans{caller[priced, priced](t), answerer[bare, bare](t)}, nil, "error field-missing Cents"},
		{"a wildcard", plans{writer[priced](t), audit()}, nil, "error field-type Cents"},
		{"a more specific handler", plans{writer[priced](t), audit(plantest.Subscribes[priced]("orders.placed", "audit"))}, nil, ""},
		{"one in another subscription", plans{writer[priced](t), audit(plantest.Subscribes[priced]("orders.placed", "other"))}, nil, "error field-type Cents"},
		{"one for part of what is sent", plans{
			plantest.Service(t, "orders", plantest.Publishes[priced]("orders.>")), audit(plantest.Subscribes[priced]("orders.*", "audit")),
		}, nil, "error field-type Cents"},
		{"another system", plans{writer[bare](t), elsewhere}, nil, ""},
		{"another codec", plans{writer[priced](t), with(msgpack.Codec{})}, nil, "error encoding-differs"},
		{"an unknown codec", plans{writer[priced](t), with(opaqueCodec{})}, nil, "warning contract-unchecked"},
		{"bytes read", plans{writer[priced](t), reader[[]byte](t)}, nil, ""},
		{"bytes written", plans{writer[[]byte](t), reader[priced](t)}, nil, "warning contract-unchecked"},
		{"a map written", plans{writer[map[string]any](t), reader[priced](t)}, nil, "warning contract-unchecked"},
		{"a type without a schema", plans{writer[chan int](t), reader[priced](t)}, nil, "warning contract-unchecked"},
		{"a pattern in the config", plans{configured, answerer[bare, bare](t)}, nil, "warning contract-unchecked"},
		{"a plan without schemas", plans{writer[bare](t), schemaless}, nil, "warning contract-unchecked"},
		{"such a plan alone", plans{schemaless}, nil, "warning contract-unchecked"},
		{"such a plan before", plans{reader[priced](t)}, plans{schemaless}, "warning contract-unchecked"},
	}
}

func fieldChangeCases(t *testing.T) []contractCase {
	t.Helper()
	bystander := plantest.Service(t, "mail", plantest.Handles[bare]("sent"))
	ownReader := func(publishes plantest.Registration) plan.Plan {
		return plantest.Service(t, "orders", publishes, plantest.Subscribes[bare]("orders.placed", "index"))
	}
	return []contractCase{
		{"no change", plans{writer[optional](t), answerer[optional, optional](t)}, plans{writer[optional](t), answerer[optional, optional](t)}, ""},
		{"a field added", plans{writer[priced](t)}, plans{writer[bare](t)}, ""},
		{"dropped, alone", plans{writer[bare](t)}, plans{writer[optional](t)}, "error field-dropped Cents"},
		{"dropped, with only its own reader", plans{ownReader(plantest.Publishes[bare]("orders.placed"))},
			plans{ownReader(plantest.Publishes[priced]("orders.placed"))}, "error field-dropped Cents"},
		{"dropped, and not needed", plans{writer[bare](t), reader[optional](t)}, plans{writer[priced](t)}, ""},
		{"dropped, and needed", plans{writer[bare](t), reader[priced](t)}, plans{writer[priced](t)}, "error field-missing Cents"},
		{"dropped, and not read by those given", plans{writer[bare](t), bystander}, plans{writer[priced](t)}, "warning field-dropped Cents"},
		{"dropped, without the target's plan", plans{caller[bare, bare](t), bystander}, plans{caller[priced, bare](t)}, "error field-dropped Cents"},
		{"dropped from a reply", plans{answerer[bare, bare](t)}, plans{answerer[bare, priced](t)}, "error field-dropped Cents"},
		{"dropped from a reply, and not needed", plans{answerer[bare, bare](t), caller[bare, bare](t)}, plans{answerer[bare, priced](t)}, ""},
		{"retyped, alone", plans{writer[retyped](t)}, plans{writer[priced](t)}, "error field-type Cents"},
		{"widened, alone", plans{writer[priced](t)}, plans{writer[small](t)}, "warning field-narrower Cents"},
		{"added on both sides at once", plans{writer[priced](t), reader[priced](t)}, plans{writer[bare](t), reader[bare](t)}, "error field-missing Cents"},
		{"added as optional", plans{writer[priced](t), reader[optional](t)}, plans{writer[bare](t), reader[bare](t)}, ""},
		{"needed by a new reader", plans{writer[priced](t), reader[priced](t)}, plans{writer[bare](t)}, "error field-missing Cents"},
		{"dropped on both sides at once", plans{writer[bare](t), reader[bare](t)}, plans{writer[priced](t), reader[priced](t)}, "error field-missing Cents"},
		{"retyped on both sides at once", plans{writer[retyped](t), reader[retyped](t)}, plans{writer[priced](t), reader[priced](t)}, "error field-type Cents"},
		{"a break mended", plans{writer[priced](t), reader[priced](t)}, plans{writer[bare](t), reader[priced](t)}, ""},
		{"newly needed, alone", plans{reader[priced](t)}, plans{reader[sparse](t)}, "warning contract-unchecked"},
		{"no longer needed, alone", plans{reader[optional](t)}, plans{reader[priced](t)}, ""},
	}
}

func handlerChangeCases(t *testing.T) []contractCase {
	t.Helper()
	payments := func(registrations ...plantest.Registration) plan.Plan {
		return plantest.Service(t, "payments", registrations...)
	}
	refund, other := plantest.Handles[bare]("refund"), plantest.Handles[bare]("other")
	sender, silent := plantest.Service(t, "orders", plantest.Sends("payments", jetstream.Event[bare]("refund"))), plantest.Service(t, "orders")
	placed, paid := plantest.Subscribes[bare]("orders.placed", "charge"), plantest.Subscribes[bare]("orders.paid", "charge")
	renamed := plantest.Subscribes[bare]("orders.placed", "bill")
	pruning := plantest.ServiceWith(t, jetstream.Config{Name: "payments", Provisioning: jetstream.ProvisioningConfig{PruneFilters: new(true)}}, paid)
	pinned := plantest.ServiceWith(t, jetstream.Config{Name: "payments", Subscriptions: map[string]jetstream.SubscriptionConfig{
		"bill": {Consumer: jetstream.ConsumerConfig{DurableName: "payments_charge"}},
	}}, renamed)
	return []contractCase{
		{"removed, and sent to", plans{payments(other), sender}, plans{payments(refund, other)}, "error handler-removed"},
		{"the last one removed", plans{payments(), sender}, plans{payments(refund)}, "error handler-removed"},
		{"removed with its sender", plans{payments(other), silent}, plans{payments(refund, other), sender}, "warning handler-removed"},
		{"removed after its sender", plans{payments(other), silent}, plans{payments(refund, other)}, ""},
		{"removed, alone", plans{payments(other)}, plans{payments(refund, other)}, "warning handler-removed"},
		{"replaced by a wildcard", plans{payments(plantest.Handles[bare](">")), sender}, plans{payments(refund)}, ""},
		{"a topic removed from a consumer", plans{payments(paid), writer[bare](t)}, plans{payments(placed, paid)}, "error handler-removed"},
		{"which is pruned", plans{pruning, writer[bare](t)}, plans{payments(placed, paid)}, ""},
		{"a subscription removed", plans{payments(), writer[bare](t)}, plans{payments(placed)}, "warning consumer-abandoned"},
		{"a subscription renamed", plans{payments(renamed)}, plans{payments(placed)}, "warning consumer-abandoned"},
		{"which keeps its consumer", plans{pinned, writer[bare](t)}, plans{payments(placed)}, ""},
		{"which keeps it and needs more", plans{pinned}, plans{payments(plantest.Subscribes[struct{}]("orders.placed", "charge"))}, "warning contract-unchecked"},
	}
}

func TestEachBrokenContractIsFoundAndItsNearMissIsNot(t *testing.T) {
	t.Parallel()
	raised := map[string]bool{}
	for _, c := range slices.Concat(pairCases(t), fieldChangeCases(t), handlerChangeCases(t)) {
		report := binder.CheckContracts(c.plans, c.since)
		var found []string
		for _, f := range report.Findings {
			found = append(found, strings.TrimSpace(fmt.Sprint(f.Severity, " ", f.Code, " ", f.Field)))
			raised[string(f.Code)] = true
			assert.NotRegexp(t, `{\w+}`, f.Problem+f.Fix, c.name)
			assert.True(t, f.Severity == binder.SeverityError || f.Code.CanWarn(), c.name)
		}
		assert.Equal(t, c.want, strings.Join(found, "; "), "%s\n%s", c.name, report)
	}
	codes := captures(t, "contract_code.go", `Code = "(.+)"`)
	assert.ElementsMatch(t, codes, captures(t, "../docs/contracts.md", "(?m)^\\| `([a-z]+(?:-[a-z]+)+)` \\|"))
	for _, code := range codes {
		assert.True(t, raised[code], "%s has no case", code)
	}
}

func TestAFindingNamesBothSidesAndTheSafeOrder(t *testing.T) {
	t.Parallel()
	report := binder.CheckContracts(plans{writer[bare](t), reader[bare](t)}, plans{writer[priced](t), reader[priced](t)})
	require.Len(t, report.Findings, 1)
	assert.Equal(t, `error field-missing: subject orders.placed, service payments
  payments before this change (binder_test.priced) needs field Cents, and orders (binder_test.bare) never writes it
  wanted: int64
  fix:    take two steps: 1. payments stops needing the field, while orders still writes it; 2. orders drops it once payments is deployed`,
		report.Findings[0].String())
	assert.Equal(t, [2]string{"orders", "payments"}, [2]string{report.Findings[0].Writer, report.Findings[0].Reader})
}

func TestAReaderMayIgnoreAWarningAboutContractsOrBeStrict(t *testing.T) {
	t.Parallel()
	given := plans{writer[priced](t), reader[small](t)}
	given[1].Connections[0].Strict = true
	assert.Equal(t, []string{"error field-narrower"}, verdicts(binder.CheckContracts(given, nil)))
	given[1].Connections[0].IgnoreWarnings = []string{"field-narrower"}
	assert.Empty(t, binder.CheckContracts(given, nil).Findings)
}
