package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestSchedulesAreListedAndTick(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(jetstreamtest.NewServer(t).URL(), &out))
	require.Equal(t, "schedule \"\": 0 0 9 1 jan *\nschedule \"acme\": @every 1s\nreport for acme\nreport for acme\n", out.String())
}
