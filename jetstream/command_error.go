package jetstream

import (
	"context"
	"errors"
	"strings"

	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/rpc"
)

// CommandError is an error that a command's handler means its caller to see, and
// what the caller gets for any error reply. For an error that callers are to match,
// see [DeclaredError].
//
// One that a handler got from a call of its own is not passed on by returning
// it; to do that, copy its fields into a new one.
type CommandError struct {
	// Code is the handler's own, such as "NOT_FOUND". It may be empty. A number
	// from a NestJS service is given in its digits.
	Code string
	// Message is for people. If a NestJS service sends a list of messages, they are
	// joined by "; " here, and the list itself is Details["message"].
	Message string
	// Details travel beside the two, which replace their keys "code" and "message".
	// A number that is read from JSON is a float64, but an integer beyond 2^53 is
	// an int64, a uint64 or an [encoding/json.Number], whichever first holds it.
	Details map[string]any

	// received is the reply that it stands for. It is nil in one that a handler has made.
	received *rpc.Failure
}

// Error gives the code and the message.
func (e *CommandError) Error() string {
	if e.Message == e.Code {
		return e.Code
	}
	return strings.Trim(e.Code+": "+e.Message, ": ")
}

// Is matches a [DeclaredError] of the same code. It also matches the failures that
// the transport itself answers: [ErrNoHandler], [ErrInvalidMessage] for an
// undecodable request, [ErrTooLarge] for the reply, [ErrNoResponder] for a service
// too busy to start the command, and [context.DeadlineExceeded] for a handler that
// ran out of time.
func (e *CommandError) Is(target error) bool {
	if e.received == nil || e.Code != "" {
		return e.hasCodeOf(target)
	}
	switch {
	case strings.HasPrefix(e.Message, rpc.NoHandler):
		return errors.Is(ErrNoHandler, target)
	case strings.HasPrefix(e.Message, rpc.Undecodable):
		return errors.Is(ErrInvalidMessage, target)
	case strings.HasPrefix(e.Message, rpc.TooLarge):
		return errors.Is(ErrTooLarge, target)
	case strings.HasPrefix(e.Message, rpc.Overloaded):
		return errors.Is(ErrNoResponder, target)
	case strings.HasPrefix(e.Message, rpc.TimedOut):
		return target == context.DeadlineExceeded
	}
	return false
}

// receivedError is what a caller gets for an error reply.
func receivedError(f rpc.Failure) error {
	return &CommandError{Code: f.Code, Message: f.Message, Details: f.Details, received: &f}
}

func (e *CommandError) failure() *rpc.Failure {
	if e.received != nil {
		return e.received
	}
	return &rpc.Failure{Code: e.Code, Message: e.Message, Details: e.Details}
}

// encodeCommandError returns the reply to a command that failed with err, and whether
// the handler meant its caller to see that error.
func encodeCommandError(codec payload.Codec, err error) (body []byte, intended bool) {
	return rpc.EncodeFailure(codec, err, func(err error) *rpc.Failure {
		declared, found := errors.AsType[DeclaredError](err)
		if found {
			return declaredFailure(declared)
		}
		e, found := errors.AsType[*CommandError](err)
		if !found || e.received != nil {
			return nil
		}
		return e.failure()
	})
}
