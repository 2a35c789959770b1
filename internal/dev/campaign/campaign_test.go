//go:build unix

package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
)

func TestMain(m *testing.M) {
	playIfChild()
	os.Exit(m.Run())
}

// .ci/run has every kind of fault, with the database.
func TestAFewFaultsLoseNothing(t *testing.T) {
	require.NoError(t, run(t.Context(), t.Output(), options{seed: 1, messages: 1000, faults: 4, rate: 200, replicas: 2}, jetstream.Auto))
}

func TestTheLedgerFailsForALossAnEffectTwiceOrAStuckMessage(t *testing.T) {
	for name, c := range map[string]struct {
		entry
		fault string
	}{
		"handled":                 {entry: entry{acknowledged: true, runs: 2, effects: 1}},
		"dead-lettered":           {entry: entry{acknowledged: true, deadLettered: true}},
		"never acknowledged":      {},
		"gone":                    {entry{acknowledged: true}, "1 lost [0]"},
		"acked without an effect": {entry{acknowledged: true, runs: 1}, "1 lost [0]"},
		"twice":                   {entry{acknowledged: true, effects: 2}, "1 with two effects [0]"},
	} {
		l := ledger{entries: []entry{c.entry}}
		err := l.balance(true).err()
		if c.fault == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.fault, name)
		}
	}
	assert.ErrorContains(t, balance{stuck: 1}.err(), "1 stuck")
}
