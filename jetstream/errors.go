package jetstream

import (
	"errors"
	"time"

	"github.com/jetbind/jetbind/internal/engine"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/internal/send/bulk"
)

// Targets of [errors.Is]. A boot that the binder refuses returns a
// [github.com/jetbind/jetbind/binder.Error].
var (
	// ErrInvalidConfig means a mistake in the config or in registration.
	ErrInvalidConfig = planner.ErrInvalidConfig
	// ErrNotRunning means that the Module has not been started, or has stopped.
	ErrNotRunning = send.ErrNotRunning
	// ErrInvalidSubject means a subject that cannot be sent to, as one with wildcards.
	ErrInvalidSubject = planner.ErrInvalidSubject
	// ErrInvalidMessage means a payload, header or option that cannot be sent.
	ErrInvalidMessage = link.ErrInvalid
	// ErrCodec means that a message or a command's result could not be encoded or
	// decoded, or that a handler's validation refused the decoded payload.
	ErrCodec = engine.ErrCodec
	// ErrNoStream means that no stream takes the subject.
	ErrNoStream = link.ErrNoStream
	// ErrStreamFull means that the stream, or its account, is at a limit.
	ErrStreamFull = link.ErrFull
	// ErrTooLarge means that a message is above the server's or the stream's limit.
	ErrTooLarge = link.ErrTooLarge
	// ErrPermissionDenied means that the NATS user may not use a subject.
	ErrPermissionDenied = link.ErrDenied
	// ErrDisconnected means that the connection was down for as long as the caller waited.
	ErrDisconnected = link.ErrDisconnected
	// ErrNoHandler is the failure of a message or a command that no pattern matches.
	ErrNoHandler = dispatch.ErrNoHandler
	// ErrNoResponder means that no service takes a command, or none in the caller's mode.
	ErrNoResponder = rpc.ErrNoResponder
	// ErrDuplicateID means that a command or an atomic batch has an ID that was
	// stored already. Other sends tell of that in [Receipt.Duplicate].
	ErrDuplicateID = link.ErrDuplicateID
	// ErrNotAtomic means that a stream cannot store several messages as one.
	ErrNotAtomic = bulk.ErrNotAtomic
	// ErrRejected means that [Module.Forward] met a message that would fail again, as one
	// that is too large for its stream, while the messages behind it might not.
	ErrRejected = send.ErrRejected
	// ErrLameDuck tells [Hooks.OnError] that the connected server is about to shut down.
	ErrLameDuck = engine.ErrLameDuck
	// ErrCannotSchedule means that a stream would refuse a schedule, or lose it.
	ErrCannotSchedule = scheduling.ErrRefused
)

// Outage marks a handler's error as the failure of something that the handler depends
// on, and not of the message. The message is then held, and uses up no attempt, until
// the handler works again or outage_limit has passed. Without the mark, that takes five
// messages that fail in a row. Outage returns nil if err is nil.
func Outage(err error) error {
	if err == nil {
		return nil
	}
	return &dispatch.Outage{Cause: err}
}

// RetryAfter is a verdict for a handler to return: try again after d, in place of
// the retry curve's delay. It costs an attempt, so on the last one the message
// is dead-lettered. Like every verdict it may be wrapped, and err may be nil.
func RetryAfter(d time.Duration, err error) error {
	return &dispatch.Verdict{Outcome: dispatch.Retried, Delay: d, Cause: err}
}

// DeadLetter is a verdict for a handler to return: another attempt would not
// help, so dead-letter the message now.
func DeadLetter(err error) error {
	return &dispatch.Verdict{Outcome: dispatch.DeadLettered, Cause: err}
}

// Drop is a verdict for a handler to return: discard the message on purpose.
// The reason is logged, and no dead letter is stored.
func Drop(reason string) error {
	return &dispatch.Verdict{Outcome: dispatch.Dropped, Cause: errors.New(reason)}
}
