// Package wire holds the names and headers that jetbind shares with
// nestjs-jetstream, and the rules for what a header can carry.
package wire

import "strings"

// Headers of ordinary messages. Names are case-sensitive on the wire.
const (
	Subject       = "x-subject"
	Caller        = "x-caller-name"
	CorrelationID = "x-correlation-id"
	ReplyTo       = "x-reply-to"
	Error         = "x-error"
	RedriveCount  = "x-redrive-count"
	// Timeout is how many milliseconds the caller of a command waits.
	Timeout = "x-timeout-ms"
	// OriginalID carries a message's ID where the server would drop or act on it.
	// Other producers use the name too, so only [FirstID] may read it.
	OriginalID = "x-message-id"

	MsgID = "Nats-Msg-Id"
	TTL   = "Nats-TTL"
	// BodySize is on a message whose body the server has left out, as headers_only asks.
	BodySize = "Nats-Msg-Size"
)

// Metadata of streams and consumers.
const (
	// Owner holds "{service}:{connection}" on the streams that Auto owns.
	Owner = "nestjs-jetstream-owner"
	// PrunedAt holds when a consumer's filters were last narrowed.
	PrunedAt = "jetbind-pruned-at"
	// Keep marks a log that Auto trims, and holds how long a handled message
	// stays in it, as a Go duration. A stream without the mark is never trimmed.
	Keep = "jetbind-keep"
	// WidenedAt is on a consumer whose filters Auto has widened. It holds the stream's
	// first sequence at that moment. What had left the stream by then may have been
	// on subjects that the consumer did not ask for.
	WidenedAt = "jetbind-widened-at"
)

// Reasons of a Term.
const (
	// Dropped starts the reason when a handler asked to drop the message.
	Dropped = "dropped: "
	// DeadLettered is the reason when the message has been copied to the DLQ.
	DeadLettered = "Moved to DLQ stream"
)

// Advisory subjects; each continues with "{stream}.{consumer}".
const (
	MaxDeliveries = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES."
	Terminated    = "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED."
)

// IsServerHeader reports whether the name is in the server's namespace.
func IsServerHeader(name string) bool {
	const prefix = "nats-"
	return len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix)
}

// IsReserved reports whether only the library may set the header.
func IsReserved(name string) bool {
	switch strings.ToLower(name) {
	case CorrelationID, ReplyTo, Error, RedriveCount, Timeout, OriginalID, displacedID, FirstStored, FirstSource, RetryOf, RetrySpent,
		"x-schedule-hash", "x-schedule-pattern":
		return true
	}
	return IsServerHeader(name) && !strings.HasPrefix(name, "Nats-Expected-")
}

// ValidHeaderName reports whether nats.go sends the name.
func ValidHeaderName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

// ValidHeaderValue reports whether the value arrives as it was sent.
func ValidHeaderValue(value string) bool {
	return !strings.ContainsAny(value, "\r\n") && strings.Trim(value, " \t") == value
}

// ReplayCounter names the short-lived consumer with which a replay counts its messages.
// The name is fixed, so that a permission can allow this one consumer and no other.
const ReplayCounter = "jetbind_replay_count"
