package jetstream_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

const sampleYAML = `name: orders
servers: ["nats://127.0.0.1:4222"]
provisioning: {management: manual}
events:
  management: auto
  stream: {max_bytes: 1GiB, max_age: 7d}
  consumer: {max_deliver: 3}
  retry: [2s, 10s]
dlq: false
`

const sampleJSON = `{
	"name": "orders", "servers": ["nats://127.0.0.1:4222"], "provisioning": {"management": "manual"},
	"events": {
		"management": {"stream": "auto", "consumer": "auto"},
		"stream": {"max_bytes": 1073741824, "max_age": "168h"}, "consumer": {"max_deliver": 3}, "retry": ["2s", "10s"]
	},
	"dlq": {"disabled": true}
}`

// configFault returns the error of parsing the text, or else of validating it.
func configFault(t *testing.T, text string) string {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(text))
	if err == nil {
		_, err = jetstream.NewModule(cfg)
	}
	require.ErrorIs(t, err, jetstream.ErrInvalidConfig, text)
	return err.Error()
}

func TestEverySpellingOfAConfigIsTheSameTable(t *testing.T) {
	t.Parallel()
	want := jetstream.Config{
		Name: "orders", Servers: []string{"nats://127.0.0.1:4222"},
		Provisioning: jetstream.ProvisioningConfig{Management: jetstream.Manual},
		Events: jetstream.KindConfig{
			Management: jetstream.ManagementConfig{Stream: jetstream.Auto, Consumer: jetstream.Auto},
			Stream:     jetstream.StreamConfig{MaxBytes: new(int64(1 << 30)), MaxAge: new(7 * 24 * time.Hour)},
			Consumer:   jetstream.ConsumerConfig{MaxDeliver: new(3)},
			Retry:      []time.Duration{2 * time.Second, 10 * time.Second},
		},
		DLQ: &jetstream.DLQConfig{Disabled: true},
	}
	for name, text := range map[string]string{
		"YAML":              sampleYAML,
		"JSON":              sampleJSON,
		"escaped JSON":      strings.ReplaceAll(sampleJSON, "/", `\/`),
		"indented JSON":     "\t" + sampleJSON + "\n\t\n",
		"BOM and CRLF":      "\ufeff" + strings.ReplaceAll(sampleYAML, "\n", "\r\n\r\n"),
		"JSON with BOM":     "\ufeff" + strings.ReplaceAll(sampleJSON, "\n", "\r\n"),
		"letter case":       strings.NewReplacer("name", "Name", "manual", "MANUAL", "false", "False", "GiB", "gib", "7d", "7D").Replace(sampleYAML),
		"numbers as floats": strings.NewReplacer("1073741824", "1.073741824e+09", ": 3", ": 3.0").Replace(sampleJSON),
		"merge key":         strings.Replace(sampleYAML, "{max_deliver: 3}", "{<<: {max_deliver: 9}, max_deliver: 3}", 1),
	} {
		cfg, err := jetstream.ParseConfig([]byte(text))
		assert.NoError(t, err, name)
		assert.Equal(t, want, cfg, name)
	}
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
  line 6: events.retry: "10" is not a duration such as 500ms, 30s or 7d`, configFault(t, `name: orders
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
		"ordered: {consumer: {max_deliver: 0}}":  "write 1 for no retries, or -1 for no limit",
		"events:\n\tconcurrency: 1":              "indent with spaces",
		"name: ${NAME:-orders}":                  "${NAME}",
	} {
		assert.Contains(t, configFault(t, text), want)
	}
}

func TestAnEmptyValueIsNotTakenForTheDefault(t *testing.T) {
	t.Setenv("JETBIND_EMPTY", "")
	for text, want := range map[string]string{
		`events: {subject_prefix: ""}`:                       "line 1: events.subject_prefix: is empty, but subjects need a prefix",
		"rpc:\n  subject_prefix: ${JETBIND_EMPTY}":           "line 2: rpc.subject_prefix: is empty",
		`targets: {a: {ordered: {subject_prefix: ""}}}`:      "targets.a.ordered.subject_prefix: is empty",
		`connections: {a: {schedule: {subject_prefix: ""}}}`: "connections.a.schedule.subject_prefix: is empty",
		`broadcast: {consumer: {durable_name: ""}}`:          "durable_name: is empty, but the consumer is always durable",
	} {
		assert.Contains(t, configFault(t, text), want)
	}
	_, err := jetstream.ParseConfig([]byte(`{events: {subject_prefix: a}, connections: {b: {events: {subject_prefix: ""}}}}`))
	assert.NoError(t, err, "a connection may take back what it inherits")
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
		assert.Contains(t, configFault(t, text), want)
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
		assert.Equal(t, fmt.Sprintf("invalid config: line %d: %s", line, hint), configFault(t, text))
	}
	assert.Contains(t, configFault(t, "name: ${A}\nservers: [a"), "not YAML or JSON")
}

func TestRulesBetweenKeysAreToldAtOnce(t *testing.T) {
	t.Parallel()
	text := configFault(t, `
name: a.b
servers: [a]
provisioning: {ignore_warnings: [stream-missing]}
connections:
  one: {servers: [x, y], events: {subject_prefix: "a.*", stream: {name: a b}}}
  two: {servers: ["Y:4222", x], auth: {token: t, user: u}}
targets: {payments: {connection: three, events: {patterns: [a..b]}}}`)
	for _, key := range []string{
		"name", "servers", "default_connection", "connections.one.provisioning.ignore_warnings",
		"connections.one.events.subject_prefix", "connections.one.events.stream.name", "connections.two.servers",
		"connections.two.auth", "targets.payments.connection", "targets.payments.events.patterns",
	} {
		assert.Contains(t, text, "\n  "+key+": ")
	}
}

func TestConfigFileIsAtMostOneMiB(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "orders.yaml")
	full := sampleYAML + strings.Repeat("#", 1<<20-len(sampleYAML))
	require.NoError(t, os.WriteFile(path, []byte(full), 0o600))
	cfg, err := jetstream.LoadConfig(path)
	require.NoError(t, err)
	assert.Equal(t, "orders", cfg.Name)

	require.NoError(t, os.WriteFile(path, []byte(full+"#"), 0o600))
	_, err = jetstream.LoadConfig(path)
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
	assert.ErrorContains(t, err, "orders.yaml: invalid config: it is larger than 1 MiB")
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	t.Parallel()
	text := "targets:\n  t0: &t0 {connection: a}\n"
	for i := range 25 {
		text += fmt.Sprintf("  t%d: &t%[1]d {<<: [*t%d, *t%[2]d]}\n", i+1, i)
	}
	assert.Contains(t, configFault(t, text), "aliases expand")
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
	assert.Contains(t, configFault(t, "name: ${JETBIND_UNSET}"), "line 1: name: the environment variable JETBIND_UNSET is not set")
}

func TestNoErrorShowsACredential(t *testing.T) {
	t.Setenv("JETBIND_SECRET", "hunter2")
	for _, text := range []string{
		"auth: hunter2",
		"auth: {password: hunter2}",
		"auth: {password: [hunter2]}",
		"auth: {password:hunter2}",
		"auth: {user: u, password: x,hunter2,hunter2}",
		"auth: {pasword: hunter2}",
		"auth: {password: *hunter2}",
		"auth:\n  password: !hunter2",
		"auth:\n  password: 'hunter2",
		"auth: {token: hunter2, user: u}",
		"servers: ['nats://u:hunter2%@host']",
		"servers: ['nats://u:hunter2/x@host']",
		"servers: ['http://u:hunter2@host']",
		"{servers:nats://u:hunter2@host}",
		"connections: {a: {servers: ['u:hunter2@host']}, b: {servers: ['u:hunter2@host']}}",
		"shutdown_timeout: ${JETBIND_SECRET}",
		"auth: {password: ${PASSWORD:-hunter2}}",
	} {
		assert.NotContains(t, configFault(t, text), "hunter2", text)
	}
}

func FuzzParseConfig(f *testing.F) {
	for _, seed := range []string{sampleYAML, sampleJSON, "&a {<<: *a}", "servers: &a [*a]", "connections: {a: ~, b: {dlq: true}}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := jetstream.ParseConfig(data)
		var m *jetstream.Module
		if err == nil {
			m, err = jetstream.NewModule(cfg)
		}
		if err == nil {
			handleAll(m, "a")
			_, err = m.Plan()
		}
		if err != nil {
			require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
			require.NotContains(t, err.Error(), "\x1b")
		}
	})
}
