package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/rpc"
	"github.com/jetbind/jetbind/internal/wire"
)

// CommandError is an error that a command's handler means its caller to see, and
// what the caller gets for any error reply.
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
		defer graceful.Recover(&err)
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
	defer graceful.Recover(&brokenUnwrap)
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
		// A list of messages that was received is passed on as a list.
		if kept := object["message"]; !isStructured(kept) || textOf(kept) != chosen.Message {
			object["message"] = chosen.Message
		}
	default:
		object["message"] = chosen.Message
	}
	return object, true
}

func decodeCommandError(codec Codec, body []byte) *CommandError {
	value := decodeErrorBody(codec, body)
	object, isObject := value.(map[string]any)
	if !isObject {
		object = map[string]any{"message": value}
	}
	e := &CommandError{Code: take(object, "code"), Message: take(object, "message"), received: true}
	if status, _ := object["status"].(string); status == "error" {
		delete(object, "status")
	}
	if len(object) > 0 {
		e.Details = object
	}
	if e.Code+e.Message == "" {
		e.Message = "the service answered with an error"
	}
	return e
}

// decodeErrorBody reads the body with the codec, or else as JSON, or else as text.
func decodeErrorBody(codec Codec, body []byte) any {
	if len(body) == 0 {
		return nil
	}
	var codecErr error
	if _, isDefault := codec.(jsonCodec); !isDefault {
		var value any
		codecErr = decode(codec, body, &value)
		if codecErr == nil {
			return value
		}
	}
	value, err := jsoncodec.Exact(body)
	if err == nil {
		return value
	}
	text := wire.Line(string(body), 1024)
	if !utf8.Valid(body) { // it is not a peer's plain text, so the codecs differ
		text += " (" + cmp.Or(codecErr, err).Error() + ")"
	}
	return text
}

// take returns a key's value as text, and removes the key if the text says it all.
func take(object map[string]any, key string) string {
	value := object[key]
	if !isStructured(value) {
		delete(object, key)
	}
	return textOf(value)
}

func isStructured(value any) bool {
	switch value.(type) {
	case []any, map[string]any:
		return true
	}
	return false
}

// textOf spells a decoded value, since other services send more than strings.
func textOf(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		texts := make([]string, len(value))
		for i, item := range value {
			texts[i] = textOf(item)
		}
		return strings.Join(texts, "; ")
	case float64, map[string]any:
		if text, err := (jsonCodec{}).Marshal(value); err == nil {
			return string(text)
		}
	}
	return fmt.Sprint(value)
}
