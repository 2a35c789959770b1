package nack

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
)

// file is one input, of any number of documents.
type file struct {
	name string
	text []byte
	// namespace is the only one to read, unless it is empty.
	namespace string
	resources []*resource
	// manifests and others count the documents with and without an apiVersion.
	manifests, others int
}

var (
	helmAction = regexp.MustCompile(`\{\{-?\s*(\.[A-Za-z]|\$|/\*|(include|template|tpl|if|range|with|define|toYaml|required|printf|default)\s)`)
	hclBlock   = regexp.MustCompile(`(?m)^(resource|module|provider|variable)\s+"`)

	errKustomize = errors.New("this is Kustomize's, which may patch the manifests or leave some out; " +
		"pipe `kubectl kustomize` into the command, and give - as the path")
	errTemplate = errors.New("this is a Helm template that is not rendered; pipe `helm template` into the command, and give - as the path")
)

// parse takes a file that holds no manifest for a mistake only if it was named.
func (f *file) parse(named bool) error {
	for line, text := range splitJSON(f.text) {
		err := f.parseDocuments(text, line)
		if err != nil {
			return err
		}
	}
	switch {
	case named && len(bytes.TrimSpace(f.text)) == 0:
		return fmt.Errorf("%s: it is empty; did the command that should have written it fail?", f.name)
	case named && f.manifests == 0 && f.others > 0:
		return f.mistaken(errors.New("it holds no Kubernetes manifest: no document has an apiVersion"))
	}
	return nil
}

// splitJSON yields each of several JSON objects that follow one another, as kubectl
// takes them, with the number of lines before it. It yields any other text whole.
func splitJSON(text []byte) iter.Seq2[int, []byte] {
	var ends []int
	values := json.NewDecoder(bytes.NewReader(text))
	for values.More() {
		var object map[string]json.RawMessage
		err := values.Decode(&object)
		if err != nil {
			ends = nil
			break
		}
		ends = append(ends, int(values.InputOffset()))
	}
	ends = append(ends[:max(len(ends)-1, 0)], len(text))
	return func(yield func(int, []byte) bool) {
		start, line := 0, 0
		for _, end := range ends {
			if !yield(line, text[start:end]) {
				return
			}
			line += bytes.Count(text[start:end], []byte("\n"))
			start = end
		}
	}
}

func (f *file) parseDocuments(text []byte, linesBefore int) error {
	documents := yaml.NewDecoder(bytes.NewReader(configfile.AsYAML(text)))
	for {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return f.mistaken(fmt.Errorf("it is not YAML: %s", wire.Line(strings.TrimPrefix(err.Error(), "yaml: "), 256)))
		}
		moveDown(&document, linesBefore)
		err = f.add(document.Content[0], true)
		if err != nil {
			return err
		}
	}
}

func moveDown(n *yaml.Node, lines int) {
	n.Line += lines
	for _, child := range n.Content {
		moveDown(child, lines)
	}
}

// mistaken says what the file is instead, if that shows.
func (f *file) mistaken(cause error) error {
	switch {
	case helmAction.Match(f.text):
		cause = errTemplate
	case hclBlock.Match(f.text), bytes.Contains(f.text, []byte(`"terraform_version"`)):
		cause = errors.New("this is Terraform's, not NACK's; give the output of `terraform show -json` to --terraform")
	case bytes.HasPrefix(f.text, []byte("\x1f\x8b")):
		cause = errors.New("this is an archive, such as a packed chart; pipe `helm template` into the command, and give - as the path")
	}
	return fmt.Errorf("%s: %w", f.name, cause)
}

// add takes in a document, or an item of the list that `kubectl get` prints.
func (f *file) add(n *yaml.Node, isDocument bool) error {
	version, kind := member(n, "apiVersion").Value, member(n, "kind").Value
	if version == "" {
		if n.ShortTag() != "!!null" {
			f.others++
		}
		return nil
	}
	f.manifests++
	if strings.HasPrefix(version, "kustomize.config.k8s.io/") {
		return fmt.Errorf("%s: %w", f.name, errKustomize)
	}
	if isDocument && strings.HasSuffix(kind, "List") {
		for _, item := range member(n, "items").Content {
			err := f.add(item, false)
			if err != nil {
				return err
			}
		}
		return nil
	}
	metadata := member(n, "metadata")
	o := object{kind, cmp.Or(member(metadata, "namespace").Value, f.namespace), member(metadata, "name").Value}
	isElsewhere := f.namespace != "" && o.Namespace != f.namespace
	if !strings.HasPrefix(version, group+"/") || blank(kind) == nil || isElsewhere {
		return nil
	}
	r, err := newResource(f.name, n, o)
	if err != nil {
		return err
	}
	f.resources = append(f.resources, r)
	return nil
}

// member returns an empty node if n is no mapping, or lacks the key.
func member(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return cmp.Or(n.Content[i+1].Alias, n.Content[i+1])
		}
	}
	return &yaml.Node{}
}
