package msgpack_test

import (
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
	"github.com/jetbind/jetbind/provisioning/plan"
)

var _ jetstream.DescribingCodec = msgpack.Codec{}

func schemaOf(t *testing.T, value any, side plan.Side) *plan.Schema {
	t.Helper()
	s, err := msgpack.Codec{}.Schema(reflect.TypeOf(value), side)
	require.NoError(t, err)
	return s
}

func TestTheSchemaHasTheFieldsThatAreWritten(t *testing.T) {
	t.Parallel()
	type First struct{ Tie int }
	type Second struct{ Tie string }
	type hidden struct{ Lost int }
	type reading struct {
		First
		Second
		*hidden
		Count int `json:"count,string"`
		Zero  int `json:"zero,omitzero"`
		Empty int `json:"empty,omitempty"`
		Skip  int `json:"-"`
	}
	data, err := msgpack.Codec{}.Marshal(reading{hidden: &hidden{1}})
	require.NoError(t, err)
	var body map[string]any
	require.NoError(t, msgpack.Codec{}.Unmarshal(data, &body))

	s := schemaOf(t, reading{}, plan.Written)
	assert.Equal(t, slices.Sorted(maps.Keys(body)), s.Required)
	assert.Equal(t, []string{"Tie", "count", "empty", "zero"}, slices.Sorted(maps.Keys(s.Properties)))
	for _, name := range s.Required {
		assert.EqualValues(t, 0, body[name], name)
		assert.Equal(t, plan.Types{"integer"}, s.Properties[name].Type, name)
	}
	assert.Equal(t, []string{"Tie", "count"}, schemaOf(t, reading{}, plan.Read).Required)
	_, err = msgpack.Codec{}.Schema(reflect.TypeFor[big.Int](), plan.Written)
	assert.ErrorContains(t, err, "has only a JSON or text form")
}

func TestTheComparisonAgreesWithTheDecoder(t *testing.T) {
	t.Parallel()
	values := []any{
		true, -1, 1.5, "text", []byte("bytes"), time.Unix(1, 0), []string{"a"},
		map[string]bool{"a": true}, map[int]bool{1: true}, struct{ A bool }{true},
	}
	for _, written := range values {
		data, err := msgpack.Codec{}.Marshal(written)
		require.NoError(t, err)
		for _, read := range values {
			mismatches := schema.Compare(schemaOf(t, written, plan.Written), schemaOf(t, read, plan.Read), schema.Reading{})
			if len(mismatches) > 0 && mismatches[0].Fault == schema.Unknown {
				continue
			}
			err := msgpack.Codec{}.Unmarshal(data, reflect.New(reflect.TypeOf(read)).Interface())
			assert.Equal(t, err == nil, len(mismatches) == 0, "%T to %T: %v, %v", written, read, err, mismatches)
		}
	}
}

func TestValidationLooksIntoAMapWithNumbersForKeys(t *testing.T) {
	t.Parallel()
	type line struct{ Cents int }
	reader := payload.NewReader(msgpack.Codec{}, reflect.TypeFor[map[int]line](), &payload.Validation{})
	for want, lines := range map[string]any{"<nil>": map[int]line{7: {}}, "it lacks 7.Cents": map[int]map[string]int{7: {"cents": 1}}} {
		data, err := msgpack.Codec{}.Marshal(lines)
		require.NoError(t, err)
		assert.Contains(t, fmt.Sprint(payload.Read(reader, data, false, new(map[int]line))), want)
	}
}
