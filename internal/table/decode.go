package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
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
	zeroed    map[string]bool
	values    int
}

var anchorName = regexp.MustCompile(`anchor '.*'`)

// Decode fills *table from YAML or JSON. It returns the keys that the file sets
// to a zero value, and every fault with its line.
func Decode(data []byte, table any, shorthand Shorthand) (zeroed map[string]bool, problems Problems) {
	d := decoder{shorthand: shorthand}
	documents := yaml.NewDecoder(bytes.NewReader(AsYAML(data)))
	found := false
	for {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			if !found {
				d.Add("file", "it is empty")
			}
			return d.zeroed, d.Problems
		case err != nil:
			// An unquoted password that starts with * reads as an alias.
			d.Add("not YAML or JSON", "%s", anchorName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor (quote a value that starts with *)"))
			return nil, d.Problems
		case isNull(document.Content[0]):
		case found:
			d.fault(document.Content[0], "", "a second document starts here; a config is one")
		default:
			found = true
			d.decode(document.Content[0], "", "", reflect.ValueOf(table).Elem())
		}
	}
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// AsYAML respells, line for line, what JSON allows and the YAML parser does not:
// tabs outside the braces, and the escapes of a slash and of surrogate pairs.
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

func place(n *yaml.Node, key string) string {
	return strings.TrimSuffix(fmt.Sprintf("line %d: %s", n.Line, key), ": ")
}

// spend resolves an alias, and returns nil once the file has too many values.
func (d *decoder) spend(n *yaml.Node) *yaml.Node {
	if d.values++; d.values > maxValues {
		d.Add("file", "its aliases expand to more than %d values", maxValues)
		return nil
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (d *decoder) decode(n *yaml.Node, key string, tag reflect.StructTag, v reflect.Value) {
	if n = d.spend(n); n == nil || isNull(n) {
		return
	}
	optional := v.Kind() == reflect.Pointer
	if optional {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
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
	case d.decodeScalar(n, key, tag, v) && v.IsZero() && !optional:
		if d.zeroed == nil {
			d.zeroed = map[string]bool{}
		}
		d.zeroed[key] = true
	}
}

func (d *decoder) decodeStruct(n *yaml.Node, key string, v reflect.Value) {
	known := map[string]reflect.StructField{}
	for field := range v.Type().Fields() {
		known[keyOf(field)] = field
	}
	delete(known, "")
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
		if field, ok := known[e.name]; ok {
			d.decode(e.value, join(key, e.name), field.Tag, v.FieldByIndex(field.Index))
		} else if len(d.Problems) < maxProblems {
			d.fault(e.key, shown(key, e.key.Value), "unknown key; the nearest is %q", nearest(e.name, slices.Sorted(maps.Keys(known))))
		}
	}
}

var afterKey = regexp.MustCompile(`(?s)[:=@].*`)

// shown is the path of a faulty key. After a slip in punctuation, part of a
// credential is read as a key, so that is left out.
func shown(parent, name string) string {
	if parent == "auth" || strings.HasSuffix(parent, ".auth") {
		return parent
	}
	return join(parent, afterKey.ReplaceAllString(name, "…"))
}

func nearest(name string, known []string) string {
	name = name[:min(len(name), 64)]
	return slices.MinFunc(known, func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
}

type entry struct {
	name       string
	key, value *yaml.Node
}

// entries lists a mapping's own entries, then those that "<<" merges in.
func (d *decoder) entries(n *yaml.Node, key string, foldCase bool, depth int) []entry {
	if n = d.spend(n); n == nil {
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
		switch first, twice := seen[e.name]; {
		case d.spend(e.key) == nil:
			return nil
		case e.key.ShortTag() == "!!merge":
			sources := []*yaml.Node{e.value}
			if e.value.Kind == yaml.SequenceNode {
				sources = e.value.Content
			}
			for _, source := range sources {
				merged = append(merged, d.entries(source, key, foldCase, depth+1)...)
			}
		case twice:
			d.fault(e.key, shown(key, e.name), "is already set on line %d", first)
		default:
			own, seen[e.name] = append(own, e), e.key.Line
		}
	}
	for _, e := range merged {
		if _, overridden := seen[e.name]; !overridden {
			own, seen[e.name] = append(own, e), e.key.Line
		}
	}
	return own
}

var variable = regexp.MustCompile(`\$?\$\{\w+(?::?[-?][^}]*)?\}`)

// expand works on a parsed value, so what a variable holds stays text.
func (d *decoder) expand(n *yaml.Node, key string) (text string, ok bool) {
	ok = true
	text = variable.ReplaceAllStringFunc(n.Value, func(reference string) string {
		if strings.HasPrefix(reference, "$$") {
			return reference[1:]
		}
		name := reference[2 : len(reference)-1]
		value, set := os.LookupEnv(name)
		switch {
		case strings.ContainsAny(name, "-?"):
			d.fault(n, key, "a variable is written ${NAME}, without a default")
			ok = false
		case !set:
			d.fault(n, key, "the environment variable %s is not set", name)
			ok = false
		}
		return value
	})
	return text, ok
}

func (d *decoder) decodeScalar(n *yaml.Node, key string, tag reflect.StructTag, v reflect.Value) bool {
	if !strings.HasPrefix(n.ShortTag(), "!!") {
		d.fault(n, key, "quote a value that starts with !")
		return false
	}
	text, ok := d.expand(n, key)
	if !ok {
		return false
	}
	if wanted := parse(text, tag, v); wanted != "" {
		d.fault(n, key, "%q is not %s", n.Value, wanted) // a variable may hold a secret
		return false
	}
	d.checkValue(place(n, key), tag, v)
	return true
}

var octal = regexp.MustCompile(`^[-+]?0[\d_]+$`)

// parse sets v, or says what text should have been.
func parse(text string, tag reflect.StructTag, v reflect.Value) (wanted string) {
	switch {
	case v.Kind() == reflect.String && tag.Get("oneof") != "":
		v.SetString(strings.ToLower(text))
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Type() == reflect.TypeFor[time.Duration]():
		duration, err := str2duration.ParseDuration(strings.ToLower(text))
		if err != nil {
			return "a duration such as 500ms, 30s or 7d"
		}
		v.SetInt(int64(duration))
	case tag.Get("unit") == "bytes" && text != "-1":
		size, err := humanize.ParseBytes(text)
		// The library would read 1,5GB as 15GB.
		if err != nil || strings.Contains(text, ",") || size > math.MaxInt64 || v.OverflowInt(int64(size)) {
			return "a size in range, such as 512MiB, or -1 for unlimited"
		}
		v.SetInt(int64(size))
	default:
		// Left to itself, the library would cut 1.5 down to 1, and read 010 as 8.
		value := yaml.Node{Kind: yaml.ScalarNode, Value: text}
		if isNull(&value) || value.ShortTag() == "!!float" || octal.MatchString(text) || value.Decode(v.Addr().Interface()) != nil {
			return map[reflect.Kind]string{
				reflect.Bool: "true or false", reflect.Struct: "a time such as 2030-01-02T15:04:05Z",
				reflect.Int: "a whole number", reflect.Int64: "a whole number", reflect.Uint64: "a whole number",
			}[v.Kind()]
		}
	}
	return ""
}
