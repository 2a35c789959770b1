// Package letter is the stored format of a dead letter. docs/dead-letters.md
// describes it; every later version of jetbind must read what this one writes.
package letter

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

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

// Letter is a message that could not be handled, and why.
type Letter struct {
	Subject    string
	Header     nats.Header
	Data       []byte
	Reason     string
	Attempts   int
	Terminated bool
	FailedAt   time.Time
	Service    string
	Stream     string
	Consumer   string
	Sequence   uint64
	StoredAt   time.Time
}

// ID is the same for every report of one failure and differs between failures.
// Two consumers that fail on one message are two failures. An ordered letter has
// no consumer, so it is one failure for all the replicas of its service.
func (l Letter) ID() string {
	if l.Consumer == "" {
		return l.serviceID()
	}
	// A name may have a colon in it, but no slash.
	return fmt.Sprintf("%s/%s/%s:%d:%d", l.Stream, l.Consumer, l.Service, l.Sequence, l.StoredAt.UnixNano())
}

// serviceID is the ID without the consumer, which the first release gave to every
// letter. The stored time tells a recreated stream's sequences from the old ones.
func (l Letter) serviceID() string {
	return fmt.Sprintf("%s:%s:%d:%d", l.Stream, l.Service, l.Sequence, l.StoredAt.UnixNano())
}

func (l Letter) ownHeader() nats.Header {
	h := nats.Header{
		wire.MsgID:     {l.ID()},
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
func (l Letter) inline(h nats.Header) bool {
	for name, values := range l.Header {
		for _, value := range values {
			if !wire.ValidHeaderName(name) || !wire.ValidHeaderValue(value) {
				return false
			}
		}
	}
	for name, values := range l.Header {
		h[rename(name)] = values
	}
	return true
}

func rename(name string) string {
	if rest, ok := strings.CutPrefix(name, "Nats-"); ok {
		return renamedServer + rest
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
	if rest, ok := strings.CutPrefix(h.Get(wire.MsgID), l.Stream+":"); ok && h.Get(headerVersion) == "" {
		// nestjs-jetstream 3 has the source only in the ID.
		var millis int64
		if _, err := fmt.Sscanf(rest, "%d:%d", &l.Sequence, &millis); err == nil {
			l.StoredAt = time.UnixMilli(millis).UTC()
		}
	}
	for name, values := range h {
		if rest, ok := strings.CutPrefix(name, renamedServer); ok {
			l.Header["Nats-"+rest] = values
		} else if rest, ok := strings.CutPrefix(name, renamedOther); ok {
			l.Header[rest] = values
		} else if !isOwn(name) && !wire.IsServerHeader(name) {
			l.Header[name] = values
		}
	}
	return l
}
