package schema_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

var faultNames = map[schema.Fault]string{
	schema.Undecodable: "undecodable", schema.Missing: "missing", schema.Absent: "absent", schema.Narrower: "narrower", schema.Unknown: "unknown",
}

type (
	of[T any]      struct{ V T }
	omitted[T any] struct {
		V T `json:",omitempty"`
	}
	inString[T any] struct {
		V T `json:",string"` //nolint:staticcheck // T is always a type that takes the option.
	}
	chain[T any] struct {
		V    T
		Next *chain[T]
	}
	twoColours   struct{ json.RawMessage }
	threeColours struct{ json.RawMessage }
	idOrName     struct{ json.RawMessage }
)

func (twoColours) JSONSchema() string { return `{"type": "string", "enum": ["red", "green"]}` }
func (threeColours) JSONSchema() string {
	return `{"type": "string", "enum": ["red", "green", "blue"]}`
}
func (idOrName) JSONSchema() string { return `{"anyOf": [{"type": "integer"}, {"type": "string"}]}` }

func compare(t *testing.T, written, read any, reading schema.Reading) string {
	t.Helper()
	var found []string
	for _, m := range schema.Compare(derive(t, reflect.TypeOf(written), plan.Written), derive(t, reflect.TypeOf(read), plan.Read), reading) {
		found = append(found, strings.TrimSpace(faultNames[m.Fault]+" "+m.Path))
	}
	return strings.Join(found, "; ")
}

func TestEachMismatchIsFoundAndItsNearMissIsNot(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		written, read any
		want          string
	}{
		{struct{ A, B int }{}, struct{ A int }{}, ""},
		{struct{ A int }{}, struct{ A, B int }{}, "missing B"},
		{struct{ Userid int }{}, struct{ UserID int }{}, ""},
		{struct{ Userid string }{}, struct{ UserID int }{}, "undecodable UserID"},
		{struct{ UserID int }{}, struct{ UserID, Userid int }{}, "missing Userid"},
		{struct{}{}, of[*int]{}, ""},
		{struct{}{}, omitted[int]{}, ""},
		{struct{}{}, struct{ *Note }{}, ""},
		{struct{}{}, struct{ Note }{}, "missing Text"},
		{struct{ *Note }{}, Note{}, "absent Text"},
		{omitted[int]{}, of[int]{}, ""},
		{of[*int]{}, of[int]{}, "absent V"},
		{of[*int]{}, omitted[int]{}, ""},
		{of[[]int]{}, of[[]int]{}, ""},
		{&of[int]{}, of[int]{}, ""},
		{of[string]{}, of[*int]{}, "undecodable V"},
		{of[[]map[string]Note]{}, of[[]map[string]*Stamp]{}, "missing V[].*.At; missing V[].*.id"},
		{chain[int]{}, chain[int]{}, ""},
		{chain[int]{}, chain[bool]{}, "undecodable V"},
		{Tree{}, Tree{}, ""},

		{int8(0), 0, ""}, {uint32(0), 0, ""}, {0, 0.0, ""}, {0.0, json.Number(""), ""},
		{0, int32(0), "narrower"}, {int8(0), uint(0), "narrower"}, {uint64(0), 0, "narrower"}, {0.0, float32(0), "narrower"},
		{0.0, 0, "undecodable"}, {0, "", "undecodable"}, {0, false, "undecodable"}, {[]int{}, Note{}, "undecodable"},
		{inString[int]{}, of[int]{}, "undecodable V"}, {of[int]{}, inString[int]{}, "undecodable V"},
		{inString[int8]{}, inString[int]{}, ""}, {inString[int]{}, of[string]{}, ""}, {of[string]{}, inString[int]{}, "undecodable V"},
		{inString[float64]{}, inString[int]{}, "undecodable V"}, {inString[string]{}, of[string]{}, "undecodable V"},
		{time.Time{}, "", ""}, {"", time.Time{}, "undecodable"}, {of[string]{}, of[[]byte]{}, "undecodable V"},
		{"", netip.Addr{}, ""}, {netip.Addr{}, "", ""}, {0, netip.Addr{}, "undecodable"}, {netip.Addr{}, time.Time{}, "unknown"},
		{[2]int{}, []int{}, ""}, {[]int{}, [2]int{}, "narrower"}, {[3]int{}, [2]int{}, "narrower"},
		{map[int]int{}, map[string]int{}, ""}, {map[string]int{}, map[int]int{}, "undecodable (key)"},
		{Note{}, map[string]string{}, ""}, {Note{}, map[string]int{}, "undecodable Text"}, {map[string]string{}, Note{}, "unknown"},

		{of[int]{}, of[any]{}, ""}, {of[any]{}, of[int]{}, "unknown V"}, {big.Int{}, big.Int{}, ""}, {big.Int{}, 0, "unknown"},
		{Money{}, []int{}, ""}, {Money{}, 0, "undecodable"}, {Money{}, Money{}, "undecodable"},
		{twoColours{}, threeColours{}, ""}, {threeColours{}, twoColours{}, "narrower"}, {"", twoColours{}, "narrower"},
		{0, idOrName{}, ""}, {false, idOrName{}, "undecodable"}, {idOrName{}, "", "undecodable"},
	} {
		assert.Equal(t, c.want, compare(t, c.written, c.read, schema.Reading{AnyCase: true}), "%T to %T", c.written, c.read)
	}
}

func TestTheReadingDecidesWhatIsNeeded(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "missing UserID", compare(t, struct{ Userid int }{}, struct{ UserID int }{}, schema.Reading{}))
	assert.Equal(t, "absent V", compare(t, omitted[int]{}, of[int]{}, schema.Reading{Validates: true}))
	assert.Equal(t, "absent V", compare(t, omitted[*int]{}, of[int]{}, schema.Reading{Validates: true}))
	assert.Empty(t, compare(t, omitted[int]{}, omitted[int]{}, schema.Reading{Validates: true}))
	assert.Equal(t, "missing V", compare(t, struct{}{}, of[*int]{}, schema.Reading{NeedsAll: true}))
}

func TestLackingFieldsAreNamedAtAnyDepth(t *testing.T) {
	t.Parallel()
	type order struct {
		ID    int
		Lines []Note
		Gift  *Note
		Notes map[string]Note `json:",omitempty"`
	}
	read := derive(t, reflect.TypeFor[order](), plan.Read)
	for text, want := range map[string]string{
		`{"id": 0, "LINES": null, "more": {}}`:    "[]",
		`{"ID": null, "Lines": [], "Gift": null}`: "[ID]",
		`null`: "[ID Lines]",
		`{"ID": 1, "Lines": [{"Text": ""}, {}, null]}`:           "[Lines[1].Text Lines[2].Text]",
		`{"ID": 1, "Lines": [], "Gift": {}, "Notes": {"a": {}}}`: "[Gift.Text Notes.a.Text]",
	} {
		var body any
		require.NoError(t, json.Unmarshal([]byte(text), &body))
		assert.Equal(t, want, fmt.Sprint(schema.Lacking(read, body, schema.Reading{AnyCase: true})), text)
	}
}

// Schemas come from plan files, which anyone may have edited.
func FuzzSchemasFromAFile(f *testing.F) {
	for _, seed := range []string{
		`{"$ref": "#"}`, `{"anyOf": [{"$ref": "#"}, {"type": "array", "items": {"$ref": "#"}}]}`, `{"properties": {"a": null}}`,
		`{"type": "object", "required": ["a"]}`, `{"type": "array"}`, `{"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}`,
	} {
		f.Add(seed, `{"type": ["object", "array"], "additionalProperties": {"$ref": "#"}}`)
	}
	f.Fuzz(func(_ *testing.T, first, second string) {
		var a, b plan.Schema
		if json.Unmarshal([]byte(first), &a) != nil || json.Unmarshal([]byte(second), &b) != nil || schema.Check(&a) != nil || schema.Check(&b) != nil {
			return
		}
		schema.Compare(&a, &b, schema.Reading{AnyCase: true, Validates: true})
		schema.Compare(&b, &a, schema.Reading{NeedsAll: true})
		schema.Lacking(&a, map[string]any{"a": []any{nil}}, schema.Reading{})
	})
}
