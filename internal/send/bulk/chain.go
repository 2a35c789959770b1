package bulk

import (
	"bytes"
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
	landed := make(chan *chained, len(msgs))
	flights := make([]chained, 0, len(msgs))
	for _, msg := range msgs {
		err := api.AwaitRoom(ctx)
		if err != nil {
			break
		}
		msg.Header.Set(natsjs.ExpectedLastMsgIDHeader, after)
		after = msg.Header.Get(wire.MsgID)
		flights = append(flights, chained{subject: msg.Subject, landed: landed})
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

// chained is a message of a chain that awaits its reply.
type chained struct {
	subject string
	id      uint64
	landed  chan<- *chained

	isConfirmed bool // written by Finish, and read once it has come through landed
	over        bool // it has come through landed
}

func (c *chained) Subject() string { return c.subject }

// Finish saves decoding the reply, since a chain needs nothing from it. Whatever is not
// plainly the ack of a new message ends the chain, and gets a closer look on its next try.
func (c *chained) Finish(reply *nats.Msg, err error) {
	c.isConfirmed = err == nil && bytes.HasPrefix(reply.Data, []byte(`{"stream":`)) &&
		!bytes.Contains(reply.Data, []byte(`"error":`)) && !bytes.Contains(reply.Data, []byte(`"duplicate":`))
	c.landed <- c
}

// countConfirmed waits for the replies, up to the first that is a failure or does not come.
func countConfirmed(ctx context.Context, flights []chained, landed <-chan *chained) int {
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
		if !flights[i].isConfirmed {
			return i
		}
	}
	return len(flights)
}
