package nack_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	stream = `apiVersion: jetstream.nats.io/v1beta2
kind: Stream
metadata: {name: orders}
spec:
  name: ORDERS
  subjects: [ext.>]
  retention: workqueue
  discard: new
  maxAge: 0s
`
	bareWorker = `apiVersion: jetstream.nats.io/v1beta2
kind: Consumer
metadata: {name: worker}
spec:
  streamName: ORDERS
  durableName: worker
  filterSubjects: [ext.created, ext.paid]
`
	worker     = bareWorker + "  ackPolicy: explicit\n  ackWait: 30s\n"
	streamJSON = `{"apiVersion": "jetstream.nats.io/v1beta2", "kind": "Stream", "metadata": {"name": "orders"},
	"spec": {"name": "ORDERS", "subjects": ["ext.\u003e"], "retention": "workqueue", "discard": "new", "maxAge": "0s"}}`
	workerJSON = `{"apiVersion": "jetstream.nats.io/v1beta2", "kind": "Consumer", "metadata": {"name": "worker"},
	"spec": {"streamName": "ORDERS", "durableName": "worker", "ackPolicy": "explicit", "ackWait": "30s"}}`
	bucket = "apiVersion: jetstream.nats.io/v1beta2\nkind: KeyValue\nmetadata: {name: keys}\nspec:\n  bucket: keys\n"
	others = "apiVersion: apps/v1\nkind: Deployment\nspec: {name: 1}\n---\napiVersion: example.com/v1\nkind: Stream\n"
)

var ageless = strings.Replace(stream, "  maxAge: 0s\n", "", 1)

func read(t *testing.T, documents ...string) plan.Snapshot {
	t.Helper()
	return readWith(t, nil, documents...)
}

func readWith(t *testing.T, opts []nack.Option, documents ...string) plan.Snapshot {
	t.Helper()
	snapshot, err := nack.Read("all.yaml", strings.NewReader(strings.Join(documents, "---\n")), opts...)
	require.NoError(t, err)
	return snapshot
}

func TestExportFitsItsPlan(t *testing.T) {
	t.Parallel()
	plantest.RoundTrip(t, func(c plan.Connection) plan.Snapshot {
		var opts []nack.Option
		if c.Domain != "" {
			opts = append(opts, nack.InMode(nack.ControlLoop))
		}
		var manifests strings.Builder
		require.NoError(t, nack.Export(&manifests, c, opts...))
		return readWith(t, opts, manifests.String())
	})
}

func TestExportStatesWhatNACKWouldDefaultOtherwise(t *testing.T) {
	t.Parallel()
	var manifests strings.Builder
	require.NoError(t, nack.Export(&manifests, plantest.Orders(t).Connections[0]))
	for _, line := range []string{"storage: file", "maxAge: 0s", "ackPolicy: explicit", "ackWait: 10s", "preventDelete: true"} {
		assert.Contains(t, manifests.String(), "\n  "+line+"\n")
	}
	assert.NotContains(t, manifests.String(), "replicas: 0")
}

func TestDefaultsAreThoseOfTheCRDs(t *testing.T) {
	t.Parallel()
	snapshot := read(t, stream, bareWorker)
	assert.Equal(t, natsjs.MemoryStorage, snapshot.Streams["ORDERS"].Config.Storage)
	findings := plantest.CheckOrders(t, snapshot)
	assert.Len(t, findings, 3)
	assert.Equal(t, "all.yaml:11", findings["ack-policy"].Location)
	assert.Contains(t, findings["ack-policy"].Fix, "in all.yaml:11, set spec.ackPolicy to explicit; the server cannot change that in place")
	assert.Equal(t, time.Nanosecond.String(), findings["ack-wait-short"].Found)
	assert.Equal(t, "in all.yaml:11, set spec.ackWait to 10s", findings["ack-wait-short"].Fix)
}

func TestEveryFormOfTheSameManifestsIsSound(t *testing.T) {
	t.Parallel()
	item := func(manifest string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(manifest), "\n", "\n  ") + "\n"
	}
	for name, documents := range map[string][]string{
		"among others":    {"", others, worker, "# nothing\n", stream, ""},
		"a kubectl list":  {"apiVersion: v1\nkind: List\nitems:\n" + item(stream) + item(worker)},
		"as JSON objects": {streamJSON + "\n" + workerJSON + `{"apiVersion": "v1", "kind": "Service"}`},
		"as Helm renders": {stream + "  maxBytes: 1e+09\n  allowDirect: yes\n  compression: ''\n  servers: [nats]\n  tls: {rootCas: [a]}\n", worker},
		"as Windows does": {"\ufeff" + strings.ReplaceAll(stream+"---\n"+worker, "\n", "\r\n")},
	} {
		assert.Empty(t, plantest.CheckOrders(t, read(t, documents...)), name)
	}
}

func TestFolderIsReadWithWhatIsBelowIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"stream.YAML": stream, "a/b/worker.yml": bareWorker, "values.yaml": "replicas: 3", "README.md": "{{", ".git/x.yaml": stream,
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	snapshot, err := nack.ReadPath(dir)
	require.NoError(t, err)
	assert.Empty(t, snapshot.Gaps)
	assert.Equal(t, filepath.Join(dir, "a", "b", "worker.yml")+":1", plantest.CheckOrders(t, snapshot)["ack-policy"].Location)

	require.NoError(t, os.WriteFile(filepath.Join(dir, "a", "kustomization.yaml"), []byte("resources: [b]"), 0o600))
	_, err = nack.ReadPath(dir)
	assert.ErrorContains(t, err, "a/kustomization.yaml: this is Kustomize's")

	_, err = nack.ReadPath(t.TempDir())
	assert.ErrorContains(t, err, "has no .yaml")
}

func TestEntityDeclaredTwiceIsUnverified(t *testing.T) {
	t.Parallel()
	findings := plantest.CheckOrders(t, read(t, stream, worker, strings.Replace(worker, "{name: worker}", "{name: twin}", 1)))
	assert.Len(t, findings, 1)
	assert.Contains(t, findings["unverified"].String(), "both all.yaml:11 and all.yaml:21")
}

func TestWrongInputSaysWhatItIs(t *testing.T) {
	t.Parallel()
	bomb := stream + "  metadata:\n    a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("    a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for input, want := range map[string]string{
		"":                                       "it is empty",
		"name: orders":                           "no Kubernetes manifest",
		`resource "jetstream_stream" "a" {}`:     "this is Terraform's",
		"\x1f\x8b\x08\x00":                       "an archive",
		"{{- if .Values.on }}\n" + stream:        "Helm template that is not rendered; pipe `helm template`",
		stream + "  replicas: {{ .Values.n }}\n": "Helm template",
		ageless + "  maxAge: \"{{ .Values.age }}\"\n":                            "Helm template",
		ageless + "  maxAge: 7d\n":                                               "all.yaml:9: Stream: spec.maxAge",
		stream + "  max_age: 1h\n":                                               "write maxAge",
		stream + "  Storage: file\n":                                             "write storage",
		strings.Replace(stream, "v1beta2", "v1beta1", 1):                         "write jetstream.nats.io/v1beta2",
		strings.Replace(stream, "  name: ORDERS\n", "", 1):                       "it has no spec.name",
		stream + "  duplicates: 1m\n":                                            "all.yaml:10: Stream: Kubernetes refuses spec.duplicates, which NACK's CRD does not have; write duplicateWindow",
		worker + "  filter: a\n":                                                 "write filterSubject",
		stream + "  subjectTransform: {source: a, destination: b}\n":             "spec.subjectTransform.destination, which NACK's CRD does not have; write dest",
		stream + "  colour: red\n":                                               "remove it",
		stream + "storage: file\n":                                               "storage beside spec",
		worker + "  sampleFreq: 100\n":                                           "spec.sampleFreq: it must be text",
		stream + "  description: no\n":                                           "spec.description: it must be text",
		stream + "  metadata: {version: 1}\n":                                    "spec.metadata.version: it must be text",
		stream + "  noAck: 'true'\n":                                             "spec.noAck: it must be true or false",
		stream + "  maxMsgs: 1.5\n":                                              "spec.maxMsgs: it must be a whole number",
		stream + "  replicas: 0\n":                                               "spec.replicas: it must be at least 1",
		stream + "  storage: ''\n":                                               "one of file, memory",
		bucket + "  limitMarkerTtl: 1m\n":                                        "spec.limitMarkerTtl: it must be a whole number",
		strings.Replace(stream, "orders", "my_orders", 1):                        "refuses its metadata.name",
		worker + "---\n" + strings.Replace(worker, "ORDERS", "BILLING", 1):       "all.yaml:1 and all.yaml:11 are both the Consumer worker of one namespace",
		streamJSON + "\n" + strings.Replace(workerJSON, "ackWait", "ackwait", 1): "all.yaml:4: Consumer",
		"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization":       "pipe `kubectl kustomize`",
		bomb: "100000 values in all",
	} {
		_, err := nack.Read("all.yaml", strings.NewReader(input))
		assert.ErrorContains(t, err, want)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(stream + "---\n" + worker + "---\n" + others))
	f.Fuzz(func(t *testing.T, data []byte) {
		snapshot, err := nack.Read("all.yaml", bytes.NewReader(data))
		if err == nil {
			for _, finding := range plantest.CheckOrders(t, snapshot) {
				assert.NotEmpty(t, finding.Fix, finding.Code)
			}
		}
	})
}

func TestManifestsDependOnlyOnTheirEntities(t *testing.T) {
	t.Parallel()
	plantest.StableNames(t, func(c plan.Connection) map[string]string {
		var manifests strings.Builder
		require.NoError(t, nack.Export(&manifests, c))
		resources := map[string]string{}
		for _, manifest := range strings.Split(manifests.String(), "---\n")[1:] {
			heading, _, _ := strings.Cut(manifest, "spec:")
			resources[heading] = manifest
		}
		return resources
	})
}

func TestManifestsAreChosenByNamespace(t *testing.T) {
	t.Parallel()
	in := func(namespace, manifest string) string {
		return strings.Replace(manifest, "metadata: {", "metadata: {namespace: "+namespace+", ", 1)
	}
	documents := []string{stream, in("live", worker), in("staging", bareWorker)}
	check := func(namespace string) map[binder.Code]binder.Finding {
		return plantest.CheckOrders(t, readWith(t, []nack.Option{nack.InNamespace(namespace)}, documents...))
	}
	assert.Empty(t, check("live"))
	assert.Contains(t, check("staging"), binder.CodeAckPolicy)
	assert.Contains(t, check(""), binder.CodeUnverified)
}
