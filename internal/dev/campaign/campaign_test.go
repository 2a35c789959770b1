//go:build unix

package main

import (
	"io"
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/jetstream"
)

// The campaign itself is a step of .ci/run.

func TestBadOptionsAreRefusedBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	for want, o := range map[string]options{
		"must not be negative":   {mode: jetstream.Auto, rate: -1},
		"must be auto or manual": {mode: "Auto"},
		`the fault "flood"`:      {mode: jetstream.Auto, only: "server,flood"},
	} {
		assert.ErrorContains(t, run(t.Context(), io.Discard, o), want)
	}
}

func TestADeckHasEveryFaultThatThePathsAllow(t *testing.T) {
	t.Parallel()
	deal := func(seed uint64, paths ...ledger.Path) (keys []string) {
		s := newSite(options{seed: seed, faults: 200}, io.Discard, "")
		s.paths = paths
		for _, f := range s.deal() {
			keys = append(keys, f.key)
		}
		return keys
	}
	hand := deal(1, ledger.Event, ledger.Inbox, ledger.Trimmed)
	assert.Len(t, hand, 200)
	for _, f := range allFaults() {
		assert.Contains(t, hand, f.key)
	}
	assert.Equal(t, hand, deal(1, ledger.Event, ledger.Inbox, ledger.Trimmed))
	assert.NotEqual(t, hand, deal(2, ledger.Event, ledger.Inbox, ledger.Trimmed))
	assert.NotContains(t, deal(1, ledger.Event), "database")
}

func TestTheAuditSeesWhatTheServersStillHold(t *testing.T) {
	t.Parallel()
	stream := func(name string, retention natsjs.RetentionPolicy, messages uint64) *natsjs.StreamInfo {
		return &natsjs.StreamInfo{Config: natsjs.StreamConfig{Name: name, Retention: retention}, State: natsjs.StreamState{Msgs: messages, FirstSeq: 7}}
	}
	streams := []*natsjs.StreamInfo{
		stream("queue", natsjs.WorkQueuePolicy, 2),
		stream("drained", natsjs.WorkQueuePolicy, 0),
		stream("shop_sched-stream", natsjs.WorkQueuePolicy, 1),
		stream(service.SmallLog, natsjs.LimitsPolicy, service.SmallLogSize),
	}
	consumers := []*natsjs.ConsumerInfo{{Name: "behind", NumPending: 3}, {Name: "holding", NumAckPending: 1}, {Name: "idle"}}

	assert.Equal(t, []string{
		"2 messages in queue, from sequence 7", "3 waiting and 0 unsettled for behind", "0 waiting and 1 unsettled for holding",
	}, leftovers(streams, consumers))
	assert.Equal(t, "it holds 1000 messages of 1000", overfull(streams))
	assert.Empty(t, overfull([]*natsjs.StreamInfo{stream(service.SmallLog, natsjs.LimitsPolicy, service.SmallLogSize/2)}))
}
