package consume

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

func TestAReaderTellsAServerThatIsBehindFromAStreamThatStartedOver(t *testing.T) {
	t.Parallel()
	then := time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	reader := &Ordered{placed: true, passed: 7, passedAt: then}
	isNew := func(sequence uint64, age time.Duration) bool {
		return reader.isNew(&Delivery{Sequence: sequence, StoredAt: then.Add(age)})
	}
	assert.False(t, isNew(6, time.Second), "a leader's clock may have run ahead")
	assert.True(t, isNew(8, -time.Second))

	reader.doubtful = reader.seemsRenumbered(natsjs.StreamState{Msgs: 5, FirstSeq: 1, LastSeq: 5})
	assert.False(t, isNew(6, -time.Second), "the server was only behind")
	assert.False(t, isNew(7, 0))
	assert.True(t, isNew(8, time.Second))
	assert.True(t, isNew(1, time.Second), "the stream has started over")
}
