package main

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestBacklogIsHandledAfterTheMigration(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var log, out strings.Builder
	require.NoError(t, run(ctx, jetstreamtest.NewServer(t).URL(), slog.New(slog.NewTextHandler(&log, nil)), &out))

	assert.Contains(t, log.String(), "stream orders__microservice_ev-stream: migrated (storage: file → memory)")
	assert.ElementsMatch(t, []string{
		"handled order 1 after the migration", "handled order 2 after the migration", "handled order 3 after the migration",
	}, strings.Split(strings.TrimSpace(out.String()), "\n"))
}
