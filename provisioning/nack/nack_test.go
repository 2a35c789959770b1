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
`
	bareWorker = `apiVersion: jetstream.nats.io/v1beta2
kind: Consumer
metadata: {name: worker}
spec:
  streamName: ORDERS
  durableName: worker
  filterSubjects: [ext.created, ext.paid]
`
	worker = bareWorker + "  ackPolicy: explicit\n  ackWait: 30s\n"
	others = "apiVersion: apps/v1\nkind: Deployment\nspec: {name: 1}\n---\napiVersion: example.com/v1\nkind: Stream\n"
)

func read(t *testing.T, documents ...string) plan.Snapshot {
	t.Helper()
	snapshot, err := nack.Read("all.yaml", strings.NewReader(strings.Join(documents, "---\n")))
	require.NoError(t, err)
	return snapshot
}

func TestExportFitsItsPlan(t *testing.T) {
	t.Parallel()
	plantest.RoundTrip(t, func(c plan.Connection) plan.Snapshot {
		var manifests strings.Builder
		require.NoError(t, nack.Export(&manifests, c))
		return read(t, manifests.String())
	})
}

func TestExportStatesWhatNACKWouldDefaultOtherwise(t *testing.T) {
	t.Parallel()
	var manifests strings.Builder
	require.NoError(t, nack.Export(&manifests, plantest.Orders(t).Connections[0]))
	for _, line := range []string{"storage: file", "maxAge: 0s", "ackPolicy: explicit", "ackWait: 10s", "preventDelete: true"} {
		assert.Contains(t, manifests.String(), "\n  "+line+"\n")
	}
}

func TestDefaultsAreThoseOfTheCRDs(t *testing.T) {
	t.Parallel()
	snapshot := read(t, stream, bareWorker)
	assert.Equal(t, natsjs.MemoryStorage, snapshot.Streams["ORDERS"].Config.Storage)
	findings := plantest.CheckOrders(t, snapshot)
	assert.Len(t, findings, 2)
	assert.Equal(t, "all.yaml:10", findings["ack-policy"].Location)
	assert.Contains(t, findings["ack-policy"].Fix, "in all.yaml:10, set spec.ackPolicy to explicit; the server cannot change that in place")
	assert.Equal(t, time.Nanosecond.String(), findings["ack-wait-short"].Found)
	assert.Equal(t, "in all.yaml:10, set spec.ackWait to 10s", findings["ack-wait-short"].Fix)
}

func TestEveryFormOfTheSameManifestsIsSound(t *testing.T) {
	t.Parallel()
	item := func(manifest string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(manifest), "\n", "\n  ") + "\n"
	}
	for name, documents := range map[string][]string{
		"among others":    {"", others, worker, "# nothing\n", stream, ""},
		"a kubectl list":  {"apiVersion: v1\nkind: List\nitems:\n" + item(stream) + item(worker)},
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

	_, err = nack.ReadPath(t.TempDir())
	assert.ErrorContains(t, err, "has no .yaml")
}

func TestEntityDeclaredTwiceIsUnverified(t *testing.T) {
	t.Parallel()
	findings := plantest.CheckOrders(t, read(t, stream, worker, worker))
	assert.Len(t, findings, 1)
	assert.Contains(t, findings["unverified"].String(), "both all.yaml:10 and all.yaml:20")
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
		stream + "  maxAge: \"{{ .Values.age }}\"\n":       "Helm template",
		stream + "  maxAge: 7d\n":                          "all.yaml:9: Stream: spec.maxAge",
		stream + "  max_age: 1h\n":                         "write maxAge",
		stream + "  Storage: file\n":                       "write storage",
		stream + "  maxAge: 1m\n  duplicateWindow: 2m\n":   "the server refuses",
		worker + "  filterSubject: a\n":                    "filterSubject together with filterSubjects",
		strings.Replace(stream, "v1beta2", "v1beta1", 1):   "write jetstream.nats.io/v1beta2",
		strings.Replace(stream, "  name: ORDERS\n", "", 1): "it has no spec.name",
		bomb: "100000 values in all",
	} {
		_, err := nack.Read("all.yaml", strings.NewReader(input))
		assert.ErrorContains(t, err, want)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(stream + "---\n" + worker + "---\n" + others))
	f.Fuzz(func(t *testing.T, data []byte) {
		if snapshot, err := nack.Read("all.yaml", bytes.NewReader(data)); err == nil {
			for _, finding := range plantest.CheckOrders(t, snapshot) {
				assert.NotEmpty(t, finding.Fix, finding.Code)
			}
		}
	})
}
