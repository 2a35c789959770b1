package nack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
)

// file is one input, of any number of documents.
type file struct {
	name      string
	text      []byte
	resources []*resource
	// manifests and others count the documents with and without an apiVersion.
	manifests, others int
}

var (
	helmAction = regexp.MustCompile(`\{\{-?\s*(\.[A-Za-z]|\$|/\*|(include|template|tpl|if|range|with|define|toYaml|required|printf|default)\s)`)
	hclBlock   = regexp.MustCompile(`(?m)^(resource|module|provider|variable)\s+"`)

	errTemplate = errors.New("this is a Helm template that is not rendered; pipe `helm template` into the command, and give - as the path")
)

func (f *file) parse(named bool) error {
	documents := yaml.NewDecoder(bytes.NewReader(configfile.AsYAML(f.text)))
	for {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return f.mistaken(fmt.Errorf("it is not YAML: %s", wire.Line(strings.TrimPrefix(err.Error(), "yaml: "), 256)))
		}
		err = f.add(document.Content[0], true)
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
	if isDocument && strings.HasSuffix(kind, "List") {
		for _, item := range member(n, "items").Content {
			err := f.add(item, false)
			if err != nil {
				return err
			}
		}
		return nil
	}
	r, err := newResource(f.name, n, version, kind)
	if r != nil {
		f.resources = append(f.resources, r)
	}
	return err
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
