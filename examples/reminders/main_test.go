package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestOnlyTheMovedReminderArrives(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(jetstreamtest.NewServer(t).URL(), &out))
	require.Equal(t, "reminder for cart B\n", out.String())
}
