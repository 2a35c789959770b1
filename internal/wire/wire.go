// Package wire holds the names and headers that jetbind shares with
// nestjs-jetstream, and the rules for what a header can carry.
package wire

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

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
)

// Reasons of a Term.
const (
	// Dropped starts the reason of one that a handler asked for.
	Dropped = "dropped: "
	// DeadLettered is the reason of one that follows a dead letter.
	DeadLettered = "Moved to DLQ stream"
)

// Advisory subjects; each continues with "{stream}.{consumer}".
const (
	MaxDeliveries = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES."
	Terminated    = "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED."
)

// Identity is the root of a service's subjects and entity names.
func Identity(service string) string { return service + "__microservice" }

// Backup names the stream that holds a stream's messages during its migration.
func Backup(stream string) string { return stream + "__migration_backup" }

// Time formats t as JavaScript's toISOString does.
func Time(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Duration formats d in its largest whole unit, rounded up to a millisecond.
func Duration(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d%time.Second == 0:
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", (d-1)/time.Millisecond+1)
}

// IsServerHeader reports whether the name is in the server's namespace.
func IsServerHeader(name string) bool {
	const prefix = "nats-"
	return len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix)
}

// IsReserved reports whether only the library may set the header.
func IsReserved(name string) bool {
	switch strings.ToLower(name) {
	case CorrelationID, ReplyTo, Error, RedriveCount, Timeout, OriginalID, displacedID, FirstStored, FirstSource, "x-schedule-hash", "x-schedule-pattern":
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

// Line makes text safe for a header or a terminal: control characters and bytes
// that are not UTF-8 become Go escapes, and the text is cut after limit bytes.
func Line(text string, limit int) string {
	var line strings.Builder
	for len(text) > 0 {
		if line.Len() >= limit {
			return line.String() + "…"
		}
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			line.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			line.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return line.String()
}

// AckSubject makes up the subject on which to ack a message that we do not hold.
func AckSubject(stream, consumer string, sequence uint64) string {
	return fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", stream, consumer, sequence, sequence)
}
