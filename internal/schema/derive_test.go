package schema_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type (
	Tree struct {
		Value    int     `json:"value"`
		Children []*Tree `json:"children,omitempty"`
		Forest   Forest  `json:"forest"`
	}
	Forest map[string]Forest

	Stamp struct {
		ID string `json:"id"`
		At time.Time
	}
	Left  struct{ Tie, Shadowed, Tagged int }
	Right struct {
		Tie   string
		Other bool `json:"Tagged"`
		Stamp
	}
	Note     struct{ Text string }
	Embedder struct {
		Left
		Right
		*Note
		Stamp    `json:"stamp"`
		Shadowed bool
		Skipped  int `json:"-"`
		Dash     int `json:"-,"` //nolint:staticcheck // This odd name is what is tested.
	}

	// Money has its own form, and says which.
	Money struct{ Cents int16 }
	// Level has a text form, but only where it has an address.
	Level       struct{ N int8 }
	Cents       int64
	Page[T any] struct{ Items []T }
)

func (m Money) MarshalJSON() ([]byte, error)  { return fmt.Appendf(nil, `[%d]`, m.Cents), nil }
func (Money) JSONSchema() string              { return `{"type": "array", "items": {"type": "integer"}}` }
func (l *Level) MarshalText() ([]byte, error) { return fmt.Append(nil, l.N), nil }

func derive(t *testing.T, of reflect.Type, side plan.Side) *plan.Schema {
	t.Helper()
	s, err := payload.Describe(jsoncodec.Codec{}, of, side)
	require.NoError(t, err, of)
	return s
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

var leaves = []any{
	false, 0, int8(0), uint16(0), uint64(0), float32(0), 0.0, "", Cents(0), []byte{}, [2]byte{}, time.Time{}, time.Second,
	json.Number(""), netip.Addr{}, big.Int{}, Tree{}, Embedder{}, Money{}, Level{}, Page[Stamp]{}, []any{},
}

func randomType(r *rand.Rand, depth int) reflect.Type {
	if depth == 0 {
		return reflect.TypeOf(leaves[r.IntN(len(leaves))])
	}
	switch inner := func() reflect.Type { return randomType(r, r.IntN(depth)) }; r.IntN(7) {
	case 0:
		return reflect.PointerTo(inner())
	case 1:
		return reflect.SliceOf(inner())
	case 2:
		return reflect.ArrayOf(r.IntN(3), inner())
	case 3:
		return reflect.MapOf(reflect.TypeOf([]any{"", 0, uint8(0), netip.Addr{}}[r.IntN(4)]), inner())
	default:
		names, options := []string{"", "", "a", "b", "A", "-", "c d", `\\`}, []string{"", "", ",omitempty", ",omitzero", ",string", ",string,omitempty"}
		var fields []reflect.StructField
		for i := range r.IntN(6) {
			tag := `json:"` + names[r.IntN(len(names))] + options[r.IntN(len(options))] + `"`
			fields = append(fields, reflect.StructField{Name: string(rune('A' + i)), Type: inner(), Tag: reflect.StructTag(tag)})
		}
		return reflect.StructOf(fields)
	}
}

// fill gives v a random value, and leaves about a quarter of its parts zero.
func fill(r *rand.Rand, v reflect.Value, depth int) {
	if r.IntN(4) == 0 || depth == 0 || !v.CanSet() {
		return
	}
	random := func(t reflect.Type) reflect.Value {
		part := reflect.New(t).Elem()
		fill(r, part, depth-1)
		return part
	}
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(r.Int64N(math.MaxInt32), 0)))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(r.Int64() - r.Int64())
	case v.CanUint():
		v.SetUint(r.Uint64())
	case v.CanFloat():
		v.SetFloat(r.NormFloat64())
	case kind == reflect.String:
		v.SetString(fmt.Sprint(r.IntN(100)))
	case kind == reflect.Interface:
		v.Set(random(reflect.TypeFor[Stamp]()))
	case kind == reflect.Pointer:
		v.Set(random(v.Type().Elem()).Addr())
	case kind == reflect.Slice:
		v.Set(reflect.Append(v, random(v.Type().Elem()), random(v.Type().Elem())))
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(random(v.Type().Key()), random(v.Type().Elem()))
	case kind == reflect.Array:
		for i := range v.Len() {
			fill(r, v.Index(i), depth-1)
		}
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			fill(r, field, depth-1)
		}
	}
}

// validatorOf gives a schema to an independent validator. Each struct in it is closed, so
// that a field which is written and not described fails too.
func validatorOf(t *testing.T, s *plan.Schema) *jsonschema.Resolved {
	t.Helper()
	for part := range schema.Parts(s) {
		if part.Type.Has(schema.Object) && part.AdditionalProperties == nil {
			part.PropertyNames = &plan.Schema{Enum: []any{nil}}
			for name := range part.Properties {
				part.PropertyNames.Enum = append(part.PropertyNames.Enum, name)
			}
		}
	}
	var parsed jsonschema.Schema
	require.NoError(t, json.Unmarshal([]byte(asJSON(t, s)), &parsed))
	resolved, err := parsed.Resolve(nil)
	require.NoError(t, err)
	return resolved
}

func TestWhatIsEncodedValidatesAgainstTheSchema(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		of := randomType(r, r.IntN(4))
		if of == reflect.TypeFor[[]byte]() {
			continue // It bypasses the codec.
		}
		validator := validatorOf(t, derive(t, of, plan.Written))
		for range 8 {
			value := reflect.New(of)
			fill(r, value.Elem(), 6)
			data, err := jsoncodec.Codec{}.Marshal(value.Interface())
			require.NoError(t, err)
			var body any
			require.NoError(t, json.Unmarshal(data, &body))
			require.NoError(t, validator.Validate(body), "%v\n%s", of, data)
		}
	}
}

func TestTheValidatorRefusesWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	validator := validatorOf(t, derive(t, reflect.TypeFor[Tree](), plan.Written))
	for text, isValid := range map[string]bool{
		`{"value": 1, "forest": {"a": {}}, "children": [null]}`: true,
		`{"value": 1}`: false,
		`{"value": 1, "forest": {"a": {"b": 1}}}`:        false,
		`{"value": 1, "forest": null, "more": 1}`:        false,
		`{"value": 1, "forest": null, "children": [{}]}`: false,
	} {
		var body any
		require.NoError(t, json.Unmarshal([]byte(text), &body))
		assert.Equal(t, isValid, validator.Validate(body) == nil, text)
	}
}

// The comparison may overlook nothing that the decoder would refuse.
func TestTypesThatCompareCleanDecode(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(3, 4))
	clean := 0
	for range 6000 {
		written, read := randomType(r, r.IntN(3)), randomType(r, r.IntN(3))
		writes, err := schema.Derive(schema.JSON, written, plan.Written)
		require.NoError(t, err)
		reads, err := schema.Derive(schema.JSON, read, plan.Read)
		require.NoError(t, err)
		if decidesForItself(reads) || len(schema.Compare(writes, reads, schema.Reading{AnyCase: true})) > 0 {
			continue
		}
		clean++
		value := reflect.New(written)
		fill(r, value.Elem(), 6)
		data, err := jsoncodec.Codec{}.Marshal(value.Interface())
		require.NoError(t, err)
		require.NoError(t, jsoncodec.Codec{}.Unmarshal(data, reflect.New(read).Interface()), "%v\n%v\n%s", written, read, data)
	}
	assert.Greater(t, clean, 150)
}

// decidesForItself reports whether a part has its own unmarshaler, which may refuse anything.
func decidesForItself(read *plan.Schema) bool {
	return slices.ContainsFunc(slices.Collect(schema.Parts(read)), func(part *plan.Schema) bool {
		return part.Format == "text" || part.GoType == "big.Int"
	})
}

func TestFieldsAreThoseOfEncodingJSON(t *testing.T) {
	t.Parallel()
	var encoded map[string]any
	require.NoError(t, json.Unmarshal([]byte(asJSON(t, Embedder{Note: &Note{}})), &encoded))
	s := derive(t, reflect.TypeFor[Embedder](), plan.Written)
	assert.Equal(t, slices.Sorted(maps.Keys(encoded)), slices.Sorted(maps.Keys(s.Properties)))
	assert.Equal(t, []string{"-", "At", "Shadowed", "Tagged", "id", "stamp"}, s.Required)
}

func TestASchemaSaysWhatIsAlwaysWrittenOrWhatIsNeeded(t *testing.T) {
	t.Parallel()
	type order struct {
		ID     Cents     `json:"id,string"`
		Coupon *string   `json:"coupon"`
		Note   string    `json:"note,omitempty"`
		At     time.Time `json:"at,omitempty"`
		Paid   time.Time `json:"paid,omitzero"`
		Next   *order    `json:"next,omitempty"`
		Label  []byte    `json:"label"`
		Total  big.Int   `json:"total"`
	}
	assert.JSONEq(t, `{"x-go-type": "schema_test.order", "type": "object", "required": ["at", "coupon", "id", "label", "total"], "properties": {
		"id": {"x-go-type": "schema_test.Cents", "type": "string", "format": "int64"},
		"coupon": {"type": ["string", "null"]},
		"note": {"type": "string"},
		"at": {"x-go-type": "time.Time", "type": "string", "format": "date-time"},
		"paid": {"x-go-type": "time.Time", "type": "string", "format": "date-time"},
		"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
		"label": {"type": ["string", "null"], "format": "byte"},
		"total": {"x-go-type": "big.Int"}
	}}`, asJSON(t, derive(t, reflect.TypeFor[order](), plan.Written)))
	assert.Equal(t, []string{"id", "label", "total"}, derive(t, reflect.TypeFor[order](), plan.Read).Required)
	assert.Equal(t, "schema_test.Page[schema_test.Stamp]", derive(t, reflect.TypeFor[Page[Stamp]](), plan.Read).GoType)
}

type (
	garbled   struct{ json.RawMessage }
	unheard   struct{ json.RawMessage }
	referring struct{ json.RawMessage }
	panicking struct{ json.RawMessage }
)

func (garbled) JSONSchema() string   { return `{"type": "text"}` }
func (unheard) JSONSchema() string   { return `{"allOf": []}` }
func (referring) JSONSchema() string { return `{"items": {"$ref": "#"}}` }
func (panicking) JSONSchema() string { panic("not today") }

func TestATypeWithoutASchemaSaysWhy(t *testing.T) {
	t.Parallel()
	for want, value := range map[string]any{
		"a chan int has no form":                   struct{ C chan int }{},
		"a float64 cannot be the key":              map[float64]int{},
		`garbled cannot be used: "text" is not`:    garbled{},
		`unknown field "allOf"`:                    []unheard{},
		"referring cannot be used: it has $ref or": referring{},
		"describing it panics: not today":          panicking{},
	} {
		_, err := payload.Describe(jsoncodec.Codec{}, reflect.TypeOf(value), plan.Written)
		assert.ErrorContains(t, err, want)
	}
}
