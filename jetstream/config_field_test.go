package jetstream_test

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yamlv2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/jetstream"
)

type settings struct {
	Port int              `json:"port" yaml:"port"`
	NATS jetstream.Config `json:"nats" yaml:"nats"`
}

var yamlLibraries = map[string]func([]byte, any) error{"v2": yamlv2.Unmarshal, "v3": yaml.Unmarshal}

// inSettings puts a config under its key, from line 3 on.
func inSettings(config string) []byte {
	return []byte("port: 80\nnats:\n  " + strings.ReplaceAll(config, "\n", "\n  "))
}

// trickyYAML has what a YAML library would misread or refuse by its own rules.
const trickyYAML = sampleYAML + `auth: {user: 1.10, password: 007}
inbox_prefix: "${JETBIND_UNSET:-_in}"
domain: "$${KEPT}"
tls:
ordered: {consumer: {opt_start_time: 2030-01-02T15:04:05Z}}
subscriptions:
  charge: &busy {concurrency: 8, outage_limit: 0s, retry: []}
  ship: {<<: *busy, concurrency: 2}
`

func TestAConfigInTheApplicationsYAMLReadsAsItsOwnFile(t *testing.T) {
	t.Parallel()
	want, err := jetstream.ParseConfig([]byte(trickyYAML))
	require.NoError(t, err)
	require.Equal(t, "007", want.Auth.Password)
	for name, unmarshal := range yamlLibraries {
		var got settings
		require.NoError(t, unmarshal(inSettings(trickyYAML), &got), name)
		assert.Equal(t, settings{Port: 80, NATS: want}, got, name)
	}
}

func TestFaultsInTheApplicationsYAMLHaveTheLinesOfTheWholeFile(t *testing.T) {
	t.Parallel()
	const config = `name: orders
evnets:
  concurrency: 1
events:
  subject_prefix: ""
  retry:
    - 1s
    - 6M
  stream: {max_bytes: "${JETBIND_UNSET}"}
  timeout: [1s]`
	_, want := jetstream.ParseConfig([]byte("\n\n" + config))
	require.ErrorContains(t, want, "line 4: evnets: unknown key")
	for name, unmarshal := range yamlLibraries {
		var got settings
		err := unmarshal(inSettings(config), &got)
		require.ErrorIs(t, err, jetstream.ErrInvalidConfig, name)
		assert.EqualError(t, err, want.Error(), name)
		assert.Zero(t, got.NATS, name)
	}
}

func TestAConfigInTheApplicationsJSON(t *testing.T) {
	t.Parallel()
	want, err := jetstream.ParseConfig([]byte(sampleYAML))
	require.NoError(t, err)
	var got settings
	require.NoError(t, json.Unmarshal([]byte(`{"port": 80, "nats": `+sampleJSON+"}"), &got))
	require.NoError(t, json.Unmarshal([]byte(`{"nats": null}`), &got))
	assert.Equal(t, settings{Port: 80, NATS: want}, got)

	err = json.Unmarshal([]byte("{\n"+`"nats": {"named": "a", "auth": {"password": 7}, "events": {"subject_prefix": ""}}}`), &got)
	require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
	assert.ErrorContains(t, err, "\n  auth.password: wants a text")
	assert.ErrorContains(t, err, "\n  named: unknown key")
	assert.ErrorContains(t, err, "\n  events.subject_prefix: is empty")
}

func TestASecondFileChangesOnlyWhatItStates(t *testing.T) {
	t.Parallel()
	got := settings{NATS: jetstream.Config{Logger: slog.Default(), Domain: "hub"}}
	require.NoError(t, yaml.Unmarshal(inSettings("name: orders\nsubscriptions: {charge: {concurrency: 8}}"), &got))
	require.NoError(t, json.Unmarshal([]byte(`{"nats": {"domain": "", "subscriptions": {"charge": {"timeout": "1s"}}}}`), &got))

	assert.Same(t, slog.Default(), got.NATS.Logger)
	assert.Equal(t, "orders", got.NATS.Name)
	assert.Empty(t, got.NATS.Domain)
	assert.Equal(t, jetstream.SubscriptionConfig{Concurrency: 8, Timeout: time.Second}, got.NATS.Subscriptions["charge"])
}

func TestAWrittenConfigReadsBackTheSame(t *testing.T) {
	t.Parallel()
	cfg, err := jetstream.ParseConfig([]byte(trickyYAML))
	require.NoError(t, err)
	require.Equal(t, "${KEPT}", cfg.Domain)
	for name, marshal := range map[string]func(any) ([]byte, error){"JSON": json.Marshal, "v2": yamlv2.Marshal, "v3": yaml.Marshal} {
		text, err := marshal(cfg)
		require.NoError(t, err, name)
		again, err := jetstream.ParseConfig(text)
		require.NoError(t, err, name)
		assert.Equal(t, cfg, again, name)
	}

	// A connection that takes back what it would inherit must still do so.
	const takesBack = `{"connections":{"local":{"domain":""}},"domain":"hub"}`
	cfg, err = jetstream.ParseConfig([]byte(takesBack))
	require.NoError(t, err)
	text, err := json.Marshal(cfg)
	require.NoError(t, err)
	assert.JSONEq(t, takesBack, string(text))
}

func TestAVariablesDefaultAppliesAsInAShell(t *testing.T) {
	t.Setenv("JETBIND_SET", "set")
	t.Setenv("JETBIND_EMPTY", "")
	for value, want := range map[string]string{
		"${JETBIND_SET:-other}":                   "set",
		"${JETBIND_EMPTY:-other}":                 "other",
		"${JETBIND_UNSET:-nats://a:4222}":         "nats://a:4222",
		"${JETBIND_EMPTY-other}":                  "",
		"${JETBIND_UNSET-other}":                  "other",
		"a${JETBIND_UNSET:-}b${JETBIND_SET:-c}-d": "abset-d",
		"$${JETBIND_SET:-other}":                  "${JETBIND_SET:-other}",
	} {
		cfg, err := jetstream.ParseConfig([]byte("auth:\n  token: " + value))
		require.NoError(t, err, value)
		assert.Equal(t, want, cfg.Auth.Token, value)
	}

	cfg, err := jetstream.ParseConfig([]byte(`events: {timeout: "${JETBIND_UNSET:-2d}"}`))
	require.NoError(t, err)
	assert.Equal(t, 48*time.Hour, cfg.Events.Timeout)
}
