// Package asyncapi describes what a service sends and receives as an AsyncAPI 3 document.
package asyncapi

import (
	"bytes"
	"encoding/json"
	"io"

	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Export writes the document as YAML, the same bytes for the same plan. It has a channel
// for each subject, an operation for each handler and for each thing that is sent, and
// the schemas of the payloads. It names no server, since a plan knows of none.
func Export(w io.Writer, p plan.Plan) error {
	var text bytes.Buffer
	err := ExportJSON(&text, p)
	if err != nil {
		return err
	}
	// JSON is YAML, and a node keeps the order of its keys.
	var root yaml.Node
	err = yaml.Unmarshal(text.Bytes(), &root)
	if err != nil {
		return err
	}
	clearStyle(&root)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	err = encoder.Encode(&root)
	if err != nil {
		return err
	}
	return encoder.Close()
}

// ExportJSON is [Export] as JSON.
func ExportJSON(w io.Writer, p plan.Plan) error {
	d, err := newDocument(p)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(d)
}

// clearStyle takes away the braces and quotes of JSON. The encoder puts back those that are needed.
func clearStyle(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		clearStyle(child)
	}
}
