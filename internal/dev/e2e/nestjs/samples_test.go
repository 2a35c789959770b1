package nestjs_test

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

// nestCase is one recording of testdata.
type nestCase struct {
	file string
	Name string
	Nest struct {
		Service, Op, Target, MessageID string
		Pattern, Data, Meta            any
		Headers                        map[string]string
		DelayMs, TTLMs, TimeoutMs      int
	}
	Raw          *nestMessage
	Wire         []nestMessage
	Acks         []string
	Handled      []nestHandled
	CallerResult any `json:"caller_result"`
	CallerError  any `json:"caller_error"`
	Streams      []natsjs.StreamConfig
	Consumers    []struct {
		Stream string
		Config natsjs.ConsumerConfig
	}
	ConnectionName     string                            `json:"connection_name"`
	QueueSubscriptions []struct{ Subject, Queue string } `json:"queue_subscriptions"`
}

type nestHandled struct {
	Service    string
	Data       any
	Deliveries int
	Headers    map[string]any
}

type nestMessage struct {
	Subject, Reply, Body string
	Headers              map[string]any
	Binary               []byte `json:"body_base64"`
}

func (m nestMessage) msg() *nats.Msg {
	msg := &nats.Msg{Subject: m.Subject, Reply: m.Reply, Header: nats.Header{}, Data: append([]byte(m.Body), m.Binary...)}
	for name, value := range m.Headers {
		values, repeated := value.([]any)
		if !repeated {
			values = []any{value}
		}
		for _, value := range values {
			msg.Header.Add(name, value.(string))
		}
	}
	return msg
}

func (c *nestCase) id() string { return c.file + ": " + c.Name }

// request is the message that started the case, if one was recorded.
func (c *nestCase) request() *nestMessage {
	if c.Raw == nil && c.Nest.Op != "" && len(c.Wire) > 0 && c.Wire[0].Reply != "" {
		return &c.Wire[0]
	}
	return c.Raw
}

// responses are the replies and dead letters that followed the request.
func (c *nestCase) responses() []nestMessage {
	if c.Raw == nil && c.request() != nil {
		return c.Wire[1:]
	}
	return c.Wire
}

func (c *nestCase) isReceived() bool { return c.request() != nil }

func (c *nestCase) isSent() bool { return c.Nest.Op != "" && !c.isAnswered() || c.isCall() }

func (c *nestCase) isCall() bool { return c.Nest.Op == "send" && c.request() != nil }

func (c *nestCase) isAnswered() bool { return len(c.responses()) == 1 && c.responses()[0].Reply == "" }

func (c *nestCase) isTopology() bool { return c.file == "topology" && len(c.Streams) > 0 }

func (c *nestCase) isRegistry() bool {
	return c.file == "registry" && (c.Nest.Meta != nil || len(c.Streams) > 0)
}

func nestCases(t *testing.T, keep func(*nestCase) bool) (cases []*nestCase) {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.json")
	require.NoError(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		var file struct{ Cases []*nestCase }
		require.NoError(t, json.Unmarshal(data, &file), path)
		for _, c := range file.Cases {
			c.file = strings.TrimSuffix(filepath.Base(path), ".json")
			if keep(c) {
				cases = append(cases, c)
			}
		}
	}
	require.NotEmpty(t, cases)
	return cases
}

// eachNestCase runs the chosen cases, each on a server of its own.
func eachNestCase(t *testing.T, keep func(*nestCase) bool, run func(*testing.T, *e2e.World, *nestCase)) {
	t.Helper()
	for _, c := range nestCases(t, keep) {
		t.Run(c.id(), func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			if c.file == "ttl" || c.file == "schedule-once" || c.Nest.Service == "timers" || c.Nest.Service == "acme" {
				w.Needs(12)
			}
			run(t, w, c)
		})
	}
}

// nestValue turns a recorded JavaScript value into Go's.
func nestValue(t *testing.T, value any) any {
	switch value := value.(type) {
	case []any:
		list := []any{}
		for _, item := range value {
			list = append(list, nestValue(t, item))
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, item := range value {
			switch key {
			case "$undefined":
				return nil
			case "$bigint":
				return json.Number(item.(string))
			case "$date":
				date, err := time.Parse(time.RFC3339, item.(string))
				require.NoError(t, err)
				return date
			case "$bytes":
				data, err := base64.StdEncoding.DecodeString(item.(string))
				require.NoError(t, err)
				return data
			case "$map":
				for _, pair := range item.([]any) {
					object[pair.([]any)[0].(string)] = nestValue(t, pair.([]any)[1])
				}
			default:
				object[key] = nestValue(t, item)
			}
		}
		return object
	}
	return value
}

// nestJSON gives equal values equal text.
func nestJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestEveryNestRecordingIsCheckedOrADocumentedDifference(t *testing.T) {
	t.Parallel()
	known := map[string]bool{}
	for _, c := range nestCases(t, func(*nestCase) bool { return true }) {
		assert.True(t, c.isReceived() || c.isSent() || c.isAnswered() || c.isTopology() || c.isRegistry(), "no test takes %s", c.id())
		known[c.id()] = true
	}
	page, err := os.ReadFile("../../../../docs/nestjs.md")
	require.NoError(t, err)
	for _, d := range nestDifferences {
		assert.Contains(t, string(page), d.words)
		for _, id := range d.cases {
			if assert.True(t, known[id], "no recording is named %q", id) && d.amend != nil {
				c := nestCases(t, func(c *nestCase) bool { return c.id() == id })[0]
				recorded := nestJSON(t, c)
				d.amend(c)
				assert.NotEqual(t, recorded, nestJSON(t, c), "%s does not differ", id)
			}
		}
	}
}
