package asyncapi_test

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/asyncapi"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type (
	Order struct {
		At       time.Time `json:"at"`
		Lines    []Line    `json:"lines"`
		Replaces *Order    `json:"replaces,omitempty"`
	}
	Line struct {
		Cents int `json:"cents"`
	}
)

func orders(t *testing.T) plan.Plan {
	t.Helper()
	return plantest.Service(t, "orders",
		plantest.Publishes[Order]("orders.*.placed"), plantest.Publishes[chan int]("orders.{odd}#"),
		plantest.Subscribes[[]byte]("orders.>", "audit"), plantest.Answers[Line, bool]("check"),
		plantest.Sends("payments", jetstream.Command[Order, Line]("charge")),
	)
}

// The file is one that the specification's own parser, @asyncapi/parser, has accepted.
func TestTheDocumentIsTheValidatedOne(t *testing.T) {
	t.Parallel()
	want, err := os.ReadFile("testdata/orders.yaml")
	require.NoError(t, err)
	p := orders(t)
	for range 2 { // The first export must leave the plan as it was.
		var got bytes.Buffer
		require.NoError(t, asyncapi.Export(&got, p))
		assert.Equal(t, strings.ReplaceAll(string(want), "\r\n", "\n"), got.String())
	}
}

func TestBothFormsSayTheSameAndEveryReferenceLeadsSomewhere(t *testing.T) {
	t.Parallel()
	var asYAML, asJSON bytes.Buffer
	require.NoError(t, asyncapi.Export(&asYAML, orders(t)))
	require.NoError(t, asyncapi.ExportJSON(&asJSON, orders(t)))
	var document any
	require.NoError(t, yaml.Unmarshal(asYAML.Bytes(), &document))
	converted, err := json.Marshal(document)
	require.NoError(t, err)
	assert.JSONEq(t, asJSON.String(), string(converted))

	references := regexp.MustCompile(`"\$ref": "(.*)"`).FindAllStringSubmatch(asJSON.String(), -1)
	require.NotEmpty(t, references)
	for _, match := range references {
		part := document
		for key := range strings.SplitSeq(strings.TrimPrefix(match[1], "#/"), "/") {
			require.Contains(t, part, key, match[1])
			part = part.(map[string]any)[key]
		}
	}
}
