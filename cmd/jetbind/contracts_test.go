package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type (
	placedOrder struct {
		ID    string
		Lines []struct{ Cents int }
	}
	renamedOrder struct {
		ID    string
		Lines []struct{ Price int }
	}
)

func saved(t testing.TB, p plan.Plan) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, provisioning.WritePlan(&text, p))
	path := filepath.Join(t.TempDir(), p.Service+".plan.json")
	require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o600))
	return path
}

func TestContractsFindsARenamedField(t *testing.T) {
	t.Parallel()
	orders := saved(t, plantest.Service(t, "orders", plantest.Publishes[placedOrder]("orders.placed")))
	renamed := saved(t, plantest.Service(t, "orders", plantest.Publishes[renamedOrder]("orders.placed")))
	payments := saved(t, plantest.Service(t, "payments", plantest.Subscribes[placedOrder]("orders.placed", "charge")))

	assert.Equal(t, "checked 1 pair of sender and handler in 2 plans: no findings\n", expect(t, exitSound, "contracts", "-p", orders, "-p", payments).stdout)
	for _, command := range [][]string{{"contracts"}, {"check", "--offline"}} {
		report := decode[binder.Report](t, expect(t, exitFindings, append(command, "--json", "-p", renamed, "-p", payments)...).stdout)
		require.Len(t, report.Findings, 1)
		f := report.Findings[0]
		assert.Equal(t, []string{"field-missing", "orders", "payments", "orders.placed", "Lines[].Cents"}, []string{string(f.Code), f.Writer, f.Reader, f.Subject, f.Field})
	}
	assert.Contains(t, expect(t, exitFindings, "contracts", "-p", renamed, "--since", orders).stdout, "error field-dropped: subject orders.placed, service orders")
	assert.Contains(t, expect(t, exitFailed, "contracts", "-p", renamed, "--since", payments).stderr, "--since has a plan of service payments")
	assert.Contains(t, expect(t, exitFailed, "contracts").stderr, "--plan FILE")

	assert.Contains(t, expect(t, exitSound, "export", "asyncapi", "-p", orders).stdout, "address: orders.placed")
	assert.Contains(t, expect(t, exitSound, "export", "asyncapi", "--json", "-p", orders).stdout, `"address": "orders.placed"`)
	assert.Contains(t, expect(t, exitFailed, "export", "asyncapi", "-p", orders, "-p", payments).stderr, "give one plan")
	assert.Contains(t, expect(t, exitSound, "export", "mermaid", "-p", renamed, "-p", payments).stdout, `m1 -->|"charge"| s2`)
}

func TestAPlanWithoutSchemasIsNeverSound(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"../../internal/planfile/testdata/v1/orders.plan.json", ordersPlan(t, "order.created")} {
		assert.Contains(t, expect(t, exitSound, "contracts", "-p", path).stdout, "has no schemas, so none of its payloads was checked")
		expect(t, exitFindings, "contracts", "--strict", "-p", path)
		typed := saved(t, plantest.Service(t, "mail", plantest.Handles[placedOrder]("sent")))
		assert.Contains(t, piped(t, "", "check", "--offline", "-p", path, "-p", typed).stdout, "warning contract-unchecked")
		untyped := planFile(t, "name: mail", "--event", "sent")
		assert.Contains(t, piped(t, "", "check", "--offline", "-p", path, "-p", untyped).stderr, "contracts were not checked")
	}
}

func TestADamagedSchemaIsRefused(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(saved(t, plantest.Service(t, "orders", plantest.Publishes[placedOrder]("orders.placed"))))
	require.NoError(t, err)
	for want, edit := range map[string][2]string{
		"is not among the plan's schemas": {`"schema": "`, `"schema": "lost.`},
		`"text" is not one of the types`:  {`"type": "string"`, `"type": "text"`},
		"leads to none of its $defs":      {`"type": "string"`, `"$ref": "https://example.com/id"`},
		"a part of it is null":            {`"ID": {`, `"id": null, "ID": {`},
	} {
		damaged := file(t, "plan.json", strings.Replace(string(text), edit[0], edit[1], 1))
		assert.Contains(t, expect(t, exitFailed, "contracts", "-p", damaged).stderr, want)
	}
}

// manyPlans writes the plans of 200 services. Each publishes 25 topics and subscribes to
// 25 of other services, and each topic has its own type, of 24 fields.
func manyPlans(b *testing.B) (paths []string) {
	b.Helper()
	const services, topics = 200, 25
	subjectOf := func(service, topic int) string { return fmt.Sprintf("s%d.t%d", service%services, topic) }
	for i := range services {
		var registrations []plantest.Registration
		for j := range topics {
			registrations = append(registrations,
				plantest.Publishes(jetstream.Topic[int](subjectOf(i, j))), plantest.Subscribes(jetstream.Topic[int](subjectOf(i+j+1, j)), fmt.Sprint("on", j)))
		}
		p := plantest.Service(b, fmt.Sprint("s", i), registrations...)
		for j := range p.Connections[0].Publications {
			sent := &p.Connections[0].Publications[j]
			giveOwnType(b, p, sent.Subject, &sent.Payload, plan.Written)
		}
		for _, s := range p.Connections[0].Subscriptions {
			giveOwnType(b, p, s.Routes[0].Pattern, &s.Routes[0].Payload, plan.Read)
		}
		paths = append(paths, saved(b, p))
	}
	return paths
}

func giveOwnType(b *testing.B, p plan.Plan, subject string, payload *plan.Payload, side plan.Side) {
	b.Helper()
	if payload.Schema == "" {
		return // It is the library's own.
	}
	var fields []reflect.StructField
	for i := range 6 {
		tag := reflect.StructTag(fmt.Sprintf(`json:"%s.%d"`, subject, i))
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: reflect.TypeFor[struct {
			ID    string
			Cents int
			Tags  []string
		}](), Tag: tag})
	}
	derived, err := jsoncodec.Codec{}.Schema(reflect.StructOf(fields), side)
	require.NoError(b, err)
	payload.Schema = subject
	p.Schemas[subject] = derived
}

func BenchmarkContractsOf200Plans(b *testing.B) {
	var plans, since []string
	for _, path := range manyPlans(b) {
		plans = append(plans, "--plan", path)
		since = append(since, "--since", path)
	}
	for name, args := range map[string][]string{"plans": plans, "since": append(since, plans...)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var stdout strings.Builder
				run(b.Context(), append([]string{"contracts"}, args...), nil, &stdout, io.Discard)
				require.Regexp(b, "^checked 5,000 pairs .*: no findings\n$", stdout.String())
			}
		})
	}
}
