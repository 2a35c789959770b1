package dlq

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReasonsThatDifferInParticularsAreOneGroup(t *testing.T) {
	for reason, want := range map[string]string{
		"save order 17: dial tcp 10.0.4.17:5432: refused":         "save order #: dial tcp #: refused",
		`no user "Zoë" (a@example.com).`:                          "no user # (#).",
		"job 0b9e4c1e-aaaa-4bbb-cccc-ddddeeeeffff took 1.5s — où": "job # took # — où",
		`panic: boom\ngoroutine 7`:                                "panic: boom",
		`a lone " stays`:                                          `a lone " stays`,
	} {
		assert.Equal(t, want, groupOf(reason))
	}
}

func FuzzGroupOf(f *testing.F) {
	f.Add(`"a" 1. -@- \n`)
	f.Add("\xff\"")
	f.Fuzz(func(t *testing.T, reason string) {
		assert.LessOrEqual(t, len(groupOf(reason)), len(reason))
	})
}
