package wire

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Headers of a message in a service's retry queue.
const (
	// RetryOf holds "{sequence} {Unix nanoseconds} {subject}" of the message that failed.
	RetryOf = "x-retry-of"
	// RetrySpent holds the attempts that the retry had used when it was put back in the queue.
	RetrySpent = "x-retry-spent"
)

// RetryToken follows a service's [Identity] in the subjects of its retry queue.
const RetryToken = "retry"

// RetryConsumer names the consumer of a service's retry queue.
func RetryConsumer(service string) string { return Identity(service) + "_" + RetryToken + "-consumer" }

// RetrySubject is where a service takes the retries for one of its consumers.
func RetrySubject(service, stream, consumer string) string {
	return Identity(service) + "." + RetryToken + "." + stream + "." + consumer
}

// ParseRetrySubject undoes [RetrySubject], and reports false for any other subject.
func ParseRetrySubject(subject string) (stream, consumer string, ok bool) {
	tokens := strings.Split(subject, ".")
	if len(tokens) != 4 || !strings.HasSuffix(tokens[0], Identity("")) || tokens[1] != RetryToken {
		return "", "", false
	}
	return tokens[2], tokens[3], true
}

// Original is the message that a retry stands for, as its own stream stored it.
type Original struct {
	Subject  string
	Sequence uint64
	StoredAt time.Time
}

// String gives the value of [RetryOf].
func (o Original) String() string {
	return fmt.Sprintf("%d %d %s", o.Sequence, o.StoredAt.UnixNano(), o.Subject)
}

// ParseOriginal reads what [Original.String] wrote.
func ParseOriginal(s string) (Original, bool) {
	fields := strings.SplitN(s, " ", 3)
	if len(fields) < 3 || fields[2] == "" {
		return Original{}, false
	}
	sequence, sequenceErr := strconv.ParseUint(fields[0], 10, 64)
	nanos, timeErr := strconv.ParseInt(fields[1], 10, 64)
	return Original{Subject: fields[2], Sequence: sequence, StoredAt: time.Unix(0, nanos)}, sequenceErr == nil && timeErr == nil
}

// Retry is a message of a retry queue, unpacked.
type Retry struct {
	Original
	// Stream and Consumer name the subscription that it is for.
	Stream, Consumer string
	// Header is what the handler gets.
	Header nats.Header
	// Spent is as in [RetrySpent].
	Spent int
}

// ParseRetry reports false for a message that no dead letter desk has put in the queue.
func ParseRetry(subject string, h nats.Header) (Retry, bool) {
	stream, consumer, isAddressed := ParseRetrySubject(subject)
	original, hasOriginal := ParseOriginal(h.Get(RetryOf))
	if !isAddressed || !hasOriginal {
		return Retry{}, false
	}
	spent, _ := strconv.ParseUint(h.Get(RetrySpent), 10, 30) // Without the header, none are spent.
	h = maps.Clone(h)
	h.Del(RetrySpent)
	return Retry{Original: original, Stream: stream, Consumer: consumer, Header: h, Spent: int(spent)}, true
}
