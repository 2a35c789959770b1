package nack

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/wire"
)

// mistake is something in a manifest that Kubernetes or NACK would refuse.
type mistake struct {
	line int
	text string
}

func (m *mistake) Error() string { return m.text }

func mistakeAt(n *yaml.Node, format string, args ...any) error {
	return &mistake{n.Line, fmt.Sprintf(format, args...)}
}

// checkShape holds a value to the CRD's schema, which is stricter than the YAML decoder:
// that would pass over an unknown key, and take a number for text. The schema is the Go
// type that the value is decoded into. No error quotes a value, which may be a credential.
func checkShape(n *yaml.Node, t reflect.Type, path string) error {
	n = cmp.Or(n.Alias, n)
	if n.ShortTag() == "!!null" {
		return nil
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	isText := t.Kind() == reflect.String || t == reflect.TypeFor[time.Duration]() ||
		reflect.PointerTo(t).Implements(reflect.TypeFor[yaml.Unmarshaler]())
	kind := t.Kind()
	switch {
	case isText:
		return demand(isString(n), n, path, "text; put it in quotes")
	case kind == reflect.Bool:
		return demand(isBool(n), n, path, "true or false")
	case kind == reflect.Slice:
		return checkItems(n, t.Elem(), path)
	case kind == reflect.Map || kind == reflect.Struct:
		return checkMembers(n, t, path)
	}
	return demand(isInteger(n), n, path, "a whole number")
}

func demand(holds bool, n *yaml.Node, path, what string) error {
	if holds {
		return nil
	}
	return mistakeAt(n, "Kubernetes refuses %s: it must be %s", path, what)
}

// isBool follows YAML 1.1, as Kubernetes does, in which yes, no, on and off are booleans too.
func isBool(n *yaml.Node) bool {
	var value bool
	err := n.Decode(&value)
	return err == nil && n.Kind == yaml.ScalarNode && (n.Style == 0 || n.ShortTag() == "!!bool")
}

func isString(n *yaml.Node) bool {
	return (n.ShortTag() == "!!str" || n.ShortTag() == "!!timestamp") && !isBool(n)
}

// isInteger takes 1e+09, which is how Helm renders a large number.
func isInteger(n *yaml.Node) bool {
	var value float64
	err := n.Decode(&value)
	return err == nil && value == math.Trunc(value)
}

func checkItems(n *yaml.Node, item reflect.Type, path string) error {
	err := demand(n.Kind == yaml.SequenceNode, n, path, "a list")
	for i := 0; err == nil && i < len(n.Content); i++ {
		err = checkShape(n.Content[i], item, fmt.Sprintf("%s[%d]", path, i))
	}
	return err
}

func checkMembers(n *yaml.Node, t reflect.Type, path string) error {
	members, err := membersOf(n, path)
	if err != nil {
		return err
	}
	types := map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		types = fieldTypes(t)
	} else {
		for key := range members {
			types[key] = t.Elem()
		}
	}
	return checkKeys(members, types, nil, path)
}

func membersOf(n *yaml.Node, path string) (map[string]yaml.Node, error) {
	var members map[string]yaml.Node
	if n.Kind != yaml.MappingNode && n.Kind != 0 && n.ShortTag() != "!!null" {
		return nil, demand(false, n, path, "a mapping")
	}
	err := n.Decode(&members)
	if err != nil {
		return nil, mistakeAt(n, "%s: %s", path, plain(err))
	}
	return members, nil
}

// fieldTypes returns the types of a struct's fields by their keys in YAML.
func fieldTypes(t reflect.Type) map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if key != "-" {
			types[cmp.Or(key, strings.ToLower(field.Name))] = field.Type
		}
	}
	return types
}

// checkKeys checks each member against its type. aliases has other names for the keys,
// which someone may have written by mistake.
func checkKeys(members map[string]yaml.Node, types map[string]reflect.Type, aliases map[string]string, path string) error {
	for _, key := range slices.Sorted(maps.Keys(members)) {
		n, where := members[key], path+"."+wire.Line(key, 64)
		if types[key] == nil {
			hint := "remove it"
			meant := cmp.Or(aliases[key], nearest(key, slices.Sorted(maps.Keys(types))))
			if meant != "" {
				hint = "write " + meant
			}
			return mistakeAt(&n, "Kubernetes refuses %s, which NACK's CRD does not have; %s", where, hint)
		}
		err := checkShape(&n, types[key], where)
		if err != nil {
			return err
		}
	}
	return nil
}

// nearest returns the known key that was likely meant, or "".
func nearest(key string, known []string) string {
	key = strings.ToLower(key[:min(len(key), 64)])
	for _, limit := range []int{0, 1} {
		for _, candidate := range known {
			if levenshtein.ComputeDistance(key, strings.ToLower(candidate)) <= limit {
				return candidate
			}
		}
	}
	for _, candidate := range known {
		stem := strings.ToLower(candidate)
		if len(key) > 3 && (strings.HasPrefix(stem, strings.TrimSuffix(key, "s")) || strings.HasPrefix(key, stem)) {
			return candidate
		}
	}
	return ""
}

// ranges has the numbers that the CRDs allow, and for history those that a bucket can have.
var ranges = map[string][2]float64{
	"Stream.replicas": {1, math.Inf(1)}, "Stream.maxConsumers": {-1, math.Inf(1)}, "Stream.maxMsgs": {-1, math.Inf(1)},
	"Stream.maxBytes": {-1, math.Inf(1)}, "Stream.maxMsgSize": {-1, math.Inf(1)},
	"KeyValue.replicas": {1, 5}, "KeyValue.history": {0, 64},
	"Consumer.maxDeliver": {-1, math.Inf(1)},
}

func checkRange(n *yaml.Node, kind, key string) error {
	limits, isLimited := ranges[kind+"."+key]
	var value float64
	_ = n.Decode(&value) // Only a number has limits, and its shape has been checked.
	switch {
	case isLimited && value < limits[0]:
		return demand(false, n, "spec."+key, fmt.Sprint("at least ", limits[0]))
	case isLimited && value > limits[1]:
		return mistakeAt(n, "spec.%s must be at most %v", key, limits[1])
	}
	return nil
}
