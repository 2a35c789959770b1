package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/jetbind/jetbind/internal/dispatch"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/wire"
)

// CommandError is an error that a command's handler means its caller to see, and
// what the caller gets for any error reply.
//
// One that a handler got from a call of its own is not passed on by returning
// it; to do that, copy its fields into a new one.
type CommandError struct {
	// Code is the handler's own, such as "NOT_FOUND". It may be empty.
	Code    string
	Message string
	// Details travel beside the two, so their keys "code" and "message" are lost.
	Details map[string]any

	received bool
}

// Error gives the code and the message.
func (e *CommandError) Error() string {
	return strings.Trim(e.Code+": "+e.Message, ": ")
}

// Is matches the failures that the transport itself answers: [ErrNoHandler],
// [ErrInvalidMessage] for an undecodable request, [ErrTooLarge] for the reply,
// [ErrNoResponder] for a service too busy to start the command, and
// [context.DeadlineExceeded] for a handler that ran out of time.
func (e *CommandError) Is(target error) bool {
	for start, sentinel := range map[string]error{
		rpc.NoHandler: ErrNoHandler, rpc.Undecodable: ErrInvalidMessage, rpc.TooLarge: ErrTooLarge,
		rpc.Overloaded: ErrNoResponder, rpc.TimedOut: context.DeadlineExceeded,
	} {
		if e.received && e.Code == "" && strings.HasPrefix(e.Message, start) {
			return errors.Is(sentinel, target)
		}
	}
	return false
}

// encodeCommandError writes the shapes that nestjs-jetstream does.
func encodeCommandError(codec Codec, failure error) (body []byte, intended bool) {
	object, intended := describeFailure(failure)
	err := func() (err error) {
		defer dispatch.Recover(&err)
		body, err = codec.Marshal(object)
		return err
	}()
	if err != nil { // the codec cannot write a map, or the details
		body, _ = jsonCodec{}.Marshal(map[string]any{"code": object["code"], "message": object["message"]})
	}
	return body, intended
}

func describeFailure(err error) (object map[string]any, intended bool) {
	object = map[string]any{"status": "error", "message": rpc.Internal}
	var brokenUnwrap error
	defer dispatch.Recover(&brokenUnwrap)
	if fault, ok := errors.AsType[*rpc.Fault](err); ok {
		return map[string]any{"message": fault.Message}, false
	}
	switch chosen, ok := errors.AsType[*CommandError](err); {
	case !ok || chosen.received:
		if errors.Is(err, context.DeadlineExceeded) {
			object["message"] = rpc.TimedOut
		}
		return object, false
	case chosen.Code != "" || len(chosen.Details) > 0:
		object = maps.Collect(maps.All(chosen.Details))
		if delete(object, "code"); chosen.Code != "" {
			object["code"] = chosen.Code
		}
		fallthrough
	default:
		object["message"] = chosen.Message
		return object, true
	}
}

func decodeCommandError(codec Codec, body []byte) *CommandError {
	e := &CommandError{received: true}
	var value any
	if err := decode(codec, body, &value); err != nil && decode(jsonCodec{}, body, &value) != nil {
		text := wire.Line(string(body), 1024)
		if !utf8.Valid(body) { // it is not a peer's plain text, so the codecs differ
			text += " (" + err.Error() + ")"
		}
		value = text
	}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		e.Code, e.Message = take(value, "code"), take(value, "message")
		if status, _ := value["status"].(string); status == "error" {
			delete(value, "status")
		}
		if len(value) > 0 {
			e.Details = value
		}
	default:
		e.Message = fmt.Sprint(value)
	}
	if e.Code+e.Message == "" {
		e.Message = "the service answered with an error"
	}
	return e
}

// take removes a key and returns its value as text; other services send numbers too.
func take(object map[string]any, key string) string {
	value := object[key]
	if delete(object, key); value == nil {
		return ""
	}
	return fmt.Sprint(value)
}
