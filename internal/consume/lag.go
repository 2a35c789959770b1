package consume

// Lag is how far a consumer is behind its stream.
type Lag struct {
	Pending  uint64 // not yet delivered
	InFlight int    // delivered, and not settled
}

// Lag is as the server last told it.
func (l *Loop) Lag() Lag {
	info := l.Binding().Consumer
	return Lag{Pending: info.NumPending, InFlight: info.NumAckPending}
}

// Lag is as the latest message told it, since the loop may lack the right to ask.
func (o *Ordered) Lag() Lag {
	lag := Lag{Pending: o.pending.Load()}
	if o.inHand.Load() != nil {
		lag.InFlight = 1
	}
	return lag
}
