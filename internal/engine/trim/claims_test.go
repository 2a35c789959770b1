package trim

import (
	"slices"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/wire"
)

// One busy consumer reaches the states that a whole log's events seldom do.
func TestAClaimCoversAllThatItsConsumerNeeds(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		c := &modelConsumer{name: "c", filters: []string{"log.*"}, reader: rapid.Bool().Draw(t, "reader"), maxDeliver: 3}
		e := &events{model: newModel(1500, false), burst: 600}
		e.consumers = []*modelConsumer{c}
		var current claims
		e.pull(c, readAhead)
		t.Repeat(map[string]func(*rapid.T){
			"publish": e.publishSome,
			"deliver": e.onConsumer(e.deliver),
			"handle":  e.onConsumer(e.handle),
			"exhaust": e.onConsumer(e.exhaust),
			"rewind":  func(*rapid.T) { c.rewind() },
			"wait":    e.wait,
			"": func(t *rapid.T) {
				c.rescueHidden()
				stream, _ := e.Stream(t.Context(), "")
				consumers, _ := e.Consumers(t.Context(), "")
				var err error
				current, err = decide(current, reading{stream, consumers}, Options{Readers: true})
				require.NoError(t, err)
				needed := slices.Concat(c.held, c.exhausted, []uint64{c.cursor + 1})
				require.Less(t, current[identify(consumers[0])].after, slices.Min(needed))
			},
		})
	})
}

func TestWhatMayBeExhaustedIsLeftForTheRescue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		maxDeliver, redelivered int
		waits                   bool
	}{
		"no limit on deliveries":      {maxDeliver: -1, redelivered: 1},
		"nothing was delivered twice": {maxDeliver: 3},
		"a retry or an exhausted one": {maxDeliver: 3, redelivered: 1, waits: true},
		"one delivery, never counted": {maxDeliver: 1, waits: true},
	} {
		info := &natsjs.ConsumerInfo{
			Config:    natsjs.ConsumerConfig{Durable: "c", MaxDeliver: c.maxDeliver},
			Delivered: natsjs.SequenceInfo{Consumer: 9, Stream: 8}, AckFloor: natsjs.SequenceInfo{Stream: 7},
			NumAckPending: 1, NumRedelivered: c.redelivered, TimeStamp: time.Now(),
		}
		first := advance(claim{}, info)
		assert.Equal(t, c.waits, first.after == 0, name)
		info.TimeStamp = info.TimeStamp.Add(rescueTime + time.Second)
		assert.EqualValues(t, 7, advance(first, info).after, name)
		info.AckFloor.Stream = 2
		assert.LessOrEqual(t, advance(first, info).after, uint64(2), "%s, and rewound", name)
	}
}

func TestNothingIsDecidedWithoutTheServicesOwnConsumer(t *testing.T) {
	t.Parallel()
	stream := &natsjs.StreamInfo{State: natsjs.StreamState{Consumers: 1}}
	_, err := decide(nil, reading{stream, []*natsjs.ConsumerInfo{{Name: "other"}}}, Options{Consumer: "own"})
	require.ErrorContains(t, err, "own, is missing")
	_, err = decide(nil, reading{stream: stream}, Options{})
	require.ErrorContains(t, err, "lists none")
}

func TestAMarkThatIsNoDurationTrimsNothing(t *testing.T) {
	t.Parallel()
	for _, mark := range []string{"", "soon", "-1h", "3600"} {
		_, marked, err := keepOf(natsjs.StreamConfig{Metadata: map[string]string{wire.Keep: mark}})
		assert.False(t, marked, mark)
		assert.Error(t, err, mark)
	}
}
