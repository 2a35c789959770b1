package rpc

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/payload"
)

// encodeStruct returns the reply for a failure whose details are the fields of a struct.
// A codec that has no objects with keys, such as Protocol Buffers, gives way to JSON,
// which every caller reads.
func (f *Failure) encodeStruct(codec payload.Codec) ([]byte, error) {
	body, err := f.encodeStructWith(codec)
	if err != nil {
		return f.encodeStructWith(jsoncodec.Codec{})
	}
	return body, nil
}

func (f *Failure) encodeStructWith(codec payload.Codec) (body []byte, err error) {
	defer graceful.Recover(&err)
	fields, err := codec.Marshal(f.Struct)
	if err != nil {
		return nil, err
	}
	object, err := objectIn(codec, fields)
	if err != nil {
		return nil, err
	}
	object["code"] = f.Code
	// A struct that has its own message gets that back, and not the text made from it.
	_, hasMessage := object["message"]
	if !hasMessage {
		object["message"] = f.Message
	}
	body, err = marshal(codec, object)
	if err != nil {
		return nil, err
	}
	// On its way through a map, a value can take a form that the struct does not accept.
	return body, DecodeFailure(codec, body).Fill(reflect.New(reflect.TypeOf(f.Struct)).Interface())
}

// objectIn returns the keys and values of a body, in a form that the codec can write again.
func objectIn(codec payload.Codec, body []byte) (map[string]any, error) {
	object := map[string]any{}
	if json.Valid(body) {
		// JSON is kept as it was written, since a number that is read into an any loses digits.
		var written map[string]json.RawMessage
		err := codec.Unmarshal(body, &written)
		if err == nil {
			for name, text := range written {
				object[name] = text
			}
			return object, nil
		}
	}
	err := codec.Unmarshal(body, &object)
	return object, err
}

// Fill decodes the failure's details into the struct that target points to.
func (f Failure) Fill(target any) (err error) {
	defer graceful.Recover(&err)
	if f.reply == nil {
		return fillFrom(jsoncodec.Codec{}, f.Details, target)
	}
	object, err := objectIn(f.reply.codec, f.reply.body)
	if err != nil {
		return err
	}
	sent := len(object)
	// JSON ignores letter case, so "code" would also land in a detail named "Code".
	for name := range maps.Clone(object) {
		lower := strings.ToLower(name)
		if lower != name && (lower == "code" || lower == "message") {
			delete(object, lower)
		}
	}
	if len(object) == sent {
		err = f.reply.codec.Unmarshal(f.reply.body, target)
	} else {
		err = fillFrom(f.reply.codec, object, target)
	}
	if err == nil {
		return nil
	}
	// A codec may refuse the keys that the struct lacks.
	delete(object, "code")
	withMessageErr := fillFrom(f.reply.codec, object, target)
	if withMessageErr == nil {
		return nil
	}
	delete(object, "message")
	return fillFrom(f.reply.codec, object, target)
}

func fillFrom(codec payload.Codec, object map[string]any, target any) error {
	encoded, err := codec.Marshal(object)
	if err != nil {
		return err
	}
	reflect.ValueOf(target).Elem().SetZero() // An earlier try may have filled a part.
	return codec.Unmarshal(encoded, target)
}
