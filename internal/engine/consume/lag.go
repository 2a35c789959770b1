package consume

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/vitals"
)

// Lag is how far a consumer is behind its stream.
type Lag struct {
	Pending     uint64 // not yet delivered
	InFlight    int    // delivered, and not settled
	Redelivered int
	Pulls       int
	// Oldest is the age of the oldest unsettled message, if that nears MaxAge.
	Oldest, MaxAge time.Duration
	// InHand is how long an ordered loop has been on its current message.
	InHand time.Duration
	// Position is the sequence up to which an ordered loop is done with its stream.
	Position uint64
}

// nearing returns age if it is three quarters of maxAge or more, and otherwise 0.
func nearing(age, maxAge time.Duration) time.Duration {
	if maxAge <= 0 || age < maxAge/4*3 {
		return 0
	}
	return age
}

// Lag is as the server last told it.
func (w *watcher) Lag() Lag {
	b := w.Binding()
	return Lag{
		Pending: b.Consumer.NumPending, InFlight: b.Consumer.NumAckPending, Redelivered: b.Consumer.NumRedelivered,
		Pulls: b.Consumer.NumWaiting, Oldest: b.oldest, MaxAge: b.Stream.Config.MaxAge,
	}
}

// measureAge finds out whether a backlog nears the stream's max_age. Where it may
// not ask, or gets no answer, it says nothing.
func (w *watcher) measureAge(ctx context.Context, b *Binding) {
	c := b.Consumer
	if c.NumPending == 0 && c.NumAckPending == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	stream, err := w.API.Stream(ctx, c.Stream)
	if err != nil || !stream.Created.Equal(b.Stream.Created) {
		return
	}
	b.Stream = stream
	if nearing(c.TimeStamp.Sub(stream.State.FirstTime), stream.Config.MaxAge) == 0 {
		return
	}
	oldest, err := vitals.FirstMatch(ctx, w.API, c.Stream, natsconfig.Filters(c.Config), vitals.Settled(c))
	if err == nil && oldest != nil {
		b.oldest = nearing(c.TimeStamp.Sub(oldest.Time), stream.Config.MaxAge)
	}
}

// Lag is as the latest message told it, since the loop may lack the right to ask.
func (o *Ordered) Lag() Lag {
	lag := Lag{Pending: o.pending.Load(), Position: o.position.Load()}
	d := o.inHand.Load()
	if d != nil {
		lag.InFlight, lag.MaxAge = 1, d.Binding.Stream.Config.MaxAge
		lag.InHand = now() - d.touched
		lag.Oldest = nearing(time.Since(d.StoredAt), lag.MaxAge)
	}
	return lag
}
