package planfile_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func written(t require.TestingT, p plan.Plan) string {
	var text strings.Builder
	require.NoError(t, provisioning.WritePlan(&text, p))
	return text.String()
}

func TestPlanFileKeepsEveryPlan(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := written(t, plantest.Plans().Draw(t, "plan"))
		p, err := provisioning.ReadPlan(strings.NewReader("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")))
		require.NoError(t, err)
		require.Equal(t, text, written(t, p))
	})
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
		edited(`"workqueue"`, `"queue"`):        "has a value that JetStream does not know",
		edited(`"version": 2`, `"version": 99`): "version 99, and this jetbind reads up to 2; upgrade jetbind",
	} {
		_, err := provisioning.ReadPlan(strings.NewReader(input))
		require.ErrorIs(t, err, provisioning.ErrInvalidPlan, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestWhatNoModuleWouldPlanIsRefused(t *testing.T) {
	t.Parallel()
	// The subscriptions are command, event, broadcast, ordered and schedule.
	for want, spoil := range map[string]func(*plan.Connection){
		"connections[0].management":    func(c *plan.Connection) { c.Management = "mine" },
		"purges":                       func(c *plan.Connection) { c.Purges = []string{"*"} },
		"streams[0].config.name: \"*":  func(c *plan.Connection) { c.Streams[0].Config.Name = "*" },
		"streams[1].config.name: it":   func(c *plan.Connection) { c.Streams[1] = c.Streams[0] },
		"streams[0].role":              func(c *plan.Connection) { c.Streams[0].Role = "" },
		"streams[0].holders":           func(c *plan.Connection) { c.Streams[0].Holders = []string{">"} },
		"subscriptions[0].group.name":  func(c *plan.Connection) { c.Subscriptions[0].Group.Name = "*" },
		"subscriptions[1].name":        func(c *plan.Connection) { c.Subscriptions[1].Name = c.Subscriptions[0].Name },
		"subscriptions[1].stream":      func(c *plan.Connection) { c.Subscriptions[1].Stream = "OTHER" },
		"subscriptions[1].prefix":      func(c *plan.Connection) { c.Subscriptions[1].Prefix = "*." },
		"routes[0].pattern":            func(c *plan.Connection) { c.Subscriptions[1].Routes[0].Pattern = ">.x" },
		"routes[0].announcement":       func(c *plan.Connection) { c.Subscriptions[1].Routes[0].Announcement = "$KV.>" },
		"subscriptions[1]: it must":    func(c *plan.Connection) { c.Subscriptions[1].Reader = c.Subscriptions[3].Reader },
		"subscriptions[2]: it must":    func(c *plan.Connection) { c.Subscriptions[2].Consumer = nil },
		"durable_name: \"a.b":          func(c *plan.Connection) { c.Subscriptions[1].Consumer.Config.Durable = "a.b" },
		"durable_name: it is":          func(c *plan.Connection) { c.Subscriptions[2] = c.Subscriptions[1] },
		"reader.config.filter_subject": func(c *plan.Connection) { c.Subscriptions[3].Reader.Config.FilterSubject = "" },
		"publications[0].subject":      func(c *plan.Connection) { c.Publications[0].Subject = ">" },
		"publications[0].stream":       func(c *plan.Connection) { c.Publications[0].Stream = "OTHER" },
		"publications[0].service":      func(c *plan.Connection) { c.Publications[0].Service = "a.b" },
	} {
		p := version1(t, "orders")
		spoil(&p.Connections[0])
		_, err := provisioning.ReadPlan(strings.NewReader(written(t, p)))
		require.ErrorIs(t, err, provisioning.ErrInvalidPlan, want)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzReadPlan(f *testing.F) {
	old, err := os.ReadFile("testdata/v1/orders.plan.json")
	require.NoError(f, err)
	f.Add(string(old))
	f.Add(written(f, plantest.Orders(f)))
	f.Fuzz(func(t *testing.T, text string) {
		p, err := provisioning.ReadPlan(strings.NewReader(text))
		if err == nil {
			_, err = provisioning.ReadPlan(strings.NewReader(written(t, p)))
			require.NoError(t, err)
		}
	})
}
