package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/jetstream"
)

func codesIn(t *testing.T, o outcome) (codes []binder.Code) {
	t.Helper()
	for _, finding := range decode[binder.Report](t, o.stdout).Findings {
		codes = append(codes, finding.Code)
	}
	return codes
}

func TestBindOnlyServiceStartsOnADevServer(t *testing.T) {
	t.Parallel()
	plan := ordersPlan(t, "created")
	server := devServer(t, "--plan", plan)
	assert.Contains(t, expect(t, exitSound, "check", "-p", plan, "-s", server.URL(), "--strict").stdout, "no findings")

	cfg, err := jetstream.ParseConfig([]byte(plantest.OrdersConfig))
	require.NoError(t, err)
	cfg.Servers, cfg.Logger = []string{server.URL()}, server.Config("orders").Logger
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	jetstream.Event[int]("created").Handle(m, func(context.Context, *jetstream.Message[int]) error { return nil })
	server.Start(m)

	o := expect(t, exitFindings, "check", "-p", ordersPlan(t, "created,paid"), "-s", server.URL(), "--json")
	assert.Equal(t, []binder.Code{"filter-uncovered"}, codesIn(t, o))
}

func TestWarningsFailOnlyUnderStrict(t *testing.T) {
	t.Parallel()
	plan := ordersPlan(t, "created")
	manifests := expect(t, exitSound, "export", "nack", "-p", plan).stdout
	assert.Equal(t, exitSound, piped(t, manifests, "check", "-p", plan, "--nack", "-", "--strict").status)

	evicting := file(t, "streams.yaml", strings.Replace(manifests, "discard: new", "discard: old", 1))
	report := expect(t, exitSound, "check", "-p", plan, "--nack", evicting).stdout
	assert.Contains(t, report, "fix:    in "+evicting+":3, set spec.discard to new")
	assert.NotContains(t, report, "\x1b")
	expect(t, exitFindings, "check", "-p", plan, "--nack", evicting, "--strict")

	assert.Contains(t, codesIn(t, expect(t, exitSound, "lint", "--nack", evicting, "--json")), binder.Code("evicts-unhandled"))
	assert.Contains(t, codesIn(t, expect(t, exitFindings, "lint", "-p", plan, "--json", "--strict")), binder.Code("few-replicas"))
	assert.Contains(t, codesIn(t, expect(t, exitSound, "lint", "-s", devServer(t, "-p", plan).URL(), "--json")), binder.Code("advisory-uncaptured"))
}

func TestPlansAreCheckedAgainstEachOther(t *testing.T) {
	t.Parallel()
	orders := ordersPlan(t, "created")
	rival := strings.NewReplacer("name: orders", "name: rival", "worker", "rival").Replace(plantest.OrdersConfig)
	for want, other := range map[binder.Code]string{
		"filter-claimed":   planFile(t, rival, "--event", "*"),
		"subjects-claimed": planFile(t, strings.Replace(rival, "ORDERS", "RIVAL", 1), "--event", "paid"),
	} {
		assert.Contains(t, codesIn(t, expect(t, exitFindings, "check", "-p", orders, "-p", other, "--offline", "--json")), want)
		assert.Contains(t, expect(t, exitFailed, "export", "terraform", "-p", orders, "-p", other).stderr, string(want))
	}
	expect(t, exitSound, "check", "-p", orders, "-p", planFile(t, rival, "--event", "paid"), "--offline")

	sender := planFile(t, "name: shop\ntargets: {orders: {events: {subject_prefix: ext, patterns: [refunded]}}}")
	assert.Contains(t, expect(t, exitFindings, "check", "-p", orders, "-p", sender, "--offline", "--strict").stdout, "ext.refunded")
}

func TestTheManualShowsARealReport(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/deploying.md")
	require.NoError(t, err)
	terraform, err := os.ReadFile("testdata/tfplan.json")
	require.NoError(t, err)
	o := piped(t, string(terraform), "check", "--plan", ordersPlan(t, "created,paid"), "--terraform", "-")
	assert.Equal(t, exitFindings, o.status)
	assert.Contains(t, string(page), o.stdout, o.stdout)
}

func TestManifestsAreComparedWithAServer(t *testing.T) {
	t.Parallel()
	plan := ordersPlan(t, "created")
	server := devServer(t, "--plan", plan)
	manifests := file(t, "streams.yaml", expect(t, exitSound, "export", "nack", "-p", plan, "--replicas=1").stdout)
	check := []string{"check", "-p", plan, "--nack", manifests, "-s", server.URL()}
	expect(t, exitSound, append(check, "--strict")...)

	js := jetStream(t, server.Conn())
	worker, err := js.Consumer(t.Context(), "ORDERS", "worker")
	require.NoError(t, err)
	config := worker.CachedInfo().Config
	config.HeadersOnly = true
	_, err = js.UpdateConsumer(t.Context(), "ORDERS", config)
	require.NoError(t, err)
	assert.Contains(t, expect(t, exitFindings, check...).stdout, "nats consumer edit ORDERS worker --no-headers-only")
	assert.Contains(t, expect(t, exitSound, append(check, "--nack-mode=legacy")...).stdout, "warning not-applied")
}

func TestSeveralRootModulesAreCheckedTogether(t *testing.T) {
	t.Parallel()
	state := func(name, resource string) string {
		return file(t, name, `{"format_version": "1.0", "values": {"root_module": {"resources": [{"mode": "managed", `+resource+`}]}}}`)
	}
	platform := state("platform.json", `"address": "jetstream_stream.a", "type": "jetstream_stream",
		"values": {"name": "ORDERS", "subjects": ["ext.>"], "retention": "workqueue", "discard": "new"}`)
	service := state("service.json", `"address": "jetstream_consumer.a", "type": "jetstream_consumer",
		"values": {"stream_id": "JETSTREAM_STREAM_ORDERS", "durable_name": "worker", "max_delivery": 5}`)
	check := []string{"check", "-p", ordersPlan(t, "created"), "--strict", "--terraform", service}
	assert.Contains(t, expect(t, exitFindings, check...).stdout, "stream-missing")
	expect(t, exitSound, append(check, "--terraform", platform)...)
}
