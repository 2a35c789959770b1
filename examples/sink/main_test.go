package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestFilesHaveEveryPaymentWithItsOrigin(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	dir := t.TempDir()
	require.NoError(t, run(t.Context(), jetstreamtest.NewServer(t).URL(), dir, "", &out))
	require.Equal(t, "500 payments in "+dir+"\n", out.String())
	batches, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	lines, err := os.ReadFile(batches[0])
	require.NoError(t, err)
	require.Regexp(t, `^{"id":"pay-\d+","cents":\d+,"origin":"PAYMENTS/\d+"}\n`, string(lines))
}

func TestTheDatabaseGetsEveryPaymentOnce(t *testing.T) {
	t.Parallel()
	dsn := testbed.Postgres(t)
	for range 2 {
		var out strings.Builder
		require.NoError(t, run(t.Context(), jetstreamtest.NewServer(t).URL(), "", dsn, &out))
		require.Equal(t, "500 payments in the table example_payments\n", out.String())
	}
}
