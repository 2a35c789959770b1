package configfile_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

// faultOf returns the error of decoding the text into a service's config, which has
// every type of field that the decoder knows.
func faultOf(t *testing.T, text string) string {
	t.Helper()
	_, err := jetstream.ParseConfig([]byte(text))
	require.ErrorIs(t, err, jetstream.ErrInvalidConfig, text)
	return err.Error()
}

func TestEverySpellingOfATimeIsTheSameInstant(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"2030-01-02T15:04:05Z", "2030-01-02 15:04:05", "2030-01-02 15:04:05Z", "2030-01-02 17:04:05+02:00", "2030-01-02T10:04:05-0500"} {
		cfg, err := jetstream.ParseConfig([]byte("ordered:\n  consumer:\n    opt_start_time: " + text))
		require.NoError(t, err)
		assert.Equal(t, time.Date(2030, 1, 2, 15, 4, 5, 0, time.UTC), cfg.Ordered.Consumer.OptStartTime.UTC(), text)
	}
}

func TestEveryFaultOfAFileIsToldWithItsLine(t *testing.T) {
	t.Parallel()
	assert.Equal(t, `invalid config:
  line 2: sevrers: unknown key; the nearest is "servers"
  line 4: events.concurrency: "1.5" is not a whole number
  line 5: events.stream.max_byte: unknown key; the nearest is "max_bytes"
  line 5: events.stream.storage: "disk" is not one of file, memory
  line 6: events.retry: "10" is not a duration such as 500ms, 30s or 7d`, faultOf(t, `name: orders
sevrers: [a]
events:
  concurrency: 1.5
  stream: {max_byte: 1, storage: disk}
  retry: [1s, 10]`))
}

func TestWhatCouldBeMisreadIsRefused(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"":                                       "empty",
		"name: a\nName: b":                       "already set on line 1",
		"name: a\n---\nname: b":                  "second document",
		"name: [a]":                              "single value",
		"events: {stream: {max_bytes: '1,5GB'}}": "not a size",
		"events: {stream: {max_msg_size: 4GiB}}": "not a size",
		"events: {concurrency: 010}":             "not a whole number",
		"events: {concurrency: 0}":               "more than zero",
		"events: {retry: [1s, null]}":            "empty item",
		"auth:\n  token: !abc":                   "quote",
		"events: {stream: {max_age: 6M}}":        `"6M" could be months or minutes`,
		"events: {stream: {max_bytes: 0.5}}":     "may lack a unit",
		"events: {stream: {max_msgs: 1.000}}":    "not a whole number",
		"events: {stream: {max_msgs: 1.25e1}}":   "not a whole number",
		"events:\n\tconcurrency: 1":              "indent with spaces",
		"name: ${NAME:?is missing}":              "${NAME}, which must be set",
		"name: ${NAME:-${OTHER}}":                "cannot have a variable in it",
		"servers: [${URL:-nats://a}]":            `write "${URL:-…}"`,
	} {
		assert.Contains(t, faultOf(t, text), want)
	}
}

func TestAKeyAtTheWrongLevelIsToldItsPlace(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"events: {max_deliver: 3}":                  `events.max_deliver: unknown key; did you mean "events.consumer.max_deliver"?`,
		"events: {maxDeliver: 3}":                   `mean "events.consumer.max_deliver"?`,
		"events: {max_bytes: 1}":                    `mean "events.stream.max_bytes" or "events.consumer.max_bytes"?`,
		"broadcast: {stream: {ack_wait: 1s}}":       `mean "broadcast.consumer.ack_wait"?`,
		"events: {consumer: {retry: 1s}}":           `mean "events.retry"?`,
		"events: {shutdown_timeout: 1s}":            `mean "shutdown_timeout"?`,
		"creds_file: a":                             `mean "auth.creds_file"?`,
		"critical: false":                           `mean "connections.{name}.critical"?`,
		"connections: {eu: {dlq: {max_age: 1d}}}":   `mean "connections.eu.dlq.stream.max_age"?`,
		"connections: {eu: {prune_filters: false}}": `mean "connections.eu.provisioning.prune_filters"?`,
		"events: {consumer.max_deliver: 3}":         "a dot does not nest, so write consumer: {…}",
	} {
		assert.Contains(t, faultOf(t, text), want)
	}
}

func TestAnUnquotedVariableInBracesIsToldWithItsLine(t *testing.T) {
	t.Parallel()
	const hint = `inside {} or [], a value with a variable needs quotes: write "${N}"`
	for text, line := range map[string]int{
		"events: {concurrency: ${N}}":                                                    1,
		"name: ${A}\n# ${B}\nservers: [nats://${N}:4222]\ndomain: ${C}":                  3,
		"name: a\nevents: {\n  timeout: '${A}',\n\n  concurrency: ${N},\n  retry: ${B}}": 5,
		"{\r\n\t\"name\": \"a\",\r\n\t\"events\": {\"concurrency\": ${N}}\r\n}":          3,
	} {
		assert.Equal(t, fmt.Sprintf("invalid config: line %d: %s", line, hint), faultOf(t, text))
	}
	assert.Contains(t, faultOf(t, "name: ${A}\nservers: [a"), "not YAML or JSON")
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	t.Parallel()
	text := "targets:\n  t0: &t0 {connection: a}\n"
	for i := range 25 {
		text += fmt.Sprintf("  t%d: &t%[1]d {<<: [*t%d, *t%[2]d]}\n", i+1, i)
	}
	assert.Contains(t, faultOf(t, text), "aliases expand")
}

func TestVariablesComeFromTheEnvironmentAndStayText(t *testing.T) {
	t.Setenv("JETBIND_PASSWORD", "a\nname: ${b} #")
	t.Setenv("JETBIND_WORKERS", "8")
	cfg, err := jetstream.ParseConfig([]byte(`
auth: {user: "$${USER}", password: "${JETBIND_PASSWORD}"}
events:
  concurrency: ${JETBIND_WORKERS}`))
	require.NoError(t, err)
	assert.Equal(t, jetstream.AuthConfig{User: "${USER}", Password: "a\nname: ${b} #"}, cfg.Auth)
	assert.Equal(t, 8, cfg.Events.Concurrency)
	assert.Contains(t, faultOf(t, "name: ${JETBIND_UNSET}"), "line 1: name: the environment variable JETBIND_UNSET is not set")
}
