package protobuf

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

var _ payload.DescribingCodec = Codec{}

func TestAMessageComesBackAsItWasSent(t *testing.T) {
	t.Parallel()
	reader := payload.NewReader(Codec{}, reflect.TypeFor[*durationpb.Duration](), &payload.Validation{})
	for want, sent := range map[string]*durationpb.Duration{"\x08\x07": {Seconds: 7}, "": {}} {
		data, err := payload.Encode(Codec{}, sent)
		require.NoError(t, err)
		assert.Equal(t, want, string(data))
		var got *durationpb.Duration
		require.NoError(t, payload.Read(reader, data, false, &got))
		assert.True(t, got != nil && proto.Equal(sent, got), got)
	}
}

func TestWhatIsNoMessageIsRefused(t *testing.T) {
	t.Parallel()
	_, err := payload.Encode(Codec{}, struct{ ID int }{})
	assert.ErrorContains(t, err, "struct { ID int } is not a pointer to a generated message")
	assert.ErrorContains(t, payload.Decode(Codec{}, []byte("\x08\x07"), new(int)), "int is not a pointer to a generated message")
	assert.Error(t, payload.Decode(Codec{}, []byte(`{"seconds": 7}`), new(*durationpb.Duration)))
	_, err = Codec{}.Marshal(nil)
	assert.ErrorContains(t, err, "is no message")
	_, err = Codec{}.Schema(reflect.TypeFor[int](), plan.Read)
	assert.ErrorContains(t, err, "int is not a pointer to a generated message")

	data, err := payload.Encode(Codec{}, struct{}{})
	require.NoError(t, err)
	assert.Empty(t, data)
	assert.NoError(t, payload.Decode(Codec{}, data, &struct{}{}))
}

// messageWith returns a message of proto3 whose fields are written as "name number type [label]".
func messageWith(t *testing.T, fields ...string) protoreflect.MessageDescriptor {
	t.Helper()
	text := `name: "order.proto" syntax: "proto3" message_type { name: "Order"`
	for _, field := range fields {
		words := append(strings.Fields(field), "optional")
		text += ` field { name: "` + words[0] + `" number: ` + words[1] +
			" type: TYPE_" + strings.ToUpper(words[2]) + " label: LABEL_" + strings.ToUpper(words[3])
		if words[2] == "message" {
			text += ` type_name: ".Order"`
		}
		text += " }"
	}
	var source descriptorpb.FileDescriptorProto
	require.NoError(t, prototext.Unmarshal([]byte(text+" }"), &source))
	file, err := protodesc.NewFile(&source, nil)
	require.NoError(t, err)
	return file.Messages().Get(0)
}

func TestSchemasAreComparedByFieldNumber(t *testing.T) {
	t.Parallel()
	const none schema.Fault = 0
	for _, c := range []struct {
		written, read string
		want          schema.Fault
	}{
		{"cents 1 int64", "total 1 int64", none},
		{"cents 1 int64", "cents 2 int64", schema.Missing},
		{"cents 1 int64", "next 2 message", none},
		{"next 1 message", "next 1 message", none},
		{"cents 1 int32", "cents 1 int64", none},
		{"cents 1 int64", "cents 1 int32", schema.Narrower},
		{"cents 1 int64", "cents 1 sint64", schema.Undecodable},
		{"cents 1 sfixed32", "cents 1 sfixed64", schema.Undecodable},
		{"cents 1 float", "cents 1 double", schema.Undecodable},
		{"cents 1 int32", "cents 1 double", schema.Undecodable},
		{"id 1 bytes", "id 1 string", schema.Undecodable},
		{"id 1 string repeated", "id 1 string", schema.Undecodable},
	} {
		written, read := describe(messageWith(t, c.written), plan.Written), describe(messageWith(t, c.read), plan.Read)
		got := none
		for _, mismatch := range schema.Compare(written, read, schema.Reading{Validates: true}) {
			got = mismatch.Fault
		}
		assert.Equal(t, c.want, got, "%s to %s", c.written, c.read)
	}
}

func TestARecursiveMessageWithMapsAndAOneofFitsItself(t *testing.T) {
	t.Parallel()
	written, err := payload.Describe(Codec{}, reflect.TypeFor[*structpb.Struct](), plan.Written)
	require.NoError(t, err)
	read, err := payload.Describe(Codec{}, reflect.TypeFor[*structpb.Struct](), plan.Read)
	require.NoError(t, err)
	assert.Equal(t, []string{"fields"}, read.Required)
	assert.Empty(t, read.Defs["google.protobuf.Value"].Required)
	assert.Empty(t, schema.Compare(written, read, schema.Reading{}))
}
