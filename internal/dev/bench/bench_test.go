//go:build unix

package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
)

func TestMain(m *testing.M) {
	testbed.ServeIfChild()
	os.Exit(m.Run())
}

// A run fails unless the server confirms its work, so this proves each contestant.
func TestEveryRaceRuns(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, options{runs: 1, scale: 0.002, only: regexp.MustCompile("")}))
	for _, r := range races {
		assert.Contains(t, out.String(), "| "+r.title+" |")
	}
}
