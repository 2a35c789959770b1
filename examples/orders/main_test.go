package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

const asProgram = "JETBIND_RUN_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func runProgram(t *testing.T, env ...string) (string, error) {
	t.Helper()
	program := exec.CommandContext(t.Context(), os.Args[0])
	program.Env = append(append(os.Environ(), asProgram+"=1"), env...)
	output, err := program.CombinedOutput()
	return string(output), err
}

func requireWholeStory(t *testing.T, env ...string) {
	t.Helper()
	output, err := runProgram(t, env...)
	require.NoError(t, err, output)
	rest := output
	for _, line := range []string{
		"charged order=A-1",
		"2 errors, 1 warning", "error filter-uncovered", "error stream-missing", "warning evicts-unhandled",
		"external (bound)", "refunded order=B-1",
		`holds {"id":"B-2","cents":-1} after 3 attempts: cannot charge -1 cents`,
		"consumer-missing", "ready: false",
		"charged order=B-3", "ready: true",
	} {
		var found bool
		_, rest, found = strings.Cut(rest, line)
		require.True(t, found, "%q is missing or out of order in:\n%s", line, output)
	}
	for line := range strings.Lines(output) {
		if strings.Contains(line, "WRN") {
			assert.Regexp(t, "it will be retried|not consuming", line, "only the warnings that the story is about")
		}
	}
}

func TestRunsOnAnEmbeddedServerAndLeavesNoFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	requireWholeStory(t, "NATS_URL=", "TMPDIR="+dir)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestRepeatsOnASharedServerAndDeletesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	server := jetstreamtest.NewServer(t)
	js, err := natsjs.New(server.Conn())
	require.NoError(t, err)
	others := []string{"orders__microservice_ev-stream", "ext_orders", "ext_orders_dlq"}
	for _, name := range others {
		_, err := js.CreateStream(t.Context(), natsjs.StreamConfig{Name: name})
		require.NoError(t, err)
	}

	for range 2 {
		requireWholeStory(t, "NATS_URL="+server.URL())
	}

	var left []string
	for name := range js.StreamNames(t.Context()).Name() {
		left = append(left, name)
	}
	assert.ElementsMatch(t, others, left)
}

func TestBadURLFailsWithoutShowingItsPassword(t *testing.T) {
	t.Parallel()
	output, err := runProgram(t, "NATS_URL=nats://me:secret@127.0.0.1:port")
	assert.Error(t, err)
	assert.Contains(t, output, "NATS_URL is not a URL")
	assert.NotContains(t, output, "secret")
}
