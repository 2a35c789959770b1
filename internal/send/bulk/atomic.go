package bulk

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
)

// MaxAtomic is the server's default limit on the messages of one atomic batch.
const MaxAtomic = 1000

// stagedFor is how long the server by default keeps a batch of which no more arrives.
const stagedFor = 10 * time.Second

const (
	headerID       = "Nats-Batch-Id"
	headerSequence = "Nats-Batch-Sequence"
	headerCommit   = "Nats-Batch-Commit"

	codeAtomicDisabled = 10174
	codeIncomplete     = 10176
	codeDuplicateID    = 10201
)

// ErrNotAtomic means that the stream or the server cannot take a batch as one.
var ErrNotAtomic = errors.New("the stream takes no atomic batches")

// Atomic stores all the messages, next to each other in one stream, or none. It
// returns the ack of the first. freshIDs says that all their IDs were generated for
// this batch, so that a duplicate can only be our own. ctx must have a deadline.
func Atomic(ctx context.Context, api link.API, msgs []*nats.Msg, freshIDs bool) (link.Ack, error) {
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	// A try whose answer was lost may have stored the batch.
	uncertain := false
	patience := link.AckTimeout
	for {
		err := api.AwaitConnection(ctx)
		if err != nil {
			return link.Ack{}, err
		}
		// An older server would store each message as it comes.
		version := api.Version(ctx)
		if version.Below(12) {
			return link.Ack{}, fmt.Errorf("%w: they need nats-server 2.12, and this is %v", ErrNotAtomic, version)
		}
		ack, err := AtomicOnce(ctx, api, msgs, patience)
		code := link.Code(err)
		if errors.Is(err, nats.ErrTimeout) {
			// The server may only be slow. A batch that is given up keeps its place there
			// until it expires, so equally short tries would fill every place for good.
			patience = min(2*patience, stagedFor)
		}
		switch {
		case err == nil:
			ack.Sequence -= uint64(len(msgs) - 1)
			return ack, nil
		case code == codeDuplicateID && uncertain && freshIDs:
			return locate(ctx, api, msgs[0])
		case code == codeDuplicateID && uncertain:
			return link.Ack{}, fmt.Errorf("%w, perhaps from a try of this batch whose answer was lost", link.ErrDuplicateID)
		case code == codeDuplicateID:
			return link.Ack{}, link.ErrDuplicateID
		case code == codeAtomicDisabled:
			return link.Ack{}, fmt.Errorf("%w: it needs allow_atomic: %w", ErrNotAtomic, err)
		case errors.Is(err, nats.ErrNoResponders):
			// Either there is no such stream, or it is electing a leader.
			names, err := api.StreamsFor(ctx, msgs[0].Subject)
			if err == nil && len(names) == 0 {
				return link.Ack{}, link.ErrNoStream
			}
		case link.IsTransient(err), code == link.CodeIDInFlight:
			uncertain = true
		case link.IsOverloaded(err): // a stream stages only 50 batches at a time
		case code != codeIncomplete && code != link.CodeSequenceInFlight:
			return link.Ack{}, api.Explain(err)
		}
		hasTime := delay.Wait(ctx)
		if !hasTime {
			return link.Ack{}, fmt.Errorf("%w; the last try met: %w", ctx.Err(), err)
		}
	}
}

// staged is a message of a batch that is not its last. The server keeps it aside
// until the last one comes, and confirms that with an empty reply.
type staged struct {
	subject string
	outcome chan<- error
}

func (s staged) Subject() string { return s.subject }

func (s staged) Finish(reply *nats.Msg, err error) {
	if err == nil && len(reply.Data) > 0 {
		_, err = link.ParseAck(reply)
		if err == nil {
			err = fmt.Errorf("%w: it stored a message on its own", ErrNotAtomic)
		}
	}
	s.outcome <- err
}

// AtomicOnce is one try at a batch, and returns the ack of its last message. It sends
// that only once the others are staged. Otherwise a refusal of one of them would show
// only as an incomplete batch. patience is how long it waits for the next to be staged.
func AtomicOnce(ctx context.Context, api link.API, msgs []*nats.Msg, patience time.Duration) (link.Ack, error) {
	id, last := nuid.Next(), len(msgs)-1
	for i, msg := range msgs {
		msg.Header.Set(headerID, id)
		msg.Header.Set(headerSequence, strconv.Itoa(i+1))
	}
	msgs[last].Header.Set(headerCommit, "1")
	outcomes := make(chan error, last)
	for _, msg := range msgs[:last] {
		err := api.AwaitRoom(ctx)
		if err != nil {
			return link.Ack{}, err
		}
		request, err := api.Send(msg, staged{msg.Subject, outcomes})
		if err != nil {
			return link.Ack{}, err
		}
		defer api.Forget(request)
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for range last {
		select {
		case err := <-outcomes:
			if err != nil {
				return link.Ack{}, err
			}
			timer.Reset(patience)
		case <-timer.C:
			return link.Ack{}, nats.ErrTimeout
		case <-ctx.Done():
			return link.Ack{}, ctx.Err()
		}
	}
	return api.PublishOnce(ctx, msgs[last])
}

// locate learns where an earlier try stored a batch. It publishes the first message
// again, since the ack of a duplicate has the sequence of the original.
func locate(ctx context.Context, api link.API, first *nats.Msg) (link.Ack, error) {
	for _, name := range []string{headerID, headerSequence, headerCommit} {
		first.Header.Del(name)
	}
	return api.Publish(ctx, first)
}
