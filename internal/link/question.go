package link

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// repeatInterval is how long a question goes unanswered before it is sent again.
const repeatInterval = 500 * time.Millisecond

// question is the [Pending] of every copy of one [Link.ask].
type question struct {
	subject string
	first   chan outcome
}

func (q question) Subject() string { return q.subject }

func (q question) Finish(reply *nats.Msg, err error) {
	select {
	case q.first <- outcome{reply, err}:
	default:
	}
}

// ask is [Link.Request] for a request that changes nothing and has a small answer.
//
// A cluster drops a request that arrives while its leader is being elected, so a single
// one would wait out its time although the election is long over. ask sends copies until
// one is answered. Each stays open, so a slow link is given all of wait.
func (l *Link) ask(ctx context.Context, msg *nats.Msg, wait time.Duration) (*nats.Msg, error) {
	err := ctx.Err()
	if err != nil {
		return nil, err
	}
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	repeat := time.NewTicker(repeatInterval)
	defer repeat.Stop()
	q := question{subject: msg.Subject, first: make(chan outcome, 1)}
	var copies []uint64
	defer func() {
		for _, id := range copies {
			l.Forget(id)
		}
	}()
	err = l.awaitRoom(ctx, timeout.C)
	if err != nil {
		return nil, err
	}
	for {
		if len(copies) == 0 || !l.Congested() {
			id, err := l.Send(&nats.Msg{Subject: msg.Subject, Data: msg.Data}, q)
			if err != nil {
				return nil, err
			}
			copies = append(copies, id)
		}
		select {
		case o := <-q.first:
			return o.reply, o.err
		case <-timeout.C:
			return nil, nats.ErrTimeout
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-repeat.C:
		}
	}
}
