package wire

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"
)

// RetryIDPrefix starts the [MsgID] of a retry from the DLQ.
const RetryIDPrefix = "retry:"

const (
	// displacedID stands in for [OriginalID] on a message whose publisher has put
	// something of its own there. It is empty if the message had no ID.
	displacedID = "x-first-id"

	// nestRedrivePrefix starts the [MsgID] of a redrive by nestjs-jetstream.
	nestRedrivePrefix = "dlq:"

	// The server names the holder on a message that a schedule delivers. A
	// migration or a dead letter renames that header.
	scheduler        = "Nats-Scheduler"
	renamedScheduler = "x-original-nats-Scheduler"
)

var (
	// reissueMarks matches what [Reissue] appends to an ID, once or several times.
	reissueMarks = regexp.MustCompile(`^(~(copy\d+)?)+$`)
	// randomHolder matches the subject of a delayed message's holder if it ends in a
	// random NUID. Any other subject may be used again for a different message.
	randomHolder = regexp.MustCompile(`\._sch\..+\.([0-9A-Za-z]{22})$`)
)

// FirstID returns the ID that a message was first published with, or "".
//
// That is its [MsgID], unless a retry from the DLQ, [Reissue] or a schedule has
// replaced it. Only then is [OriginalID] believed. On any other message it is the
// publisher's own header, and need not be unique.
func FirstID(h nats.Header) string {
	current, kept := h.Get(MsgID), keptID(h)
	redriven := h.Get(RedriveCount) != ""
	switch {
	case redriven && strings.HasPrefix(current, RetryIDPrefix):
		return kept
	case current == "", redriven && strings.HasPrefix(current, nestRedrivePrefix):
		return scheduledID(h)
	case isReissue(current, kept):
		return kept
	}
	return current
}

// KeepID notes id, which may be "", as the [FirstID] of a message that is about to
// lose its [MsgID]. It leaves a publisher's own [OriginalID] as it is.
func KeepID(h nats.Header, id string) {
	h.Del(displacedID)
	switch h.Get(OriginalID) {
	case id:
	case "":
		h.Set(OriginalID, id)
	default:
		h.Set(displacedID, id)
	}
}

// Reissue gives a message a new [MsgID], so that the server does not take it for a
// duplicate, and keeps its [FirstID]. The label is "", or "copy" and a number
// where several messages with one ID must differ from each other too.
func Reissue(h nats.Header, label string) {
	KeepID(h, FirstID(h))
	h.Set(MsgID, h.Get(MsgID)+"~"+label)
}

// keptID returns what [KeepID] noted.
func keptID(h nats.Header) string {
	_, displaced := h[displacedID]
	if displaced {
		return h.Get(displacedID)
	}
	return h.Get(OriginalID)
}

func isReissue(current, kept string) bool {
	marks, found := strings.CutPrefix(current, kept)
	return found && kept != "" && reissueMarks.MatchString(marks)
}

// scheduledID returns the ID of a message that a schedule delivered, or "".
// nestjs-jetstream keeps no ID for one, but gives each a holder of its own.
func scheduledID(h nats.Header) string {
	holder := cmp.Or(h.Get(scheduler), h.Get(renamedScheduler))
	if holder == "" {
		return ""
	}
	kept := keptID(h)
	if kept != "" {
		return kept
	}
	match := randomHolder.FindStringSubmatch(holder)
	if match != nil {
		return match[1]
	}
	return ""
}
