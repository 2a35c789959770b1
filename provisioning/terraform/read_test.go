package terraform_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/provisioning/terraform"
)

type (
	object = map[string]any
	list   = []any
)

func resource(address string, values object) object {
	parts := strings.Split(address, ".")
	name, _, _ := strings.Cut(parts[len(parts)-1], "[")
	return object{"address": address, "mode": "managed", "type": parts[len(parts)-2], "name": name, "values": values}
}

func with(base, edits object) object {
	edited := maps.Clone(base)
	maps.Copy(edited, edits)
	return edited
}

func change(r, what object) object { return with(r, object{"values": nil, "change": what}) }

func creation(r object, unknown ...string) object {
	after := object{}
	for _, name := range unknown {
		after[name] = true
	}
	return change(r, object{"actions": list{"create"}, "after_unknown": after})
}

func refersTo(references ...string) object { return object{"references": references} }

func state(root object) object {
	return object{"format_version": "1.0", "values": object{"root_module": root}}
}

func planOf(root, configuration object, changes ...object) object {
	return object{
		"format_version": "1.2", "planned_values": object{"root_module": root},
		"resource_changes": changes, "configuration": object{"root_module": configuration},
	}
}

func holding(resources ...object) object { return object{"resources": resources} }

func encode(t testing.TB, document object) []byte {
	data, err := json.MarshalIndent(document, "", " ")
	require.NoError(t, err)
	return data
}

func read(t *testing.T, document object) plan.Snapshot {
	t.Helper()
	snapshot, err := terraform.Read(bytes.NewReader(encode(t, document)))
	require.NoError(t, err)
	return snapshot
}

var (
	streamValues = object{"name": "ORDERS", "subjects": list{"ext.>"}, "retention": "workqueue", "discard": "new"}
	workerValues = object{
		"stream_id": "JETSTREAM_STREAM_ORDERS", "durable_name": "worker", "deliver_all": true,
		"max_delivery": 5, "filter_subjects": list{"ext.created", "ext.paid"},
	}
	stream = resource("jetstream_stream.orders", streamValues)
	worker = resource("jetstream_consumer.worker", workerValues)
)

func codes(findings map[binder.Code]binder.Finding) []binder.Code {
	return slices.Sorted(maps.Keys(findings))
}

func TestStateIsReadInTheProvidersNamesUnitsAndDefaults(t *testing.T) {
	t.Parallel()
	snapshot := read(t, state(object{
		"resources": list{with(stream, object{"mode": "data", "values": object{"name": "DATA"}}), resource("aws_s3_bucket.logs", object{"name": 1})},
		"child_modules": list{object{"address": "module.a", "child_modules": list{object{
			"address": `module.a.module.b["x"]`,
			"resources": list{
				resource(`module.a.module.b["x"].jetstream_stream.orders`, with(streamValues, object{"max_age": 3600, "ack": false, "max_bytes": 1<<53 + 1, "replicas": nil})),
				resource(`module.a.module.b["x"].jetstream_consumer.worker[0]`, workerValues),
			},
		}}}},
	}))
	require.Len(t, snapshot.Streams, 1)
	s := snapshot.Streams["ORDERS"].Config
	assert.Equal(t, list{time.Hour, true, int64(1<<53 + 1), 1, natsjs.FileStorage, 2 * time.Minute},
		list{s.MaxAge, s.NoAck, s.MaxBytes, s.Replicas, s.Storage, s.Duplicates})
	c, _ := snapshot.Consumer("ORDERS", "worker")
	assert.Equal(t, list{`module.a.module.b["x"].jetstream_consumer.worker[0]`, 5, 20000, 30 * time.Second},
		list{c.Location, c.Config.MaxDeliver, c.Config.MaxAckPending, c.Config.AckWait})
}

func TestFindingsAreInTerraformsWords(t *testing.T) {
	t.Parallel()
	assert.Empty(t, plantest.CheckOrders(t, read(t, state(holding(stream, worker)))))

	narrow := resource("jetstream_consumer.worker", with(workerValues, object{"filter_subjects": nil, "filter_subject": "ext.created", "ack_policy": "none"}))
	findings := plantest.CheckOrders(t, read(t, state(holding(stream, narrow))))
	assert.Equal(t, "jetstream_consumer.worker", findings["filter-uncovered"].Location)
	assert.Equal(t, `in jetstream_consumer.worker, remove filter_subject, set filter_subjects = ["ext.created", "ext.paid"]`, findings["filter-uncovered"].Fix)
	assert.Contains(t, findings["ack-policy"].Fix, `set ack_policy = "explicit"; Terraform then replaces the consumer`)

	findings = plantest.CheckOrders(t, read(t, state(holding(stream))))
	assert.Contains(t, findings["consumer-missing"].Fix, `add a jetstream_consumer with durable_name = "worker"`)
}

func TestUnknownValuesAreUnverified(t *testing.T) {
	t.Parallel()
	for _, attribute := range []string{"filter_subjects", "ack_policy", "durable_name", "stream_id", "headers_only"} {
		vague := resource("jetstream_consumer.worker", with(workerValues, object{attribute: nil}))
		findings := plantest.CheckOrders(t, read(t, planOf(holding(stream, vague), nil, creation(vague, attribute))))
		assert.Equal(t, []binder.Code{"unverified"}, codes(findings), attribute)
	}
	for _, attribute := range []string{"name", "subjects", "retention"} {
		vague := resource("jetstream_stream.orders", with(streamValues, object{attribute: nil}))
		findings := plantest.CheckOrders(t, read(t, planOf(holding(vague, worker), nil, creation(vague, attribute))))
		assert.Equal(t, []binder.Code{"unverified"}, codes(findings), attribute)
	}
	oneItem := change(worker, object{"actions": list{"create"}, "after_unknown": object{"filter_subjects": list{false, true}}})
	assert.Equal(t, []binder.Code{"unverified"}, codes(plantest.CheckOrders(t, read(t, planOf(holding(stream, worker), nil, oneItem)))))
}

func TestConsumerOfANewStreamIsTracedThroughModules(t *testing.T) {
	t.Parallel()
	queue := resource("module.queue.jetstream_stream.this", streamValues)
	other := resource("jetstream_stream.other", object{"name": "OTHER", "subjects": list{"other"}})
	reader := resource("module.reader.jetstream_consumer.this", with(workerValues, object{"stream_id": nil}))
	given := func(references ...string) []binder.Code {
		return codes(plantest.CheckOrders(t, read(t, planOf(
			object{"resources": list{other}, "child_modules": list{
				with(holding(queue), object{"address": "module.queue"}), with(holding(reader), object{"address": "module.reader"}),
			}},
			object{"module_calls": object{
				"queue": object{"module": object{"outputs": object{"id": object{"expression": refersTo("jetstream_stream.this.id", "jetstream_stream.this")}}}},
				"reader": object{
					"expressions": object{"stream": refersTo(references...)},
					"module":      holding(object{"address": "jetstream_consumer.this", "expressions": object{"stream_id": refersTo("var.stream")}}),
				},
			}},
			creation(queue), creation(other), creation(reader, "stream_id"),
		))))
	}
	assert.Empty(t, given("module.queue.id", "module.queue"))
	assert.Equal(t, []binder.Code{"consumer-missing"}, given("jetstream_stream.other.id", "jetstream_stream.other"))
	assert.Equal(t, []binder.Code{"unverified"}, given("local.id"))
	assert.Equal(t, []binder.Code{"unverified"}, given("var.flag", "module.queue.id", "module.queue", "jetstream_stream.other.id", "jetstream_stream.other"))
}

func TestDestructionOfWhatIsNeededIsAnError(t *testing.T) {
	t.Parallel()
	deletion := func(r object) object { return change(r, object{"actions": list{"delete"}, "before": r["values"]}) }
	renamed := resource("jetstream_stream.renamed", streamValues)
	unrelated := resource("jetstream_stream.old", object{"name": "OLD", "subjects": list{"ext.>"}})
	for want, document := range map[string]object{
		"replaced, because allow_msg_ttl changes": planOf(holding(stream, worker), nil, change(stream, object{
			"actions": list{"delete", "create"}, "before": streamValues, "replace_paths": list{list{"allow_msg_ttl"}},
		})),
		"its resource block is gone":  planOf(holding(stream), nil, with(deletion(worker), object{"action_reason": "delete_because_no_resource_config"})),
		"a moved block would keep it": planOf(holding(renamed, worker), nil, deletion(stream), creation(renamed)),
		"tainted":                     state(holding(stream, with(worker, object{"tainted": true}))),
	} {
		snapshot := read(t, document)
		report := binder.Check(plantest.Orders(t), map[string]plan.Snapshot{"default": snapshot})
		assert.ErrorContains(t, report.Err(), want)
		assert.Equal(t, []binder.Code{"destroyed"}, codes(plantest.CheckOrders(t, snapshot)), want)
	}
	assert.Empty(t, plantest.CheckOrders(t, read(t, planOf(holding(stream, worker), nil, deletion(unrelated)))))
}

func TestWhatIsForgottenStaysOnTheServer(t *testing.T) {
	t.Parallel()
	registry := resource("jetstream_stream.kv_registry", object{"name": "KV_registry", "subjects": list{"$KV.registry.>"}})
	bucket := resource("jetstream_kv_bucket.registry", object{"name": "registry"})
	heir := func(edits object) []object {
		return []object{resource("jetstream_consumer.ORDERS--worker", with(workerValues, edits))}
	}
	for name, c := range map[string]struct {
		forgotten object
		created   []object
		want      []binder.Code
	}{
		"a consumer":                  {worker, nil, nil},
		"one that is created again":   {worker, heir(nil), nil},
		"with a value that is unfit":  {worker, heir(object{"headers_only": true}), []binder.Code{binder.CodeHeadersOnly}},
		"with one that cannot change": {worker, heir(object{"replay_policy": "original"}), []binder.Code{binder.CodeRefused}},
		"another resource":            {registry, nil, []binder.Code{binder.CodeConsumerMissing}},
		"a bucket, without an import": {registry, append(heir(nil), bucket), []binder.Code{binder.CodeRefused}},
	} {
		changes := []object{change(c.forgotten, object{"actions": list{"forget"}, "before": c.forgotten["values"]})}
		for _, r := range c.created {
			changes = append(changes, creation(r))
		}
		terraforms := append([]object{stream}, c.created...)
		openTofus := append([]object{with(c.forgotten, object{"values": nil})}, terraforms...)
		for _, planned := range [][]object{terraforms, openTofus} {
			document := with(planOf(holding(planned...), nil, changes...), object{"prior_state": state(holding(stream, c.forgotten))})
			assert.Equal(t, c.want, codes(plantest.CheckOrders(t, read(t, document))), name)
		}
	}
}

func TestWrongInputSaysWhatItIs(t *testing.T) {
	t.Parallel()
	document := func(o object) string { return string(encode(t, o)) }
	for input, want := range map[string]string{
		" \r\n":                                          "the input is empty",
		"PK\x03\x04\x14":                                 "binary plan file; run `terraform show -json`",
		`resource "jetstream_stream" "a" {}`:             "Terraform source (HCL); run `terraform plan -out=tfplan`",
		`{"resource": {}}`:                               "source in JSON syntax",
		`{"version": 4, "lineage": "x"}`:                 "raw state file",
		"{\"@level\":\"info\"}\n{\"@level\":\"info\"}":   "the log of `terraform plan -json`",
		"Terraform will perform the following actions:":  "without -json",
		"{\n\"format_version\": \"1.2\",\n\"values\": {": "cut short or damaged at line 3",
		`{"format_version": "2.0"}`:                      `"2.0" is not supported`,
		`{"format_version": "1.0"}`:                      "no plan and no state",
		`{"format_version": "1.2", "errored": true}`:     "planning failed",
		strings.Repeat("[", 1<<20):                       "not the JSON of a Terraform plan",

		document(state(holding(resource("jetstream_consumer.c", with(workerValues, object{"stream_id": "ORDERS"}))))): `or "JETSTREAM_STREAM_ORDERS"`,
	} {
		_, err := terraform.Read(strings.NewReader(input))
		assert.ErrorContains(t, err, want)
	}
}

func TestFileAsPowerShellSavesIt(t *testing.T) {
	t.Parallel()
	text := bytes.ReplaceAll(encode(t, state(holding(stream, worker))), []byte("\n"), []byte("\r\n"))
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text)
	require.NoError(t, err)
	snapshot, err := terraform.Read(bytes.NewReader(saved))
	require.NoError(t, err)
	assert.Empty(t, plantest.CheckOrders(t, snapshot))
}

func FuzzRead(f *testing.F) {
	f.Add(encode(f, state(holding(stream, worker))))
	f.Add(encode(f, planOf(holding(stream, worker),
		holding(object{"address": "jetstream_consumer.worker", "expressions": object{"stream_id": refersTo("jetstream_stream.orders.id")}}),
		change(stream, object{"actions": list{"delete", "create"}, "before": streamValues}), creation(worker, "stream_id"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		snapshot, err := terraform.Read(bytes.NewReader(data))
		if err == nil {
			for _, finding := range plantest.CheckOrders(t, snapshot) {
				assert.NotEmpty(t, finding.Fix, finding.Code)
			}
		}
	})
}

// The time for each resource should be the same at every size.
func BenchmarkReadAndCheck(b *testing.B) {
	orders := plantest.Orders(b)
	for _, size := range []int{1000, 10_000} {
		resources := []object{stream, worker}
		for i := range size/2 - 1 {
			name := fmt.Sprint("s", i)
			resources = append(resources,
				resource("jetstream_stream."+name, with(streamValues, object{"name": name, "subjects": list{name + ".>"}})),
				resource("jetstream_consumer."+name, with(workerValues, object{"stream_id": "JETSTREAM_STREAM_" + name})))
		}
		data := encode(b, state(holding(resources...)))
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				snapshot, err := terraform.Read(bytes.NewReader(data))
				require.NoError(b, err)
				require.Empty(b, binder.Check(orders, map[string]plan.Snapshot{"default": snapshot}).Findings)
				require.NotEmpty(b, binder.Lint(snapshot).Findings)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/resource")
		})
	}
}
