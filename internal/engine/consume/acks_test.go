package consume

import (
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
)

func TestOnlyABindThatBeganAfterTheDoubtReleasesParkedAcks(t *testing.T) {
	t.Parallel()
	binding := &Binding{Stream: &natsjs.StreamInfo{}, Consumer: &natsjs.ConsumerInfo{}}
	l := &Loop{watcher: &watcher{Options: Options{Paused: func(error) {}}}, puller: &puller{}, pool: newPool(1, nil, newAcks(nil))}
	in := &intake{Loop: l, current: binding, ticker: time.NewTicker(time.Hour), pulling: true}
	defer in.ticker.Stop()
	acks := l.pool.acks
	earlier := acks.doubt()
	acks.park()

	in.hear(news{binding: binding})
	assert.True(t, acks.isParking(), "a routine refresh has not read the stream")
	in.hear(news{binding: binding, bound: true, doubt: earlier})
	assert.True(t, acks.isParking(), "this bind may have read the stream before it was deleted")
	in.hear(news{binding: binding, bound: true, doubt: acks.doubt()})
	assert.False(t, acks.isParking())
}
