package schema

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Candidate is a field that a codec uses, unless another of its name wins over it.
type Candidate struct {
	Field
	// Depth is how many embedded structs it lies in. Tagged says that its tag names it.
	Depth  int
	Tagged bool
	// Unreachable says that it lies behind an unexported embedded pointer, which no
	// decoder can set.
	Unreachable bool
	// Options are those of its tag.
	Options []string
}

// Candidates lists the exported fields of a struct and of those embedded in it, the
// least deeply embedded first. isName says whether a tag's name is one that the codec takes.
func Candidates(t reflect.Type, isName func(string) bool) []Candidate {
	type embedding struct {
		reflect.Type
		depth                 int
		indirect, unreachable bool
	}
	var found []Candidate
	depthOf, visits := map[reflect.Type]int{}, map[reflect.Type]int{}
	for queue := []embedding{{Type: t}}; len(queue) > 0; queue = queue[1:] {
		outer := queue[0]
		// A struct that is embedded twice at one depth gives each field twice, so that they tie.
		if visits[outer.Type] > 1 || visits[outer.Type] == 1 && depthOf[outer.Type] < outer.depth {
			continue
		}
		visits[outer.Type]++
		depthOf[outer.Type] = outer.depth
		for field := range outer.Fields() {
			tag := field.Tag.Get("json")
			name, options, _ := strings.Cut(tag, ",")
			if !isName(name) {
				name = ""
			}
			inner := pointee(field.Type)
			embedsStruct := field.Anonymous && inner.Kind() == reflect.Struct
			isPointer := inner != field.Type
			isUnreachable := outer.unreachable || isPointer && !field.IsExported()
			switch {
			case tag == "-", !field.IsExported() && !embedsStruct:
			case !embedsStruct || name != "":
				c := Candidate{Depth: outer.depth, Tagged: name != "", Unreachable: isUnreachable, Options: strings.Split(options, ",")}
				c.Field = Field{Name: cmp.Or(name, field.Name), Type: field.Type, Indirect: outer.indirect}
				c.Optional = slices.Contains(c.Options, "omitempty") || slices.Contains(c.Options, "omitzero")
				found = append(found, c)
			case visits[outer.Type] == 1:
				queue = append(queue, embedding{inner, outer.depth + 1, outer.indirect || isPointer, isUnreachable})
			}
		}
	}
	return found
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer && t.Name() == "" {
		return t.Elem()
	}
	return t
}
