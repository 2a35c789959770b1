package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// The developer's own servers and logins must not reach the tests.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "NATS_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

type outcome struct {
	status         int
	stdout, stderr string
}

func piped(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.String()}
}

// expect runs the command, which must exit with the status.
func expect(t *testing.T, status int, args ...string) outcome {
	t.Helper()
	o := piped(t, "", args...)
	require.Equal(t, status, o.status, "%v\n%s%s", args, o.stdout, o.stderr)
	return o
}

// serving runs a command until the test ends, and returns the lines that it prints.
func serving(t *testing.T, args ...string) *bufio.Scanner {
	t.Helper()
	output, stdout := io.Pipe()
	ctx, interrupt := context.WithCancel(t.Context())
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, args, nil, stdout, t.Output())
		_ = stdout.Close()
	}()
	t.Cleanup(func() {
		interrupt()
		_, _ = io.Copy(io.Discard, output)
		assert.Equal(t, exitSound, <-status)
	})
	return bufio.NewScanner(output)
}

func nextLine(t *testing.T, lines *bufio.Scanner) string {
	t.Helper()
	require.True(t, lines.Scan(), "the command ended")
	return lines.Text()
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func file(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func planFile(t *testing.T, config string, flags ...string) string {
	t.Helper()
	args := append([]string{"export", "plan", "--config", file(t, "config.yaml", config)}, flags...)
	return file(t, "plan.json", expect(t, exitSound, args...).stdout)
}

func ordersPlan(t *testing.T, events string) string {
	t.Helper()
	return planFile(t, plantest.OrdersConfig, "--event", events)
}

func jetStream(t *testing.T, nc *nats.Conn) natsjs.JetStream {
	t.Helper()
	js, err := natsjs.New(nc)
	require.NoError(t, err)
	return js
}

func devServer(t *testing.T, flags ...string) *jetstreamtest.Server {
	t.Helper()
	return jetstreamtest.Connect(t, nextLine(t, serving(t, append([]string{"dev", "--port=0"}, flags...)...)))
}

func TestHelpHasExamplesForEveryCommand(t *testing.T) {
	t.Parallel()
	for _, command := range []string{
		"", "check", "export", "lint", "status", "dev", "console",
		"dlq", "dlq capture", "dlq list", "dlq show", "dlq retry", "dlq resolve", "dlq purge", "dlq audit", "dlq plan",
	} {
		assert.Contains(t, expect(t, exitSound, strings.Fields(command+" --help")...).stdout, "Examples:", command)
	}
	assert.Regexp(t, `^jetbind \S+\n$`, expect(t, exitSound, "--version").stdout)
}

func TestWhatCannotRunSaysWhyAndPrintsNoResult(t *testing.T) {
	t.Parallel()
	plan, config := ordersPlan(t, "created"), file(t, "orders.yaml", plantest.OrdersConfig)
	huge := file(t, "huge.json", "")
	require.NoError(t, os.Truncate(huge, 257<<20))
	locked := devServer(t).URL()
	for want, args := range map[string][]string{
		`did you mean "check"`:       {"chek"},
		"name the service":           {"check", "--nack", "x"},
		"check against one thing":    {"check", "-p", plan, "--terraform", "x", "-s", locked},
		"go with --nack":             {"check", "-p", plan, "--terraform", "x", "--nack-mode", "legacy"},
		"--nack: it is given twice":  {"check", "-p", plan, "--nack", "a", "--nack", "b"},
		"--nack: it is empty":        {"check", "-p", plan, "--nack", "", "-s", locked},
		"no plan has a stream":       {"export", "nack", "-p", plan, "--shared=omit", "--shared-stream=ABSENT"},
		"holds no plan and no state": {"export", "terraform", "-p", plan, "--moved-from", file(t, "state.json", `{"format_version": "1.0"}`)},
		"no such file":               {"check", "-p", "absent.json", "--nack", "x"},
		"such as a service's config": {"check", "-p", config, "--nack", "x"},
		"add --event":                {"check", "--config", config, "--nack", "x"},
		"two of the plans":           {"check", "-p", plan, "-p", plan, "--offline"},
		"larger than 256 MiB":        {"lint", "--terraform", huge},
		"Terraform source (HCL)":     {"lint", "--terraform", file(t, "main.tf", expect(t, exitSound, "export", "terraform", "-p", plan).stdout)},
		"percent-encoded":            {"status", "-s", "nats://me:hunter2/x@127.0.0.1:port"},
		"read stream ABSENT":         {"status", "ABSENT", "-s", locked},
		"another --port":             {"dev", "--port", locked[strings.LastIndex(locked, ":")+1:]},
	} {
		o := expect(t, exitFailed, args...)
		assert.Contains(t, o.stderr, want)
		assert.NotContains(t, o.stderr, "hunter2")
		assert.Empty(t, o.stdout, want)
	}
}

// It sets the environment, and so is not parallel.
func TestServerComesFromTheFlagTheEnvironmentOrAContext(t *testing.T) {
	empty, furnished := devServer(t).URL(), devServer(t, "-p", ordersPlan(t, "created")).URL()
	home := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", home)
	require.NoError(t, os.MkdirAll(filepath.Join(home, "nats", "context"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(home, "nats", "context", "staging.json"), []byte(`{"url": "`+furnished+`"}`), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "nats", "context.txt"), []byte("staging"), 0o600))

	assert.Contains(t, expect(t, exitSound, "status").stdout, "ORDERS")
	t.Setenv("NATS_URL", empty)
	assert.Equal(t, "no streams\n", expect(t, exitSound, "status").stdout)
	assert.Contains(t, expect(t, exitSound, "status", "--context", "staging").stdout, "ORDERS")
	assert.Contains(t, expect(t, exitSound, "status", "--server", furnished).stdout, "ORDERS")
}
