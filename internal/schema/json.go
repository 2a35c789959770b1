package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// JSON is the dialect of encoding/json.
var JSON = Dialect{Special: specialInJSON, Key: keyInJSON, Fields: fieldsInJSON}

// stater is a type that has its own marshaler, and says what that writes.
type stater interface{ JSONSchema() string }

func specialInJSON(u Use) (*plan.Schema, error) {
	t := u.Type
	ownJSON, ownText := marshalers(u.Side)
	pointer := reflect.PointerTo(t)
	switch {
	case t == reflect.TypeFor[time.Time]():
		return Of(String, formatTime), nil
	case t == reflect.TypeFor[json.Number]():
		return Of(Number, ""), nil
	case t.Kind() == reflect.Slice && isByte(t.Elem(), u.Side) && !pointer.Implements(ownJSON) && !pointer.Implements(ownText):
		return OrNull(Of(String, formatBase64)), nil
	case !pointer.Implements(ownJSON) && !pointer.Implements(ownText):
		return nil, nil
	case u.InMap && !t.Implements(ownJSON) && (pointer.Implements(ownJSON) || !t.Implements(ownText)):
		return &plan.Schema{}, nil // The marshaler that it describes is not called here.
	case pointer.Implements(reflect.TypeFor[stater]()):
		return stated(t)
	case pointer.Implements(ownJSON):
		return &plan.Schema{}, nil
	}
	return Of(String, formatText), nil
}

// marshalers returns the interfaces by which a type takes over one side of the work.
func marshalers(side plan.Side) (ownJSON, ownText reflect.Type) {
	if side == plan.Read {
		return reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()
	}
	return reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()
}

func isByte(t reflect.Type, side plan.Side) bool {
	ownJSON, ownText := marshalers(side)
	return t.Kind() == reflect.Uint8 && !reflect.PointerTo(t).Implements(ownJSON) && !reflect.PointerTo(t).Implements(ownText)
}

// stated returns the schema that a type gives of itself. A keyword that the comparison
// would overlook is refused, since the type would then pass for checked.
func stated(t reflect.Type) (*plan.Schema, error) {
	decoder := json.NewDecoder(strings.NewReader(reflect.New(t).Interface().(stater).JSONSchema()))
	decoder.DisallowUnknownFields()
	s := &plan.Schema{}
	err := decoder.Decode(s)
	err = cmp.Or(err, Check(s))
	if err != nil {
		return nil, fmt.Errorf("the JSONSchema of %s cannot be used: %w", TypeName(t), err)
	}
	for part := range Parts(s) {
		if part.Ref != "" || part.Defs != nil {
			return nil, fmt.Errorf("the JSONSchema of %s cannot be used: it has $ref or $defs", TypeName(t))
		}
	}
	return s, nil
}

func keyInJSON(u Use) (*plan.Schema, error) {
	t := u.Type
	_, ownText := marshalers(u.Side)
	hasText := t.Implements(ownText) || u.Side == plan.Read && reflect.PointerTo(t).Implements(ownText)
	scalar := Scalar(t)
	switch {
	case t.Kind() == reflect.String:
		return nil, nil
	case hasText:
		return Of(String, formatText), nil
	case scalar != nil && scalar.Type.Has(Integer):
		return Of(String, scalar.Format), nil
	}
	return nil, fmt.Errorf("a %v cannot be the key of a map in JSON", t)
}

// quoted returns the schema of a field with the tag option "string", given the one that
// it would have without. The option does nothing to a type with its own marshaler.
func quoted(s *plan.Schema, t reflect.Type) *plan.Schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	isOwnForm := isAnything(s) || s.Format == formatText || reflect.PointerTo(t).Implements(reflect.TypeFor[stater]())
	if isOwnForm {
		return s
	}
	inString := *s
	inString.Type = append(plan.Types{String}, s.Type[1:]...)
	switch {
	case s.Type.Has(Boolean):
		inString.Format = Boolean
	case s.Type.Has(String):
		inString.Format = formatQuoted
	case s.Format == "": // A json.Number.
		inString.Format = "double"
	}
	return &inString
}

func fieldsInJSON(t reflect.Type) []Field {
	candidates := Candidates(t, isJSONName)
	var fields []Field
	for i, c := range candidates {
		if !winsInJSON(candidates, i) {
			continue
		}
		kind := c.Type.Kind()
		canBeEmpty := kind != reflect.Struct && (kind != reflect.Array || c.Type.Len() == 0)
		c.Omitted = slices.Contains(c.Options, "omitzero") || c.Optional && canBeEmpty
		c.Quoted = slices.Contains(c.Options, "string") && Scalar(pointee(c.Type)) != nil
		fields = append(fields, c.Field)
	}
	return fields
}

// winsInJSON reports whether a candidate beats all others of its name: by being less
// deeply embedded, or else by being the only one with a tag. In a tie none wins.
func winsInJSON(candidates []Candidate, index int) bool {
	c := candidates[index]
	for i, other := range candidates {
		isBeaten := other.Depth > c.Depth || other.Depth == c.Depth && c.Tagged && !other.Tagged
		if i != index && other.Name == c.Name && !isBeaten {
			return false
		}
	}
	return true
}

func isJSONName(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	})
}
