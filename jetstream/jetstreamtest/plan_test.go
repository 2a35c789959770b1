package jetstreamtest

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func TestPlanFileFollowsTheHandlers(t *testing.T) {
	t.Parallel()
	m, err := jetstream.NewModule(jetstream.Config{
		Name: "orders", Servers: []string{"nats://127.0.0.1"}, Auth: jetstream.AuthConfig{User: "me", Password: "hunter2"},
	})
	require.NoError(t, err)
	accept := func(context.Context, *jetstream.Message[int]) error { return nil }
	jetstream.Event[int]("created").Handle(m, accept)
	path := filepath.Join(t.TempDir(), "deploy", "plan.json")
	keep := func(mayWrite, wantWritten bool) []byte {
		wrote, err := keepPlanFile(m, path, mayWrite)
		require.NoError(t, err)
		assert.Equal(t, wantWritten, wrote)
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return text
	}

	_, err = keepPlanFile(m, path, false)
	assert.ErrorContains(t, err, "is missing")
	text := keep(true, true)
	assert.NotContains(t, string(text), "hunter2")
	assert.NotContains(t, string(text), "127.0.0.1")
	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")), 0o600))
	keep(false, false)

	jetstream.Event[int]("paid").Handle(m, accept)
	_, err = keepPlanFile(m, path, false)
	assert.ErrorContains(t, err, "out of date from line")
	assert.Contains(t, string(keep(true, true)), `"pattern": "paid"`)

	require.NoError(t, os.WriteFile(path, []byte("name: orders"), 0o600))
	_, err = keepPlanFile(m, path, true)
	assert.ErrorContains(t, err, "delete the file")
}
