package nack

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
)

// A resource's limits, with its aliases expanded. The YAML decoder compares each
// key of a mapping with every other.
const (
	maxKeys   = 1000
	maxValues = 100_000
)

// resource is a Stream, a KeyValue or a Consumer.
type resource struct {
	iac.Resource
	object object
	spec   spec
	target target
}

// object identifies a resource to Kubernetes.
type object struct{ Kind, Namespace, Name string }

// target has the keys of a spec that say where NACK sends a resource, and what it may do there.
type target struct {
	Account string   `yaml:"account"`
	Creds   string   `yaml:"creds"`
	NKey    string   `yaml:"nkey"`
	Servers []string `yaml:"servers"`
	Domain  string   `yaml:"jsDomain"`
	TLS     struct {
		Cert string   `yaml:"clientCert"`
		Key  string   `yaml:"clientKey"`
		CAs  []string `yaml:"rootCas"`
	} `yaml:"tls"`
	TLSFirst      bool `yaml:"tlsFirst"`
	PreventDelete bool `yaml:"preventDelete"`
	PreventUpdate bool `yaml:"preventUpdate"`
}

func newResource(file string, n *yaml.Node, o object) (*resource, error) {
	r := &resource{object: o, spec: blank(o.Kind)}
	r.Location, r.Written = fmt.Sprintf("%s:%d", file, n.Line), []string{}
	err := r.read(n)
	if err == nil {
		return r, nil
	}
	line := n.Line
	located, isLocated := errors.AsType[*mistake](err)
	if isLocated && located.line > 0 {
		line = located.line
	}
	return nil, fmt.Errorf("%s:%d: %s: %w", file, line, o.Kind, err)
}

var objectName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

const maxObjectName = 253

func (r *resource) read(n *yaml.Node) error {
	version, spec := member(n, "apiVersion").Value, member(n, "spec")
	budget := maxValues
	switch {
	case version != apiVersion:
		return fmt.Errorf("NACK does not serve %s; write %s", wire.Line(version, 64), apiVersion)
	case !isSmall(spec, &budget):
		return fmt.Errorf("its spec has more than %d keys in one mapping, or %d values in all", maxKeys, maxValues)
	}
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec", "status", "<<"}, key.Value) {
			return mistakeAt(key, "Kubernetes refuses the key %s beside spec; is it meant to be inside?", wire.Line(key.Value, 64))
		}
	}
	err := r.decode(spec)
	if err != nil && isTemplate(spec) || helmAction.MatchString(r.object.Name) {
		return errTemplate
	}
	if err != nil {
		return err
	}
	if len(r.object.Name) > maxObjectName || !objectName.MatchString(r.object.Name) || !isString(member(member(n, "metadata"), "name")) {
		return mistakeAt(member(n, "metadata"), "Kubernetes refuses its metadata.name: it must be text of lower-case letters, digits, hyphens and dots")
	}
	return r.identify()
}

func (r *resource) decode(spec *yaml.Node) error {
	written, err := membersOf(spec, "spec")
	if err != nil {
		return err
	}
	types, byField := map[string]reflect.Type{}, map[string]string{}
	for _, a := range r.spec.attributes() {
		types[a.key], byField[a.field] = reflect.TypeOf(a.value), a.key
	}
	maps.Copy(types, fieldTypes(reflect.TypeFor[target]()))
	err = checkKeys(written, types, byField, "spec")
	if err != nil {
		return err
	}
	for _, a := range r.spec.attributes() {
		n, isWritten := written[a.key]
		if isWritten && n.ShortTag() != "!!null" {
			err = r.decodeAttribute(a, &n)
		}
		if err != nil {
			return err
		}
	}
	return spec.Decode(&r.target)
}

func (r *resource) decodeAttribute(a attribute, n *yaml.Node) error {
	if a.key != "description" && a.key != "metadata" && isTemplate(n) {
		return errTemplate
	}
	err := n.Decode(a.value)
	if err != nil {
		return mistakeAt(n, "spec.%s: %s", a.key, plain(err))
	}
	if n.Value != "" || n.Kind != yaml.ScalarNode {
		r.Written = append(r.Written, a.field)
	}
	return checkRange(n, r.object.Kind, a.key)
}

// identify works out which entity the spec declares.
func (r *resource) identify() error {
	var key, name string
	switch s := r.spec.(type) {
	case *streamSpec:
		key, name = "name", s.Name
		r.Entity.Stream = s.Name
	case *bucketSpec:
		key, name = "bucket", s.bucket
		r.Entity.Stream = natsconfig.BucketPrefix + s.bucket
		r.Written = append(r.Written, "retention", "discard") // A bucket has no choice in these.
	case *consumerSpec:
		key, name = "durableName", s.Durable
		r.Entity = iac.Entity{Stream: s.stream, Consumer: s.Durable, IsConsumer: true}
		if s.stream == "" {
			key, name = "streamName", ""
		}
	}
	if name == "" {
		return fmt.Errorf("it has no spec.%s, and NACK does not take metadata.name for that; if it is a patch, give the output of `kustomize build`", key)
	}
	err := wire.ValidateName(name)
	if err != nil {
		return fmt.Errorf("spec.%s: %w", key, err)
	}
	return nil
}

func isSmall(n *yaml.Node, budget *int) bool {
	*budget--
	if *budget < 0 || n.Kind == yaml.MappingNode && len(n.Content) > 2*maxKeys {
		return false
	}
	if n.Kind == yaml.AliasNode {
		return isSmall(n.Alias, budget)
	}
	return !slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !isSmall(child, budget) })
}

// isTemplate also finds an unquoted action, which YAML reads as a mapping in a key.
func isTemplate(n *yaml.Node) bool {
	isAction := n.Kind == yaml.MappingNode && len(n.Content) > 0 && n.Content[0].Kind == yaml.MappingNode
	return isAction || helmAction.MatchString(n.Value) || slices.ContainsFunc(n.Content, isTemplate)
}

// plain leaves out the decoder's heading and line, which the caller gives.
func plain(err error) string {
	text := err.Error()
	mistyped, isMistyped := errors.AsType[*yaml.TypeError](err)
	if isMistyped && len(mistyped.Errors) > 0 {
		_, text, _ = strings.Cut(mistyped.Errors[0], ": ")
	}
	return wire.Line(text, 256)
}
