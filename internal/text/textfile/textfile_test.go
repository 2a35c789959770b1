package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryEncodingWithAMarkGivesTheSameText(t *testing.T) {
	t.Parallel()
	for _, saved := range []string{"é1", "\xef\xbb\xbfé1", "\xff\xfe\xe9\x001\x00", "\xfe\xff\x00\xe9\x001"} {
		text, err := ReadAll(strings.NewReader(saved))
		require.NoError(t, err)
		assert.Equal(t, "é1", string(text))
	}
}

func TestALargeFileIsRefusedUnread(t *testing.T) {
	t.Parallel()
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	require.NoError(t, file.Truncate(MaxBytes+1))

	_, err = ReadAll(file)

	assert.ErrorIs(t, err, ErrTooLarge)
	offset, err := file.Seek(0, 1)
	require.NoError(t, err)
	assert.Zero(t, offset)
}
