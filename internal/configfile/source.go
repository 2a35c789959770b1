package configfile

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Source is where a config comes from. It returns the top node of each document there,
// and adds to problems if there is none.
type Source func(problems *Problems) []*yaml.Node

// File is the text of a whole YAML or JSON file.
func File(data []byte) Source {
	return func(problems *Problems) []*yaml.Node {
		if len(data) > maxBytes {
			*problems = append(*problems, "it is larger than 1 MiB")
			return nil
		}
		text := AsYAML(data)
		documents, err := parseDocuments(text)
		if err != nil {
			problems.addSyntaxFault(text)
			return nil
		}
		documents = slices.DeleteFunc(documents, isNull)
		if len(documents) == 0 {
			problems.Add("file", "it is empty")
		}
		return documents
	}
}

// JSONField is a value that encoding/json has cut out of a larger file. Its lines
// are not those of that file, so faults are told without any.
func JSONField(data []byte) Source {
	return func(problems *Problems) []*yaml.Node {
		documents := File(data)(problems)
		detach(documents)
		return documents
	}
}

// detach drops the nodes' lines, and makes their types binding. The JSON may have been
// made from YAML, in which case a number no longer shows how it was written.
func detach(nodes []*yaml.Node) {
	for _, n := range nodes {
		n.Line = 0
		n.Style |= yaml.TaggedStyle
		detach(n.Content)
	}
}

// YAMLField is a value of a larger file, which a YAML library hands to an UnmarshalYAML
// method as the function unmarshal. Each library has a node type of its own, and this
// function is the one thing that they share, so the nodes are rebuilt through it.
func YAMLField(unmarshal func(any) error) Source {
	return func(problems *Problems) []*yaml.Node {
		var top foreignValue
		err := top.UnmarshalYAML(unmarshal)
		if err != nil {
			problems.Add("not YAML", "%s", strings.Join(strings.Fields(err.Error()), " "))
			return nil
		}
		return []*yaml.Node{&top.node}
	}
}

// foreignValue takes any value from a YAML library. The library has by then resolved
// aliases and merge keys, and it leaves a pointer nil for a null.
type foreignValue struct{ node yaml.Node }

// UnmarshalYAML tries the three forms that a value can have.
func (v *foreignValue) UnmarshalYAML(unmarshal func(any) error) error {
	v.node.Line = lineOf(unmarshal)
	var list []*foreignValue
	listErr := unmarshal(&list)
	if listErr == nil {
		v.node.Kind = yaml.SequenceNode
		for _, item := range list {
			v.node.Content = append(v.node.Content, item.nodeOrNull(v.node.Line))
		}
		return nil
	}
	var table map[string]*foreignValue
	tableErr := unmarshal(&table)
	if tableErr == nil {
		v.setTable(table, keyLines(unmarshal))
		return nil
	}
	v.node.Kind, v.node.Tag = yaml.ScalarNode, "!!str"
	err := readSpelling(unmarshal, &v.node.Value)
	if err != nil {
		return tableErr
	}
	return nil
}

// readSpelling reads a single value as it was written, so that the password 007 does not
// become 7. Most libraries do so for a string; goccy/go-yaml has to be asked for its source.
func readSpelling(unmarshal func(any) error, text *string) error {
	var source number
	err := unmarshal(&source)
	if err == nil && source.written != "" {
		*text = source.written
		return nil
	}
	return unmarshal(text)
}

// number takes the source of a value, and keeps it if it is a number.
type number struct{ written string }

// UnmarshalYAML has the form that goccy/go-yaml calls with a value's source.
func (n *number) UnmarshalYAML(source []byte) error {
	documents, err := parseDocuments(source)
	if len(documents) == 1 && (documents[0].ShortTag() == "!!int" || documents[0].ShortTag() == "!!float") {
		n.written = documents[0].Value
	}
	return err
}

func (v *foreignValue) setTable(table map[string]*foreignValue, lines map[string]int) {
	v.node.Kind = yaml.MappingNode
	inFileOrder := func(a, b string) int { return cmp.Or(lines[a]-lines[b], cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(table), inFileOrder) {
		key := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: name, Line: lines[name]}
		v.node.Content = append(v.node.Content, key, table[name].nodeOrNull(key.Line))
	}
}

func (v *foreignValue) nodeOrNull(line int) *yaml.Node {
	if v == nil || v.node.IsZero() {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: line}
	}
	return &v.node
}

// foreignKey takes a key of a table, with its line.
type foreignKey struct {
	name string
	line int
}

// UnmarshalYAML is called by the YAML library.
func (k *foreignKey) UnmarshalYAML(unmarshal func(any) error) error {
	k.line = lineOf(unmarshal)
	return unmarshal(&k.name)
}

// ignored takes any value, and reads none of it.
type ignored struct{}

// UnmarshalYAML is called by the YAML library.
func (*ignored) UnmarshalYAML(func(any) error) error { return nil }

// keyLines returns the line of each key of a table, as far as the library tells.
func keyLines(unmarshal func(any) error) map[string]int {
	var keys map[foreignKey]*ignored
	_ = unmarshal(&keys) // A fault is then told without its line.
	lines := map[string]int{}
	for key := range keys {
		// A key that was also merged in is there twice, and its anchor comes first in the file.
		lines[key.name] = max(lines[key.name], key.line)
	}
	return lines
}

// lineInError matches how the libraries begin a type error: "line 12:" or "[12:5]".
var lineInError = regexp.MustCompile(`(?m)^(?:\s*line |\[)(\d+):`)

// lineOf returns a value's line, or 0. A library tells that only in an error, so it is
// asked for a type that no value fits.
func lineOf(unmarshal func(any) error) int {
	err := unmarshal(new(complex64))
	found := lineInError.FindStringSubmatch(fmt.Sprint(err))
	if found == nil {
		return 0
	}
	line, _ := strconv.Atoi(found[1]) // It is all digits.
	return line
}
