package bulk

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// Chain sends the messages without waiting for each, so that the stream stores none
// ahead of the one before it. It makes one try, and returns how many of them, from
// the first on, the stream has confirmed.
//
// Each message gets a header that names the ID of the one before it, and the stream
// refuses it unless that is its newest message. So the chain ends at a message that is
// refused or lost, and also where another publisher's message comes in between.
//
// after is the ID of a message that the stream has just stored. No ID may occur twice,
// and the stream must not be replicated: a cluster notes the ID of a message before it
// tests this header, and would then refuse the next try as a duplicate.
func Chain(ctx context.Context, api link.API, after string, msgs []*nats.Msg) (confirmed int) {
	landed := make(chan *flight, len(msgs))
	flights := make([]flight, 0, len(msgs))
	for _, msg := range msgs {
		err := api.AwaitRoom(ctx)
		if err != nil {
			break
		}
		msg.Header.Set(natsjs.ExpectedLastMsgIDHeader, after)
		after = msg.Header.Get(wire.MsgID)
		flights = append(flights, flight{msg: msg, landed: landed})
		f := &flights[len(flights)-1]
		f.id, err = api.Send(msg, f)
		if err != nil {
			flights = flights[:len(flights)-1]
			break
		}
	}
	confirmed = countConfirmed(ctx, flights, landed)
	for i := confirmed; i < len(flights); i++ {
		api.Forget(flights[i].id)
	}
	return confirmed
}

// countConfirmed waits for the replies, up to the first that is a failure or does not come.
func countConfirmed(ctx context.Context, flights []flight, landed <-chan *flight) int {
	timer := time.NewTimer(link.AckTimeout)
	defer timer.Stop()
	for i := range flights {
		for !flights[i].over {
			select {
			case f := <-landed:
				f.over = true
			case <-timer.C:
				return i
			case <-ctx.Done():
				return i
			}
		}
		if flights[i].err != nil {
			return i
		}
	}
	return len(flights)
}
