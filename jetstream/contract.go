package jetstream

import (
	"time"

	"github.com/jetbind/jetbind/internal/payload"
)

// AnyContract is a [Topic], an [Event], a [Broadcast], an [Ordered] or a [Recurring],
// whatever its payload.
type AnyContract interface {
	// Address returns the contract's kind, and its value.
	Address() (kind Kind, pattern string)
}

// Contract is an [AnyContract] whose payload is a T. It lets generic code, such as a
// test helper, learn the payload's type from a contract.
type Contract[T any] interface {
	AnyContract
	carries(T)
}

// Address implements [AnyContract].
func (t Topic[T]) Address() (Kind, string) { return KindTopic, string(t) }

// Address implements [AnyContract].
func (e Event[T]) Address() (Kind, string) { return KindEvent, string(e) }

// Address implements [AnyContract].
func (b Broadcast[T]) Address() (Kind, string) { return KindBroadcast, string(b) }

// Address implements [AnyContract].
func (o Ordered[T]) Address() (Kind, string) { return KindOrdered, string(o) }

// Address implements [AnyContract].
func (r Recurring[T]) Address() (Kind, string) { return KindSchedule, string(r) }

func (Topic[T]) carries(T)     {}
func (Event[T]) carries(T)     {}
func (Broadcast[T]) carries(T) {}
func (Ordered[T]) carries(T)   {}
func (Recurring[T]) carries(T) {}

// PayloadOf decodes a message that middleware was given, with the codec that encoded it.
func PayloadOf[T any](out *Outgoing) (T, error) {
	var data T
	err := payload.Decode(out.envelope.Codec(), out.Data, &data)
	return data, err
}

// Due returns what [At] or [After] was given for the message. Both are zero for one
// that is not scheduled.
func (o *Outgoing) Due() (at time.Time, after time.Duration) { return o.envelope.Due() }
