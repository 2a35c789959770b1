package jetstream

import (
	"context"
	"time"

	"github.com/jetbind/jetbind/internal/send"
)

// Prepared is a message that is ready to be sent, as plain data: it is encoded, has its
// ID among its headers, and has come through the middleware. [Module.Divert] hands it
// out, and [Module.Forward] sends it, in this process or in another.
type Prepared struct {
	Connection string
	// Stream is the one that the config expects to take the message. For another
	// service it is the default name, which that service may have changed.
	Stream  string
	Subject string
	Header  Header
	Data    []byte

	// Holder is empty unless the message is scheduled, or is a cancellation. It is the
	// subject on which the server keeps the message until it is due, so two that have
	// the same Holder replace each other. HolderPrefix is how that subject begins.
	Holder       string
	HolderPrefix string
	// At is when a scheduled message is due. If it is zero, the message is due Delay
	// after it is forwarded.
	At    time.Time
	Delay time.Duration
	// Cancels says that this is no message, but withdraws the one that Holder has.
	Cancels bool
}

// Divert returns a Target whose messages go to store, and not to NATS. to must be one
// of m's. The result needs no connection, and works while m is not running.
//
// Options, codecs and middleware apply as usual. A send fails without a call of store
// if the message is known to be invalid or too large, and so does every command and
// recurring schedule. A [Receipt] has only its ID.
//
// store gets the messages in their order, one call at a time, and should keep all that
// it is given or none. Its error is the send's. A [Bulk] may take several calls, but
// takes just one with [Bulk.PublishAtomic].
func (m *Module) Divert(to Target, store func(context.Context, []Prepared) error) Target {
	if m == nil || to.module != m || store == nil {
		return Target{}
	}
	to.diversion = &send.Diversion{
		MaxSize: m.engine.MaxSize,
		Store: func(ctx context.Context, messages []send.Prepared) error {
			return store(ctx, convertAll(messages, func(p send.Prepared) Prepared { return Prepared(p) }))
		},
	}
	return to
}

// Forward publishes messages that [Module.Divert] has handed out, without middleware.
// None is stored ahead of an earlier one, whatever fails. It returns how many, from the
// first on, the server has confirmed, and why it stopped at the next. Some of the rest
// may have been stored too, which their IDs make up for when they are forwarded again.
//
// The error matches [ErrRejected] if the fault is that one message's. Forward retries
// as [Event.Publish] does, but returns [ErrDisconnected] at once if the connection is down.
//
// On nats-server 2.12 and later it sends up to 1000 messages at a time to a stream that
// has allow_atomic or only one replica, if it may read the stream's info. Otherwise it
// waits for each. Messages that went together keep a Nats-Batch-* or a
// Nats-Expected-Last-Msg-Id header.
func (m *Module) Forward(ctx context.Context, messages []Prepared) (sent int, err error) {
	converted := make([]send.Prepared, len(messages))
	for i, p := range messages {
		converted[i] = send.Prepared(p)
	}
	return send.Forward(ctx, m.engine.SenderNamed, converted)
}
