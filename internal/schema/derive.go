package schema

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Dialect is what differs between the codecs that name a struct's fields by their json tags.
type Dialect struct {
	// Special returns the schema of a type that the codec does not take apart, or nil.
	Special func(Use) (*plan.Schema, error)
	// Key returns the schema of a map's keys, or nil if they are plain strings.
	Key func(Use) (*plan.Schema, error)
	// Fields lists the fields of a struct that the codec writes and reads.
	Fields func(reflect.Type) []Field
}

// Use is a type at some place in a payload.
type Use struct {
	Type reflect.Type
	Side plan.Side
	// InMap says that the value is held by a map and is being written. It then has no
	// address, so a method with a pointer receiver cannot be called on it.
	InMap bool
}

// Field is a field of a struct, or of a struct that is embedded in it.
type Field struct {
	Name string
	Type reflect.Type
	// Optional says that its tag has omitempty or omitzero, and Omitted that the codec
	// therefore leaves out some of its values.
	Optional, Omitted bool
	// Indirect says that it is in a struct that is embedded as a pointer, which may be nil.
	Indirect bool
	// Quoted says that its value is written inside a string.
	Quoted bool
}

// isNeeded reports whether a reader cannot do without the field.
func (f Field) isNeeded() bool {
	return !f.Optional && !f.Indirect && f.Type.Kind() != reflect.Pointer
}

// Derive returns the schema of what a codec writes for a type, or reads into it. It
// fails if the codec could not do that.
func Derive(dialect Dialect, t reflect.Type, side plan.Side) (*plan.Schema, error) {
	d := deriver{dialect: dialect}
	root := d.schema(Use{Type: t, Side: side})
	if d.err != nil {
		return nil, d.err
	}
	return d.defs.Whole(root), nil
}

type deriver struct {
	dialect Dialect
	defs    Definitions[Use]
	// err is the first failure. What is derived after it is thrown away.
	err error
}

func (d *deriver) schema(u Use) *plan.Schema {
	special, err := d.dialect.Special(u)
	d.err = cmp.Or(d.err, err)
	if special != nil {
		return named(special, u.Type)
	}
	scalar := Scalar(u.Type)
	switch {
	case scalar != nil:
		return named(scalar, u.Type)
	case u.Type.Kind() == reflect.Interface:
		return &plan.Schema{}
	case u.Type.Name() == "":
		return d.composite(u)
	}
	// Only a named type can contain itself.
	return d.defs.Ref(u, TypeName(u.Type), func() *plan.Schema { return named(d.composite(u), u.Type) })
}

func (d *deriver) composite(u Use) *plan.Schema {
	t := u.Type
	switch t.Kind() {
	case reflect.Pointer:
		return OrNull(d.schema(Use{Type: t.Elem(), Side: u.Side}))
	case reflect.Slice:
		return &plan.Schema{Type: plan.Types{Array, Null}, Items: d.schema(Use{Type: t.Elem(), Side: u.Side})}
	case reflect.Array:
		return &plan.Schema{Type: plan.Types{Array}, Items: d.schema(Use{t.Elem(), u.Side, u.InMap}), MaxItems: new(t.Len())}
	case reflect.Map:
		isWritten := u.Side == plan.Written
		keys, err := d.dialect.Key(Use{t.Key(), u.Side, isWritten})
		d.err = cmp.Or(d.err, err)
		return &plan.Schema{Type: plan.Types{Object, Null}, PropertyNames: keys, AdditionalProperties: d.schema(Use{t.Elem(), u.Side, isWritten})}
	case reflect.Struct:
		return d.object(u)
	}
	d.err = cmp.Or(d.err, fmt.Errorf("a %v has no form in a message", t))
	return &plan.Schema{}
}

func (d *deriver) object(u Use) *plan.Schema {
	s := Of(Object, "")
	for _, field := range d.dialect.Fields(u.Type) {
		if s.Properties == nil {
			s.Properties = map[string]*plan.Schema{}
		}
		s.Properties[field.Name] = d.field(field, u)
		isWritten := !field.Omitted && !field.Indirect
		if u.Side == plan.Written && isWritten || u.Side == plan.Read && field.isNeeded() {
			s.Required = append(s.Required, field.Name)
		}
	}
	// Moving a field in the source should not change the plan file.
	slices.Sort(s.Required)
	return s
}

func (d *deriver) field(field Field, parent Use) *plan.Schema {
	s := d.schema(Use{field.Type, parent.Side, parent.InMap && !field.Indirect})
	if field.Quoted {
		s = quoted(s, field.Type)
	}
	// As with a pointer field, the writer may have no value at all, which is not a zero.
	if field.Indirect {
		s = OrNull(s)
	}
	return s
}

// Scalar returns the schema of a boolean, a number or a string, and nil for any other type.
func Scalar(t reflect.Type) *plan.Schema {
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return Of(Boolean, "")
	case kind == reflect.String:
		return Of(String, "")
	case kind == reflect.Float32:
		return Of(Number, "float")
	case kind == reflect.Float64:
		return Of(Number, "double")
	// A plan must be the same on every machine, whatever the size of its int.
	case kind == reflect.Int:
		return Of(Integer, "int64")
	case kind == reflect.Uint, kind == reflect.Uintptr:
		return Of(Integer, "uint64")
	case reflect.Int8 <= kind && kind <= reflect.Uint64:
		return Of(Integer, kind.String())
	}
	return nil
}

func named(s *plan.Schema, t reflect.Type) *plan.Schema {
	if t.PkgPath() != "" {
		s.GoType = TypeName(t)
	}
	return s
}

// importPath matches what reflect prints before the package's name in a type argument.
var importPath = regexp.MustCompile(`[\w.~-]+/`)

// TypeName is the type as it is written in Go source.
func TypeName(t reflect.Type) string {
	if t == reflect.TypeFor[[]byte]() {
		return "[]byte"
	}
	return importPath.ReplaceAllString(t.String(), "")
}
