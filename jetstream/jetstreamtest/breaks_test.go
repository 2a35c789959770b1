package jetstreamtest

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

// complaints is a test that keeps its errors, and does not fail.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

// This test sets the environment, so it is not parallel.
func TestKeepPlanFileTellsOfARewriteThatBreaksAContract(t *testing.T) {
	path := filepath.Join(t.TempDir(), "orders.plan.json")
	keep := func(ci string, topic jetstream.Publishable) string {
		t.Setenv("CI", ci)
		m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
		require.NoError(t, err)
		m.Publishes(topic)
		heard := &complaints{TB: t}
		KeepPlanFile(heard, m, path)
		return heard.text
	}
	const (
		plain  jetstream.Topic[struct{ ID int }]        = "orders.placed"
		priced jetstream.Topic[struct{ ID, Cents int }] = "orders.placed"
	)
	assert.Empty(t, keep("", plain))
	assert.Empty(t, keep("", priced), "a field may be added")
	assert.Regexp(t, "(?s)no longer writes field Cents.*out of date", keep("true", plain))
	assert.Contains(t, keep("", plain), "no longer writes field Cents")
	assert.Empty(t, keep("true", plain), "the file has been written all the same")
}
