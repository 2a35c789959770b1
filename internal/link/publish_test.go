package link

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheUsualAckNeedsNoDecoder(t *testing.T) {
	t.Parallel()
	ack, isPlain := parsePlainAck([]byte(`{"stream":"orders_ev-stream","seq":18446744073709551615}`))
	require.True(t, isPlain)
	assert.Equal(t, Ack{Stream: "orders_ev-stream", Sequence: 1<<64 - 1}, ack)
}

func FuzzAPlainAckReadsAsJSONDoes(f *testing.F) {
	for _, seed := range []string{
		`{"stream":"S","seq":7}`, `{"stream":"S","seq":7,"duplicate": true}`, `{"stream":"S","domain":"hub","seq":7}`,
		`{"stream":"a\u0026b","seq":7}`, "{\"stream\":\"\xff\",\"seq\":7}", "{\"stream\":\"\n\",\"seq\":7}", `{"stream":"","seq":7}`,
		`{"stream":"S","seq":07}`, `{"stream":"S","seq":}`, `{"stream":"S","seq":7`, `{"stream":"S","seq":18446744073709551616}`,
		`S","seq":7}`, `{"error":{"code":503,"err_code":10077},"stream":"S","seq":0}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ack, isPlain := parsePlainAck(data)
		if !isPlain {
			return
		}
		decoded, err := decodeAck(data)
		require.NoError(t, err)
		assert.Equal(t, decoded, ack)
	})
}
