package jetstream_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAServiceLinksNoOptionalPart(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "github.com/nats-io/nats.go")
	for _, unwanted := range []string{"nats-server", "prometheus", "opentelemetry", "hashicorp", "jackc", "database/sql", "dlq/console", "html/template", "testify"} {
		assert.NotContains(t, string(output), unwanted)
	}
}
