package wire

import (
	"maps"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
)

func headerOf(pairs ...string) nats.Header {
	h := nats.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Set(pair[0], pair[1])
	}
	return h
}

const (
	holderNUID = "bG1xpsA0FDENu7Dhmwi0jw"
	oneShot    = "timers__microservice._sch.order.created." + holderNUID
)

// The names are spelled out, since streams hold messages with these headers.
var identities = map[string]struct {
	header nats.Header
	want   string
}{
	"no headers":                {nats.Header{}, ""},
	"a publish":                 {headerOf("Nats-Msg-Id", "A"), "A"},
	"an ID that ends in a mark": {headerOf("Nats-Msg-Id", "~"), "~"},

	"a delayed message":         {headerOf("x-message-id", "A", "Nats-Scheduler", oneShot), "A"},
	"a keyed one":               {headerOf("x-message-id", "A", "Nats-Scheduler", "t._sch.order.created.7"), "A"},
	"a migrated one":            {headerOf("x-message-id", "A", "x-original-nats-Scheduler", oneShot), "A"},
	"a retry from the DLQ":      {headerOf("x-message-id", "A", "x-redrive-count", "1", "Nats-Msg-Id", "retry:c:0"), "A"},
	"a retry without an ID":     {headerOf("x-redrive-count", "1", "Nats-Msg-Id", "retry:c:0"), ""},
	"a publish under a new ID":  {headerOf("x-message-id", "A", "Nats-Msg-Id", "A~"), "A"},
	"the same, twice":           {headerOf("x-message-id", "A", "Nats-Msg-Id", "A~~"), "A"},
	"a retry under a new ID":    {headerOf("x-message-id", "A", "x-redrive-count", "1", "Nats-Msg-Id", "retry:c:0~"), "A"},
	"an event that Nest delays": {headerOf("Nats-Scheduler", oneShot), holderNUID},
	"a holder that is reused":   {headerOf("Nats-Scheduler", "t._sch.order.created.a1"), ""},
	"a tick":                    {headerOf("Nats-Scheduler", "t._cron.dyn.x."+holderNUID), ""},
	"a redrive by Nest":         {headerOf("x-redrive-count", "1", "Nats-Msg-Id", "dlq:s:1"), ""},

	"a foreign header":               {headerOf("x-message-id", "F", "Nats-Msg-Id", "A"), "A"},
	"one that starts the ID":         {headerOf("x-message-id", "F", "Nats-Msg-Id", "F~1"), "F~1"},
	"one without an ID":              {headerOf("x-message-id", "F"), ""},
	"one on a redrive by Nest":       {headerOf("x-message-id", "F", "x-redrive-count", "1", "Nats-Msg-Id", "dlq:s:1"), ""},
	"the headers of a retry, reused": {headerOf("x-message-id", "F", "x-first-id", "G", "x-redrive-count", "1", "Nats-Msg-Id", "A"), "A"},
}

func TestFirstID(t *testing.T) {
	t.Parallel()
	for name, c := range identities {
		assert.Equal(t, c.want, FirstID(c.header), name)
	}
}

func TestARetryKeepsTheIDAndThePublishersHeader(t *testing.T) {
	t.Parallel()
	for name, c := range identities {
		h := maps.Clone(c.header)
		for range 2 {
			id := FirstID(h)
			maps.DeleteFunc(h, func(name string, _ []string) bool { return IsServerHeader(name) })
			KeepID(h, id)
			h.Set(RedriveCount, "1")
			h.Set(MsgID, RetryIDPrefix+"case")
			assert.Equal(t, c.want, FirstID(h), name)
		}
		if own := c.header.Get(OriginalID); own != "" {
			assert.Equal(t, own, h.Get(OriginalID), name)
		}
	}
}

func TestReissueChangesOnlyTheServersID(t *testing.T) {
	t.Parallel()
	for name, c := range identities {
		if c.header.Get(MsgID) == "" {
			continue
		}
		h := maps.Clone(c.header)
		for _, label := range []string{"", "copy12", ""} {
			before := h.Get(MsgID)
			Reissue(h, label)
			assert.NotEqual(t, before, h.Get(MsgID), name)
			assert.Equal(t, c.want, FirstID(h), name)
		}
	}
}
