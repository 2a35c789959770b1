package jetstream_test

import (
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

func TestOneWordTurnsTheDLQOn(t *testing.T) {
	t.Parallel()
	cfg, err := jetstream.ParseConfig([]byte("dlq: true"))
	require.NoError(t, err)
	assert.Equal(t, &jetstream.DLQConfig{}, cfg.DLQ)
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
		"auth: {password: '${PASSWORD:-hunter2${X}}'}",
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
			jetstream.Event[int]("a").Handle(m, acceptEvent)
			_, err = m.Plan()
		}
		if err != nil {
			require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
			require.NotContains(t, err.Error(), "\x1b")
		}
	})
}
