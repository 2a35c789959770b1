package planfile_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/provisioning"
)

func written(t require.TestingT, plan provisioning.Plan) string {
	var text strings.Builder
	require.NoError(t, provisioning.WritePlan(&text, plan))
	return text.String()
}

func TestPlanFileKeepsEveryPlan(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := written(t, plantest.Plans().Draw(t, "plan"))
		plan, err := provisioning.ReadPlan(strings.NewReader("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")))
		require.NoError(t, err)
		require.Equal(t, text, written(t, plan))
	})
}

// The file is never rewritten: a new format version gets one beside it.
func TestVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	stored, err := os.ReadFile("testdata/plan-v1.json")
	require.NoError(t, err)
	plan, err := provisioning.ReadPlan(bytes.NewReader(stored))
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), written(t, plan))
}

func TestWrongFileSaysWhatItIs(t *testing.T) {
	t.Parallel()
	sound := written(t, plantest.Orders(t))
	edited := func(old, text string) string { return strings.Replace(sound, old, text, 1) }
	for input, want := range map[string]string{
		"":                                      "it is empty",
		"name: a\nauth: {password: hunter2}":    "YAML, such as a service's config",
		`{"format_version": "1.2"}`:             "of Terraform's",
		"apiVersion: v1":                        "a Kubernetes manifest",
		sound[:len(sound)/2]:                    "cut short at line",
		edited("\n", "\n<<<<<<< HEAD\n"):        "merge conflict",
		edited(`"version": 1`, `"version": 99`): "upgrade jetbind",
		edited(`"ORDERS"`, `"*"`):               "streams[0].config.name",
		edited(`"ext.paid"`, `"ext.>.x"`):       "streams[0].handled",
		edited(`"manual"`, `"mine"`):            "connections[0].management",
	} {
		_, err := provisioning.ReadPlan(strings.NewReader(input))
		require.ErrorIs(t, err, provisioning.ErrInvalidPlan, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzReadPlan(f *testing.F) {
	f.Add(written(f, plantest.Orders(f)))
	f.Fuzz(func(t *testing.T, text string) {
		if plan, err := provisioning.ReadPlan(strings.NewReader(text)); err == nil {
			_, err = provisioning.ReadPlan(strings.NewReader(written(t, plan)))
			require.NoError(t, err)
		}
	})
}
