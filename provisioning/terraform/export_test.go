package terraform_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"regexp"
	"slices"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

func export(t *testing.T, c plan.Connection) []byte {
	t.Helper()
	var source bytes.Buffer
	require.NoError(t, terraform.Export(&source, c))
	require.Equal(t, string(hclwrite.Format(source.Bytes())), source.String())
	return source.Bytes()
}

func resourceBlocks(t *testing.T, source []byte) []*hclsyntax.Block {
	t.Helper()
	file, diagnostics := hclsyntax.ParseConfig(source, "export.tf", hcl.InitialPos)
	require.Empty(t, diagnostics)
	return slices.DeleteFunc(file.Body.(*hclsyntax.Body).Blocks, func(block *hclsyntax.Block) bool { return block.Type != "resource" })
}

// afterResources returns the blocks that follow the last resource, on one line.
func afterResources(t *testing.T, source []byte) string {
	t.Helper()
	blocks := resourceBlocks(t, source)
	rest := source[blocks[len(blocks)-1].Range().End.Byte:]
	return strings.Join(strings.Fields(regexp.MustCompile(`#.*`).ReplaceAllString(string(rest), "")), " ")
}

// firstPlan evaluates source with HCL's own parser, and gives the plan that would
// create it. With no variables in scope, text that became a template fails here.
func firstPlan(t *testing.T, source []byte) object {
	t.Helper()
	var planned, changes, blocks []object
	for _, block := range resourceBlocks(t, source) {
		r := resource(block.Labels[0]+"."+block.Labels[1], nil)
		expressions, unknown := object{}, object{"id": true}
		id, ok := block.Body.Attributes["stream_id"]
		if ok && len(id.Expr.Variables()) > 0 {
			stream := "jetstream_stream." + id.Expr.Variables()[0][1].(hcl.TraverseAttr).Name
			expressions["stream_id"], unknown["stream_id"] = refersTo(stream+".id", stream), true
			delete(block.Body.Attributes, "stream_id")
		}
		r["values"] = evaluate(t, block.Body)
		for name, value := range r["values"].(object) {
			expressions[name] = object{"constant_value": value}
		}
		planned, changes = append(planned, r), append(changes, change(r, object{"actions": list{"create"}, "after_unknown": unknown}))
		blocks = append(blocks, object{"address": r["address"], "expressions": expressions})
	}
	return planOf(object{"resources": planned}, object{"resources": blocks}, changes...)
}

func evaluate(t *testing.T, body *hclsyntax.Body) object {
	values := object{}
	for name, attribute := range body.Attributes {
		value, diagnostics := attribute.Expr.Value(nil)
		require.Empty(t, diagnostics)
		raw, err := ctyjson.SimpleJSONValue{Value: value}.MarshalJSON()
		require.NoError(t, err)
		values[name] = json.RawMessage(raw)
	}
	for _, block := range body.Blocks {
		if block.Type == "lifecycle" {
			continue
		}
		earlier, _ := values[block.Type].(list)
		values[block.Type] = append(earlier, evaluate(t, block.Body))
	}
	return values
}

func TestExportFitsItsPlan(t *testing.T) {
	t.Parallel()
	plantest.RoundTrip(t, func(c plan.Connection) plan.Snapshot { return read(t, firstPlan(t, export(t, c))) })
}

func TestABucketHasThreeReplicas(t *testing.T) {
	t.Parallel()
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
	require.NoError(t, err)
	jetstream.Event[int]("created").Handle(m, func(context.Context, *jetstream.Message[int]) error { return nil }, jetstream.WithMeta("meta"))
	p, err := m.Plan()
	require.NoError(t, err)
	source := export(t, p.Connections[0])
	assert.Contains(t, string(source), `resource "jetstream_kv_bucket" "handler_registry"`)
	assert.Equal(t, 3, read(t, firstPlan(t, source)).Streams["KV_handler_registry"].Config.Replicas)
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	const text = "${file(\"/x\")} %{ if true } \"quoted\" \\ $${y}\nEOT"
	c := plantest.Orders(t).Connections[0]
	c.Streams[0].Config.Name, c.Streams[0].Config.Description = `a"${b}`, text
	c.Subscriptions[0].Stream = c.Streams[0].Name()
	c.Streams[0].Config.Metadata = map[string]string{"for": text, text: "x"}
	found := read(t, firstPlan(t, export(t, c))).Streams[`a"${b}`].Config
	assert.Equal(t, text, found.Description)
	assert.Equal(t, c.Streams[0].Config.Metadata, found.Metadata)
}

func TestWhatTheProviderCannotExpressIsRefused(t *testing.T) {
	t.Parallel()
	c := plantest.Orders(t).Connections[0]
	c.Subscriptions[0].Consumer.Config.AckWait = 1500 * time.Millisecond
	var source bytes.Buffer
	assert.ErrorContains(t, terraform.Export(&source, c), "consumer ORDERS/worker: a jetstream_consumer cannot have ack_wait 1.5s: it takes whole seconds")
	assert.Empty(t, source.String())
}

// CI has OpenTofu, whose formatter is Terraform's.
func TestTerraformFindsNothingToFormat(t *testing.T) {
	t.Parallel()
	program := testbed.Program(t, "terraform", "tofu")
	for seed := range 20 {
		source := export(t, plantest.Plans().Example(seed).Connections[0])
		format := exec.CommandContext(t.Context(), program, "fmt", "-")
		format.Stdin, format.Env = bytes.NewReader(source), []string{"CHECKPOINT_DISABLE=1"}
		formatted, err := format.Output()
		require.NoError(t, err)
		require.Equal(t, string(source), string(formatted))
	}
}

func TestResourcesDependOnlyOnTheirEntities(t *testing.T) {
	t.Parallel()
	plantest.StableNames(t, func(c plan.Connection) map[string]string {
		source := export(t, c)
		resources := map[string]string{}
		for _, block := range resourceBlocks(t, source) {
			require.True(t, hclsyntax.ValidIdentifier(block.Labels[1]), block.Labels[1])
			text := string(block.Range().SliceBytes(source))
			require.Equal(t, block.Labels[0] != "jetstream_consumer", strings.Contains(text, "prevent_destroy = true"), text)
			resources[strings.Join(block.Labels, ".")] = text
		}
		return resources
	})
}

func TestMovesKeepWhatAnEarlierExportDeployed(t *testing.T) {
	t.Parallel()
	c := plantest.Orders(t).Connections[0]
	c.Streams = append(c.Streams, plan.NewBucket(plan.KindRegistry, "registry", time.Minute, -1))
	moves := func(document object) (string, error) {
		var source bytes.Buffer
		err := terraform.ExportOver(&source, c, bytes.NewReader(encode(t, document)))
		if err != nil {
			require.Empty(t, source.String(), "resources without their moves would destroy what is deployed")
			return "", err
		}
		return afterResources(t, source.Bytes()), nil
	}
	bucket := object{"name": "KV_registry", "subjects": list{"$KV.registry.>"}}
	source, err := moves(state(holding(
		stream, resource("jetstream_consumer.worker_2", workerValues), resource("jetstream_stream.kv_registry", bucket),
		resource("jetstream_consumer.worker", with(workerValues, object{"stream_id": "JETSTREAM_STREAM_BILLING"})),
	)))
	require.NoError(t, err)
	assert.Equal(t, "moved { from = jetstream_stream.orders to = jetstream_stream.ORDERS } "+
		"moved { from = jetstream_consumer.worker_2 to = jetstream_consumer.ORDERS--worker } "+
		"removed { from = jetstream_stream.kv_registry lifecycle { destroy = false } } "+
		`import { to = jetstream_kv_bucket.registry id = "JETSTREAM_KV_registry" }`, source)

	source, err = moves(state(holding(resource("jetstream_stream.ORDERS", streamValues))))
	require.NoError(t, err)
	assert.Empty(t, source, "it has moved already")

	inModule := func(r object) object {
		return state(object{"child_modules": list{with(holding(r), object{"address": "module.nats"})}})
	}
	source, err = moves(inModule(resource("module.nats.jetstream_stream.orders", streamValues)))
	require.NoError(t, err)
	assert.Equal(t, "moved { from = jetstream_stream.orders to = jetstream_stream.ORDERS }", source)
	_, err = moves(inModule(resource("module.nats.jetstream_stream.kv_registry", bucket)))
	assert.ErrorContains(t, err, "`terraform import` module.nats.jetstream_kv_bucket.registry with the id JETSTREAM_KV_registry")
	_, err = moves(planOf(holding(stream), nil))
	assert.ErrorContains(t, err, "this is a plan")
}

// The labels on the left are those that the first release wrote for these services.
func TestAnExportKeepsWhatTheFirstReleaseDeployed(t *testing.T) {
	t.Parallel()
	var both plan.Connection
	for _, service := range []string{"billing", "orders"} {
		cfg, err := jetstream.ParseConfig([]byte("name: " + service + "\nservers: [unused]\nevents: {consumer: {durable_name: worker}}"))
		require.NoError(t, err)
		m, err := jetstream.NewModule(cfg)
		require.NoError(t, err)
		ignore := func(context.Context, *jetstream.Message[int]) error { return nil }
		jetstream.Event[int]("created").Handle(m, ignore, jetstream.WithMeta("meta"))
		jetstream.Broadcast[int]("price").Handle(m, ignore)
		jetstream.Topic[int]("stock.low").Subscribe(m, "reorder", ignore)
		p, err := m.Plan()
		require.NoError(t, err)
		both.Streams = append(both.Streams, p.Connections[0].Streams...)
		both.Subscriptions = append(both.Subscriptions, p.Connections[0].Subscriptions...)
	}
	moved := func(kind, from, to string) string {
		return fmt.Sprintf("moved { from = jetstream_%s.%s to = jetstream_%[1]s.%[3]s }", kind, from, to)
	}
	forgotten := func(from string) string {
		return "removed { from = jetstream_" + from + " lifecycle { destroy = false } }"
	}
	assert.Equal(t, strings.Join([]string{
		moved("stream", "billing__microservice_ev_stream", "billing__microservice_ev-stream"),
		moved("stream", "broadcast_stream", "broadcast-stream"),
		moved("stream", "billing__microservice_dlq_stream", "billing__microservice_dlq-stream"),
		forgotten("stream.kv_handler_registry"),
		moved("stream", "orders__microservice_ev_stream", "orders__microservice_ev-stream"),
		moved("stream", "orders__microservice_dlq_stream", "orders__microservice_dlq-stream"),
		forgotten("consumer.worker"),
		moved("consumer", "billing__microservice_broadcast_consumer", "broadcast-stream--billing__microservice_broadcast-consumer"),
		forgotten("consumer.worker_2"),
		moved("consumer", "orders__microservice_broadcast_consumer", "broadcast-stream--orders__microservice_broadcast-consumer"),
	}, " "), afterResources(t, export(t, both)))
}

func TestNoBlockTakesAwayALabelThatIsInUse(t *testing.T) {
	t.Parallel()
	var c plan.Connection
	for _, name := range []string{"ORDERS", "orders"} {
		c.Streams = append(c.Streams, plan.Stream{Config: natsjs.StreamConfig{Name: name, Subjects: []string{name + ".>"}}})
	}
	assert.Equal(t, "moved { from = jetstream_stream.orders_2 to = jetstream_stream.orders }", afterResources(t, export(t, c)))
}
