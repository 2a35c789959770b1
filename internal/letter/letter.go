// Package letter is the stored format of a dead letter. docs/formats.md
// describes it; every later version of jetbind must read what this one writes.
package letter

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq/deadletter"
	"github.com/jetbind/jetbind/internal/wire"
)

// The first five headers are shared with nestjs-jetstream.
const (
	headerReason   = "x-dead-letter-reason"
	headerSubject  = "x-original-subject"
	headerStream   = "x-original-stream"
	headerFailedAt = "x-failed-at"
	headerAttempts = "x-delivery-count"

	headerVersion  = "x-dead-letter-version"
	headerService  = "x-dead-letter-service"
	headerConsumer = "x-original-consumer"
	headerSequence = "x-original-sequence"
	headerStoredAt = "x-original-stored-at"
	// headerTerminated is absent from a letter that used up its attempts.
	headerTerminated = "x-dead-letter-terminated"

	// Neither prefix has "Nats-" in it: older servers look for their headers by
	// substring and would take the renamed one for the letter's own.
	renamedServer = "x-original-nats-"
	renamedOther  = "x-original-header-"

	version   = "1"
	maxReason = 2048
)

// NeverSettled is in the reason of a letter for a message that used up its attempts
// with no word from its handler. Whoever stores that has not seen the failure.
const NeverSettled = "the last attempt was never settled"

// Letter is the public type, which this package stores and reads.
type Letter = deadletter.Letter

// idOf is the same for every report of one consumer's failure on one message.
// Two consumers that fail on one message are two failures. An ordered letter has
// no consumer, so it is one failure for all the replicas of its service.
func idOf(l Letter) string {
	if l.Consumer == "" {
		return serviceID(l)
	}
	// A name may have a colon in it, but no slash.
	return fmt.Sprintf("%s/%s/%s:%d:%d", l.Stream, l.Consumer, l.Service, l.Sequence, l.StoredAt.UnixNano())
}

// serviceID is the ID without the consumer, which the first release gave to every
// letter. The stored time tells a recreated stream's sequences from the old ones.
func serviceID(l Letter) string {
	return fmt.Sprintf("%s:%s:%d:%d", l.Stream, l.Service, l.Sequence, l.StoredAt.UnixNano())
}

// InEveryPartition starts the reason of a message whose key is not known. Each partition
// of its subscription gives up on it, and that is one failure.
const InEveryPartition = "in every partition: "

// repeats reports whether a letter tells of the same failure as a stored one with its
// ID. It need not, since a message can fail again when its consumer is rewound.
func repeats(letter, stored nats.Header) bool {
	l, s := fromHeader(letter), fromHeader(stored)
	// A process that dies between the letter and the ack gets the message once more.
	isRedelivery := l.Attempts > s.Attempts && l.Terminated == s.Terminated && l.Reason == s.Reason
	isLoss := letter.Get(headerVersion) == lossVersion
	isShared := l.Consumer == "" || strings.HasPrefix(l.Reason, InEveryPartition)
	return isLoss || isShared || l.FailedAt.Equal(s.FailedAt) || isRedelivery || strings.Contains(l.Reason, NeverSettled)
}

// ownHeader has the headers that say why and where the message failed.
func ownHeader(l Letter) nats.Header {
	h := nats.Header{
		wire.MsgID:     {idOf(l)},
		headerVersion:  {version},
		headerReason:   {wire.Line(l.Reason, maxReason)},
		headerStream:   {l.Stream},
		headerFailedAt: {wire.Time(l.FailedAt)},
		headerAttempts: {strconv.Itoa(l.Attempts)},
		headerService:  {l.Service},
		headerConsumer: {l.Consumer},
		headerSequence: {strconv.FormatUint(l.Sequence, 10)},
		headerStoredAt: {l.StoredAt.UTC().Format(time.RFC3339Nano)},
	}
	if l.Terminated {
		h.Set(headerTerminated, "true")
	}
	return h
}

// Is reports whether a message with these headers claims to be a dead letter.
func Is(h nats.Header) bool { return h[headerReason] != nil }

// inline adds the original's headers to h. It reports false, and adds none, if
// one of them would not survive being sent again.
func inline(h, original nats.Header) bool {
	for name, values := range original {
		for _, value := range values {
			if !wire.ValidHeaderName(name) || !wire.ValidHeaderValue(value) {
				return false
			}
		}
	}
	for name, values := range original {
		h[rename(name)] = values
	}
	return true
}

// rename keeps an original header from being taken for the letter's or the server's.
func rename(name string) string {
	if strings.HasPrefix(name, "Nats-") {
		return renamedServer + strings.TrimPrefix(name, "Nats-")
	}
	// Clients take an empty message with a Status header for the server's own.
	if wire.IsServerHeader(name) || isOwn(name) || name == "Status" {
		return renamedOther + name
	}
	return name
}

func isOwn(name string) bool {
	return name == headerFailedAt || name == headerAttempts ||
		strings.HasPrefix(name, "x-original-") || strings.HasPrefix(name, "x-dead-letter-")
}

// fromHeader reads all but the body. Fields that a foreign letter lacks stay zero.
func fromHeader(h nats.Header) Letter {
	l := Letter{
		Subject:    h.Get(headerSubject),
		Header:     nats.Header{},
		Reason:     h.Get(headerReason),
		Service:    h.Get(headerService),
		Stream:     h.Get(headerStream),
		Consumer:   h.Get(headerConsumer),
		Terminated: h.Get(headerTerminated) == "true",
	}
	l.Attempts, _ = strconv.Atoi(h.Get(headerAttempts))
	l.Sequence, _ = strconv.ParseUint(h.Get(headerSequence), 10, 64)
	l.FailedAt, _ = time.Parse(time.RFC3339, h.Get(headerFailedAt))
	l.StoredAt, _ = time.Parse(time.RFC3339, h.Get(headerStoredAt))
	rest, hasSource := strings.CutPrefix(h.Get(wire.MsgID), l.Stream+":")
	if hasSource && h.Get(headerVersion) == "" {
		// nestjs-jetstream 3 has the source only in the ID.
		var millis int64
		_, err := fmt.Sscanf(rest, "%d:%d", &l.Sequence, &millis)
		if err == nil {
			l.StoredAt = time.UnixMilli(millis).UTC()
		}
	}
	for name, values := range h {
		switch {
		case strings.HasPrefix(name, renamedServer):
			l.Header["Nats-"+strings.TrimPrefix(name, renamedServer)] = values
		case strings.HasPrefix(name, renamedOther):
			l.Header[strings.TrimPrefix(name, renamedOther)] = values
		case !isOwn(name) && !wire.IsServerHeader(name):
			l.Header[name] = values
		}
	}
	return l
}
