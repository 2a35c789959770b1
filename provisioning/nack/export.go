package nack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const preamble = "# Written by jetbind for NACK 0.20.1 or later.\n"

// explicit has the keys that are written even at their default: those of the CRDs are
// not the server's, and without maxAge the control loop sets one year. A consumer's
// replicas is not among them. The control loop removes a 0 from the object, which
// would then differ from its manifest for good.
var explicit = map[string][]string{
	streamKind:   {"retention", "storage", "replicas", "discard", "maxAge"},
	consumerKind: {"ackPolicy", "ackWait"},
}

// Export writes every stream and consumer of c, Auto or Manual, as manifests with
// preventDelete. If NACK cannot express a value, or the server would refuse one, it
// returns an error and writes nothing.
//
// The manifests work in both of NACK's modes, except that a JetStream domain takes
// [InMode]. The name of each depends only on its entity, so it stays as it is when
// others come and go. A bucket is written as the Stream that it is.
//
// Unless the service's config states otherwise, a stream has three replicas and a
// broadcast stream has interest retention. A log that would fill with handled
// messages is an error, which names the limit to state.
func Export(w io.Writer, c plan.Connection, opts ...Option) error {
	x, err := newExporter(c.Domain, opts)
	if err != nil {
		return err
	}
	streams, err := iac.Streams(c)
	if err != nil {
		return err
	}
	var problems []error
	for _, s := range streams {
		err := x.addStream(s.Config)
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", s.Name(), err))
		}
	}
	for _, consumer := range iac.Consumers(c) {
		err := x.addConsumer(consumer)
		if err != nil {
			problems = append(problems, fmt.Errorf("consumer %s/%s: %w", consumer.Stream, consumer.Config.Durable, err))
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	_, err = x.text.WriteTo(w)
	return err
}

type exporter struct {
	settings
	// jsDomain is written in each manifest, unless it is empty.
	jsDomain string
	text     bytes.Buffer
}

func newExporter(domain string, opts []Option) (*exporter, error) {
	chosen, err := newSettings(opts)
	if err != nil {
		return nil, err
	}
	x := &exporter{settings: chosen}
	x.text.WriteString(preamble)
	switch {
	case domain == "":
	case x.mode == ControlLoop:
		x.jsDomain = domain
	case x.mode == Legacy:
		fmt.Fprintf(&x.text, "# Legacy mode has no domain setting: connect the controller to a server of domain %q.\n", domain)
	default:
		return nil, fmt.Errorf("only NACK's control loop can reach JetStream domain %s by name; "+
			"say how NACK runs, with --nack-mode %s or %s", domain, ControlLoop, Legacy)
	}
	return x, nil
}

func (x *exporter) addStream(wanted natsjs.StreamConfig) error {
	r, err := x.add(streamKind, nameFor(iac.Entity{Stream: wanted.Name}), streamOf(wanted))
	if err != nil {
		return err
	}
	for _, mode := range x.modes() {
		held, _ := r.held(mode)
		err = lost(held, wanted, mode)
		if err != nil {
			return err
		}
	}
	return nil
}

func (x *exporter) addConsumer(c iac.Consumer) error {
	wanted := iac.FillConsumer(c.Config)
	written := wanted
	written.MaxWaiting = c.Config.MaxWaiting // The server's default needs no line.
	r, err := x.add(consumerKind, nameFor(c.Entity()), consumerOf(c.Stream, written))
	if err != nil {
		return err
	}
	mode := x.modes()[0] // They treat a new consumer alike.
	_, held := r.held(mode)
	return lost(held, wanted, mode)
}

// lost names the fields that did not survive the way through a manifest.
func lost[C natsconfig.Config](readBack, wanted C, mode Mode) error {
	var problems []error
	for _, d := range natsconfig.Compare(readBack, wanted) {
		problems = append(problems, fmt.Errorf("%s%s cannot be set to %s", mode.phrase(), d.Name, natsconfig.Format(d.Name, d.Wanted)))
	}
	return errors.Join(problems...)
}

type manifest struct {
	APIVersion string            `yaml:"apiVersion"`
	Kind       string            `yaml:"kind"`
	Metadata   map[string]string `yaml:"metadata"`
	Spec       *yaml.Node        `yaml:"spec"`
}

// add appends a manifest, and returns it as it reads back.
func (x *exporter) add(kind, name string, s spec) (*resource, error) {
	body, err := x.body(kind, s)
	if err != nil {
		return nil, err
	}
	start := x.text.Len()
	x.text.WriteString("---\n")
	encoder := yaml.NewEncoder(&x.text)
	encoder.SetIndent(2)
	err = encoder.Encode(manifest{apiVersion, kind, map[string]string{"name": name}, body})
	if err != nil {
		return nil, err
	}
	err = encoder.Close()
	if err != nil {
		return nil, err
	}
	written := file{name: "export", text: x.text.Bytes()[start:]}
	err = written.parse(true)
	if err != nil {
		return nil, err
	}
	return written.resources[0], nil
}

func (x *exporter) body(kind string, s spec) (*yaml.Node, error) {
	var chosen []attribute
	defaults := blank(kind).attributes()
	for i, a := range s.attributes() {
		isExplicit := slices.Contains(explicit[kind], a.key)
		if !isExplicit && reflect.DeepEqual(a.value, defaults[i].value) {
			continue // This saves the time of writing both as YAML, below.
		}
		text, err := inline(a.value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.field, err)
		}
		standard, _ := inline(defaults[i].value)
		if text != standard || isExplicit {
			chosen = append(chosen, a)
		}
	}
	if x.jsDomain != "" {
		chosen = append(chosen, attribute{key: "jsDomain", value: x.jsDomain})
	}
	body := &yaml.Node{Kind: yaml.MappingNode}
	for _, a := range append(chosen, attribute{key: "preventDelete", value: true}) {
		var value yaml.Node
		err := value.Encode(a.value)
		if err != nil {
			return nil, err
		}
		body.Content = append(body.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: a.key}, &value)
	}
	return body, nil
}

var notInObjectName = regexp.MustCompile(`[^a-z0-9]+`)

// maxNamePart leaves room for two of them and a fingerprint in an object's name.
const maxNamePart = 120

// nameFor joins an entity's names with a dot, which they cannot contain themselves. If
// Kubernetes would refuse one as it is, the entity's fingerprint makes up for the change.
func nameFor(e iac.Entity) string {
	names := strings.Fields(e.Stream + " " + e.Consumer)
	suffix := ""
	for i, name := range names {
		if len(name) <= maxNamePart && objectName.MatchString(name) {
			continue
		}
		name = notInObjectName.ReplaceAllString(strings.ToLower(name), "-")
		names[i] = cmp.Or(strings.Trim(name[:min(len(name), maxNamePart)], "-"), "x")
		suffix = "." + e.Fingerprint()
	}
	return strings.Join(names, ".") + suffix
}
