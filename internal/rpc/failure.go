package rpc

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
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/wire"
)

// Failure is what an error reply says. On the wire it is one object, in the shapes
// that nestjs-jetstream uses: the details, with "code" and "message" beside them.
type Failure struct {
	Code    string
	Message string
	Details map[string]any
	// Struct, unless it is nil, has the details as its fields. It is only for sending.
	Struct any

	// reply is nil unless the failure was read from a reply that is an object.
	reply *reply
}

// reply is the body of an error reply, with the codec that could read it.
type reply struct {
	body  []byte
	codec payload.Codec
}

// EncodeFailure returns the body of the reply to a command that failed with err.
//
// find returns the failure in err that the handler means its caller to see, or nil.
// intended reports whether there was one. The text of any other error is kept from
// the caller, unless it is a [Fault].
func EncodeFailure(codec payload.Codec, err error, find func(error) *Failure) (body []byte, intended bool) {
	object, failure := describe(err, find)
	intended = failure != nil
	if intended && failure.Struct != nil {
		body, err = failure.encodeStruct(codec)
		if err == nil {
			return body, true
		}
		// No codec can carry the fields, so the code and the message go alone.
	}
	body, err = marshal(codec, object)
	if err != nil {
		// The codec cannot carry a map, or one of the details. Every caller reads JSON.
		body, _ = jsoncodec.Codec{}.Marshal(map[string]any{"code": object["code"], "message": object["message"]})
	}
	return body, intended
}

// marshal fails, too, if the codec writes an object that it cannot read without being
// told its type, as encoding/gob does.
func marshal(codec payload.Codec, object map[string]any) (body []byte, err error) {
	defer graceful.Recover(&err)
	body, err = codec.Marshal(object)
	if err != nil {
		return nil, err
	}
	return body, codec.Unmarshal(body, new(any))
}

func describe(err error, find func(error) *Failure) (object map[string]any, intended *Failure) {
	object = map[string]any{"status": "error", "message": Internal}
	// The methods of a handler's error may panic. The reply is then the one above.
	var ignored error
	defer graceful.Recover(&ignored)

	fault, isFault := errors.AsType[*Fault](err)
	if isFault {
		return map[string]any{"message": fault.Message}, nil
	}
	failure := find(err)
	switch {
	case failure == nil && errors.Is(err, context.DeadlineExceeded):
		object["message"] = TimedOut
	case failure == nil:
	case failure.Code == "" && len(failure.Details) == 0:
		object["message"] = failure.Message
	default:
		object = failure.object()
	}
	return object, failure
}

func (f *Failure) object() map[string]any {
	object := maps.Collect(maps.All(f.Details))
	delete(object, "code")
	if f.Code != "" {
		object["code"] = f.Code
	}
	// A list of messages that came from another service is passed on as a list.
	received := object["message"]
	if !isStructured(received) || textOf(received) != f.Message {
		object["message"] = f.Message
	}
	return object
}

// DecodeFailure reads an error reply. It makes sense of any body, since other
// services send more shapes than [EncodeFailure] does.
func DecodeFailure(codec payload.Codec, body []byte) Failure {
	var f Failure
	value, reader := decodeAny(codec, body)
	object, isObject := value.(map[string]any)
	if isObject {
		f.reply = &reply{body: body, codec: reader}
	} else {
		object = map[string]any{"message": value}
	}
	f.Code = take(object, "code")
	f.Message = take(object, "message")
	if object["status"] == "error" {
		delete(object, "status")
	}
	if len(object) > 0 {
		f.Details = object
	}
	if f.Code == "" && f.Message == "" {
		f.Message = "the service answered with an error"
	}
	return f
}

// decodeAny reads the body with the codec, or else as JSON, or else as text. It
// also returns the codec that read it, if one did.
func decodeAny(codec payload.Codec, body []byte) (any, payload.Codec) {
	if len(body) == 0 {
		return nil, nil
	}
	var codecErr error
	// The default codec is passed over, as it would round large integers.
	_, isDefault := codec.(jsoncodec.Codec)
	if !isDefault {
		var value any
		codecErr = payload.Decode(codec, body, &value)
		if codecErr == nil {
			return value, codec
		}
	}
	value, err := jsoncodec.Exact(body)
	if err == nil {
		return value, jsoncodec.Codec{}
	}
	text := wire.Line(string(body), 1024)
	if !utf8.Valid(body) {
		// This is no plain text, so the two sides probably have different codecs.
		text += " (" + cmp.Or(codecErr, err).Error() + ")"
	}
	return text, nil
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

// textOf writes a decoded value of any type as text.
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
		text, err := jsoncodec.Codec{}.Marshal(value)
		if err == nil {
			return string(text)
		}
	}
	return fmt.Sprint(value)
}
