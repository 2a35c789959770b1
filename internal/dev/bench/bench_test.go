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
func TestEveryRaceRuns(t *testing.T) { runAll(t, races) }

func TestEveryRaceOfTheOutboxRuns(t *testing.T) {
	testbed.NeedPostgres(t)
	runAll(t, outboxRaces)
}

func runAll(t *testing.T, some []race) {
	var names []string
	for _, r := range some {
		names = append(names, r.name)
	}
	var out strings.Builder
	only := regexp.MustCompile("^(" + strings.Join(names, "|") + ")$")
	require.NoError(t, run(t.Context(), &out, options{runs: 1, scale: 0.002, only: only}))
	for _, r := range some {
		assert.Contains(t, out.String(), "| "+r.title+" |")
	}
}
