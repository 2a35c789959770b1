package nack

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/iac"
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
	spec spec
	// frozen says that NACK leaves an entity that exists as it is.
	frozen bool
}

// newResource returns nil for a manifest of another kind.
func newResource(file string, n *yaml.Node, version, kind string) (*resource, error) {
	if !strings.HasPrefix(version, group+"/") || blank(kind) == nil {
		return nil, nil
	}
	r := &resource{spec: blank(kind)}
	r.Location, r.Written = fmt.Sprintf("%s:%d", file, n.Line), []string{}
	fault, err := n, fmt.Errorf("NACK does not serve %s; write %s", wire.Line(version, 64), apiVersion)
	if version == apiVersion {
		fault, err = r.decode(member(n, "spec"))
	}
	if err == nil {
		err = r.settle()
	}
	if err != nil {
		return nil, fmt.Errorf("%s:%d: %s: %w", file, cmp.Or(fault, n).Line, kind, err)
	}
	return r, nil
}

// decode returns the node at fault with an error, if there is one.
func (r *resource) decode(spec *yaml.Node) (*yaml.Node, error) {
	budget := maxValues
	if !isSmall(spec, &budget) {
		return nil, fmt.Errorf("its spec has more than %d keys in one mapping, or %d values in all", maxKeys, maxValues)
	}
	var written map[string]yaml.Node
	err := spec.Decode(&written)
	if err != nil && isTemplate(spec) {
		return spec, errTemplate
	}
	if err != nil {
		return spec, fmt.Errorf("spec: %s", plain(err))
	}
	attributes := r.spec.attributes()
	for _, a := range attributes {
		n, ok := written[a.key]
		delete(written, a.key)
		if !ok || n.ShortTag() == "!!null" {
			continue
		}
		if a.key != "description" && a.key != "metadata" && isTemplate(&n) {
			return &n, errTemplate
		}
		err := n.Decode(a.value)
		if err != nil {
			return &n, fmt.Errorf("spec.%s: %s", a.key, plain(err))
		}
		if n.Value != "" || n.Kind != yaml.ScalarNode {
			r.Written = append(r.Written, a.field)
		}
	}
	if n, ok := written["preventUpdate"]; ok {
		_ = n.Decode(&r.frozen) // only advice depends on it
	}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		if meant := misspelt(key, attributes); meant != "" {
			return new(written[key]), fmt.Errorf("spec.%s is unknown to NACK, which would use its default; write %s", wire.Line(key, 64), meant)
		}
	}
	return nil, nil
}

// misspelt returns the key that was meant. Any other key is how NACK connects,
// or belongs to a later version of it.
func misspelt(key string, known []attribute) string {
	for _, a := range known {
		near := len(key) > 4 && len(key) < 64 && levenshtein.ComputeDistance(strings.ToLower(key), strings.ToLower(a.key)) <= 1
		if near || key == a.field || strings.EqualFold(key, a.key) {
			return a.key
		}
	}
	return ""
}

// settle works out the entity that NACK would make of the spec.
func (r *resource) settle() error {
	var key, name string
	switch s := r.spec.(type) {
	case *streamSpec:
		r.Stream, key, name = s.config(), "name", s.Name
		r.Entity.Stream = r.Stream.Name
	case *bucketSpec:
		r.Stream, key, name = s.config(), "bucket", s.bucket
		r.Entity.Stream = r.Stream.Name
		r.Written = append(r.Written, "retention", "discard") // a bucket has no choice
	case *consumerSpec:
		r.Consumer, key, name = s.config(), "durableName", s.Durable
		r.Entity = iac.Entity{Stream: s.stream, Consumer: s.Durable, IsConsumer: true}
		if s.stream == "" {
			key, name = "streamName", ""
		}
		if s.FilterSubject != "" && len(s.FilterSubjects) > 0 {
			return errors.New("the server refuses filterSubject together with filterSubjects")
		}
	}
	if name == "" {
		return fmt.Errorf("it has no spec.%s, and NACK does not take metadata.name for that; if it is a patch, give the output of `kustomize build`", key)
	}
	err := wire.ValidateName(name)
	if err != nil {
		return fmt.Errorf("spec.%s: %w", key, err)
	}
	return r.refusal()
}

func (r *resource) refusal() error {
	s, c := r.Stream, r.Consumer
	switch {
	case s.MaxAge > 0 && s.Duplicates > s.MaxAge:
		return errors.New("the server refuses a duplicateWindow that is longer than maxAge")
	case s.AllowMsgSchedules && s.Discard == natsjs.DiscardNew:
		return errors.New("the server refuses allowMsgSchedules with discard: new")
	case c.MaxDeliver > 0 && len(c.BackOff) > c.MaxDeliver:
		return errors.New("the server refuses a backoff with more steps than maxDeliver")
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
