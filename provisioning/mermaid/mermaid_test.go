package mermaid_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/mermaid"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func TestTheChartMarksWhatNobodyReadsOrWrites(t *testing.T) {
	t.Parallel()
	const charge jetstream.Command[int, int] = "charge"
	plans := []plan.Plan{
		plantest.Service(t, "orders", plantest.Publishes[int]("orders.placed"), plantest.Publishes[int](`orders."]<b`),
			plantest.Sends("payments", charge), plantest.Sends("end", jetstream.Event[int]("mail"))),
		plantest.Service(t, "payments", plantest.Answers(charge), plantest.Subscribes[int]("orders.placed", "bill"), plantest.Subscribes[int]("erp.>", "book")),
	}
	for range 2 {
		var chart strings.Builder
		require.NoError(t, mermaid.Export(&chart, plans))
		assert.Equal(t, `flowchart LR
  s1["orders"]
  s2["payments"]
  m1(["topic orders.#34;#93;#60;b<br>nobody reads it"]):::loose
  m2(["topic orders.placed"])
  m3(["event mail"])
  s3["end"]:::unknown
  m4(["command charge"])
  m5(["topic erp.#62;<br>nobody writes it"]):::loose
  s1 --> m1
  s1 --> m2
  m2 -->|"bill"| s2
  s1 --> m3
  m3 --> s3
  s1 --> m4
  m4 --> s2
  m5 -->|"book"| s2
  classDef loose stroke:#c00,stroke-width:2px
  classDef unknown stroke-dasharray:4
`, chart.String())
		slices.Reverse(plans)
	}
}
