package nack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const preamble = "# Written by jetbind for NACK 0.20.1 or later.\n"

// explicit keys are written even at their default: those of the CRDs are not the
// server's, and without maxAge the control loop sets one year.
var explicit = []string{"retention", "storage", "replicas", "discard", "maxAge", "ackPolicy", "ackWait"}

// Export writes every stream and consumer of c, Auto or Manual, as manifests with
// preventDelete. If NACK cannot express a value, it returns an error and writes nothing.
//
// Unless the service's config states otherwise, a stream has three replicas and a
// broadcast stream has interest retention. A log that would fill with handled
// messages is an error, which names the limit to state.
func Export(w io.Writer, c plan.Connection) error {
	x := exporter{domain: c.Domain, taken: map[string]bool{}}
	x.text.WriteString(preamble)
	streams, err := iac.Streams(c)
	if err != nil {
		return err
	}
	var problems []error
	for _, s := range streams {
		config := iac.FillStream(s.Config)
		r, err := x.add(streamKind, config.Name, streamOf(config))
		if err == nil {
			err = lost(r.Stream, config)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", config.Name, err))
		}
	}
	for _, s := range c.Subscriptions {
		if s.Consumer == nil {
			continue
		}
		wanted := iac.FillConsumer(s.Consumer.Config)
		written := wanted
		written.MaxWaiting = s.Consumer.Config.MaxWaiting // The server's default needs no line.
		r, err := x.add(consumerKind, wanted.Durable, &consumerSpec{written, s.Stream})
		if err == nil {
			err = lost(r.Consumer, wanted)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("consumer %s/%s: %w", s.Stream, wanted.Durable, err))
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	_, err = x.text.WriteTo(w)
	return err
}

// lost names the fields that did not survive the way through a manifest.
func lost[C natsconfig.Config](readBack, wanted C) error {
	var problems []error
	for _, d := range natsconfig.Compare(readBack, wanted) {
		problems = append(problems, fmt.Errorf("NACK cannot set %s to %s", d.Name, natsconfig.Format(d.Name, d.Wanted)))
	}
	return errors.Join(problems...)
}

type exporter struct {
	domain string
	text   bytes.Buffer
	// taken holds the kinds and names written so far.
	taken map[string]bool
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
	err = encoder.Encode(manifest{apiVersion, kind, map[string]string{"name": x.objectName(kind, name)}, body})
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
		text, err := inline(a.value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.field, err)
		}
		standard, _ := inline(defaults[i].value)
		if text != standard || slices.Contains(explicit, a.key) {
			chosen = append(chosen, a)
		}
	}
	if x.domain != "" {
		chosen = append(chosen, attribute{key: "jsDomain", value: x.domain})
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

// objectName makes a name that Kubernetes takes, and that is the manifest's own.
func (x *exporter) objectName(kind, name string) string {
	base := notInObjectName.ReplaceAllString(strings.ToLower(name), "-")
	base = cmp.Or(strings.Trim(base[:min(len(base), 240)], "-"), strings.ToLower(kind))
	unique := base
	for n := 2; x.taken[kind+"/"+unique]; n++ {
		unique = fmt.Sprintf("%s-%d", base, n)
	}
	x.taken[kind+"/"+unique] = true
	return unique
}
