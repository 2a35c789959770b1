package configfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// maxValues bounds what aliases can multiply a small file into.
const maxValues = 1 << 20

// Shorthand rewrites a single value as the keys of a struct type that it stands
// for. It returns nil if the type has no short form, or the value is not one.
type Shorthand func(t reflect.Type, value string) map[string]string

type decoder struct {
	Problems
	shorthand Shorthand
	zeroed    Zeroed
	values    int
	levels    []level // from the outermost
}

// Decode fills *table from the source. It returns the keys that the source sets
// to a zero value, and every fault, each with its line.
func Decode(source Source, table any, shorthand Shorthand) (Zeroed, Problems) {
	d := decoder{shorthand: shorthand}
	documents := source(&d.Problems)
	if len(documents) == 0 {
		return nil, d.Problems
	}
	d.decode(documents[0], "", "", reflect.ValueOf(table).Elem())
	if len(documents) > 1 {
		d.fault(documents[1], "", "a second document starts here; a config is one")
	}
	return d.zeroed, d.Problems
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// AsYAML rewrites what JSON allows and the YAML parser does not: tabs outside the braces,
// and the escapes of a slash and of surrogate pairs. Line numbers stay the same, and text
// that is not JSON is returned as it is.
func AsYAML(data []byte) []byte {
	text := bytes.TrimPrefix(data, []byte("\ufeff"))
	if !json.Valid(text) || !utf8.Valid(text) {
		return data
	}
	return jsonString.ReplaceAllFunc(bytes.ReplaceAll(text, []byte("\t"), []byte(" ")), func(quoted []byte) []byte {
		var value string
		_ = json.Unmarshal(quoted, &value) // it is valid
		return strconv.AppendQuote(nil, value)
	})
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func (d *decoder) fault(n *yaml.Node, key, format string, args ...any) {
	d.Add(place(n, key), format, args...)
}

func place(n *yaml.Node, key string) string { return Place(n.Line, key) }

// Place says where a fault is. The line is 0 if it is not known, and the key is empty
// for the top level.
func Place(line int, key string) string {
	if line == 0 {
		return cmp.Or(key, "top level")
	}
	return strings.TrimSuffix(fmt.Sprintf("line %d: %s", line, key), ": ")
}

// visit counts a node and resolves it if it is an alias. It returns nil once the file
// has too many values.
func (d *decoder) visit(n *yaml.Node) *yaml.Node {
	d.values++
	if d.values > maxValues {
		d.Add("file", "its aliases expand to more than %d values", maxValues)
		return nil
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (d *decoder) decode(n *yaml.Node, key string, tag reflect.StructTag, v reflect.Value) {
	n = d.visit(n)
	if n == nil || isNull(n) {
		return
	}
	optional := v.Kind() == reflect.Pointer
	if optional {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case isTable(v.Type()):
		d.decodeStruct(n, key, v)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, e := range d.entries(n, key, false, 0) {
			item := reflect.New(v.Type().Elem()).Elem()
			d.decode(e.value, join(key, e.name), tag, item)
			v.SetMapIndex(reflect.ValueOf(e.name), item)
		}
	case v.Kind() == reflect.Slice:
		items := []*yaml.Node{n} // one value is a list of one
		if n.Kind == yaml.SequenceNode {
			items = n.Content
		}
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		for i := 0; i < len(items) && d.values <= maxValues; i++ {
			if isNull(items[i]) {
				d.fault(items[i], key, "the list has an empty item")
			}
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			d.decode(items[i], key, tag, v.Index(i))
		}
	case n.Kind != yaml.ScalarNode:
		d.fault(n, key, "wants a single value, not a list or a table")
	default:
		isValid := d.decodeScalar(n, key, tag, v)
		// A pointer tells zero from unset by itself.
		if isValid && v.IsZero() && !optional {
			d.noteZero(key, n.Line)
		}
	}
}

func (d *decoder) noteZero(key string, line int) {
	if d.zeroed == nil {
		d.zeroed = Zeroed{}
	}
	d.zeroed[key] = line
}

func (d *decoder) decodeStruct(n *yaml.Node, key string, v reflect.Value) {
	d.levels = append(d.levels, level{key, v.Type()})
	defer func() { d.levels = d.levels[:len(d.levels)-1] }()
	known := fieldsOf(v.Type())
	var entries []entry
	if n.Kind == yaml.ScalarNode && d.shorthand != nil {
		text, _ := d.expand(n, key)
		for name, value := range d.shorthand(v.Type(), text) {
			entries = append(entries, entry{name, n, &yaml.Node{Kind: yaml.ScalarNode, Value: value, Line: n.Line}})
		}
	}
	if entries == nil {
		entries = d.entries(n, key, true, 0)
	}
	for _, e := range entries {
		field, isKnown := known[e.name]
		if isKnown {
			d.decode(e.value, join(key, e.name), field.Tag, v.FieldByIndex(field.Index))
		} else if len(d.Problems) < maxProblems {
			d.fault(e.key, shown(key, e.key.Value), "unknown key; %s", suggest(e.name, d.levels))
		}
	}
}

var afterKey = regexp.MustCompile(`(?s)[:=@].*`)

// shown returns the path of a faulty key for an error. After a slip in punctuation, part
// of a credential is read as a key, so whatever could be one is left out.
func shown(parent, name string) string {
	if parent == "auth" || strings.HasSuffix(parent, ".auth") {
		return parent
	}
	return join(parent, afterKey.ReplaceAllString(name, "…"))
}

type entry struct {
	name       string
	key, value *yaml.Node
}

// entries lists a mapping's own entries, then those that "<<" merges in.
func (d *decoder) entries(n *yaml.Node, key string, foldCase bool, depth int) []entry {
	n = d.visit(n)
	if n == nil {
		return nil
	}
	if n.Kind != yaml.MappingNode || depth > 32 {
		d.fault(n, key, "wants a table of keys and values")
		return nil
	}
	var own, merged []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		e := entry{pair[0].Value, pair[0], pair[1]}
		if foldCase {
			e.name = strings.ToLower(e.name)
		}
		visited := d.visit(e.key)
		first, twice := seen[e.name]
		switch {
		case visited == nil:
			return nil
		case e.key.ShortTag() == "!!merge":
			sources := []*yaml.Node{e.value}
			if e.value.Kind == yaml.SequenceNode {
				sources = e.value.Content
			}
			for _, source := range sources {
				merged = append(merged, d.entries(source, key, foldCase, depth+1)...)
			}
		case twice && first == 0:
			d.fault(e.key, shown(key, e.name), "is set twice")
		case twice:
			d.fault(e.key, shown(key, e.name), "is already set on line %d", first)
		default:
			own = append(own, e)
			seen[e.name] = e.key.Line
		}
	}
	for _, e := range merged {
		_, overridden := seen[e.name]
		if !overridden {
			own = append(own, e)
			seen[e.name] = e.key.Line
		}
	}
	return own
}

func (d *decoder) decodeScalar(n *yaml.Node, key string, tag reflect.StructTag, v reflect.Value) bool {
	if !strings.HasPrefix(n.ShortTag(), "!!") {
		d.fault(n, key, "quote a value that starts with !")
		return false
	}
	if v.Kind() == reflect.String && n.Style&yaml.TaggedStyle != 0 && n.ShortTag() != "!!str" {
		d.fault(n, key, "wants a text; put the value in quotes")
		return false
	}
	text, ok := d.expand(n, key)
	if !ok {
		return false
	}
	err := parse(text, tag, v)
	if err != nil {
		// The error quotes the file and not the text, since a variable may hold a secret.
		d.fault(n, key, "%q %v", n.Value, err)
		return false
	}
	d.checkValue(place(n, key), tag, v)
	return true
}
