package terraform

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/zclconf/go-cty/cty"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// A module may have only one required_providers block, so this one brings none.
const preamble = `# Written by jetbind for the provider nats-io/jetstream, 0.4.0 or later.
# Durations are in seconds.
`

// Export writes every stream and consumer of c, Auto or Manual, as Terraform
// resources. If Terraform cannot express a value exactly, as with a duration of
// 1.5 seconds, it returns an error and writes nothing.
//
// Unless the service's config states otherwise, a stream has three replicas and a
// broadcast stream has interest retention. A log that would fill with handled
// messages is an error, which names the limit to state.
func Export(w io.Writer, c plan.Connection) error {
	file := hclwrite.NewEmptyFile()
	x := exporter{body: file.Body(), taken: map[string]bool{}}
	declared, err := iac.Streams(c)
	if err != nil {
		return err
	}
	var problems []error
	for _, s := range declared {
		s.Config = iac.FillStream(s.Config)
		label, err := x.addStream(s)
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", s.Name(), err))
		}
		for _, consumer := range s.Consumers {
			err := x.addConsumer(consumer, s.Config, label)
			if err != nil {
				problems = append(problems, fmt.Errorf("consumer %s/%s: %w", s.Name(), consumer.Durable, err))
			}
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	head := preamble
	if c.Domain != "" {
		head += fmt.Sprintf("# The provider has no domain setting: connect it to a server of domain %q.\n", c.Domain)
	}
	_, err = w.Write(append([]byte(head), file.Bytes()...))
	return err
}

type exporter struct {
	body *hclwrite.Body
	// taken holds the addresses written so far.
	taken map[string]bool
}

func (x exporter) addStream(s iac.Stream) (label string, err error) {
	config := s.Config
	if s.Role == plan.Bucket {
		asBucket := config
		asBucket.DenyDelete = true // The provider sets it on every bucket.
		settings, err := buckets.express(bucketOf(asBucket), asBucket)
		if err == nil {
			body, label := x.add(bucketType, strings.TrimPrefix(config.Name, iac.BucketPrefix))
			write(body, settings)
			return label, nil
		}
	}
	settings, err := streams.express(streamOf(config), config)
	body, label := x.add(streamType, config.Name)
	write(body, settings)
	return label, errors.Join(err, firstBroken(streamRules(config), nil))
}

func (x exporter) addConsumer(config natsjs.ConsumerConfig, stream natsjs.StreamConfig, streamLabel string) error {
	if strings.Contains(stream.Name, "_CONSUMER_") {
		return errors.New("the provider cannot tell a consumer from a stream that has _CONSUMER_ in its name")
	}
	wanted := iac.FillConsumer(config)
	written := wanted
	written.MaxWaiting = config.MaxWaiting // The server's default needs no line.
	settings, err := consumers.express(consumerOf(written), wanted)
	body, _ := x.add(consumerType, config.Durable)
	body.SetAttributeTraversal("stream_id", hcl.Traversal{
		hcl.TraverseRoot{Name: streamType}, hcl.TraverseAttr{Name: streamLabel}, hcl.TraverseAttr{Name: "id"},
	})
	write(body, settings)
	return errors.Join(err, firstBroken(consumerRules(wanted, stream.ConsumerLimits), nil))
}

var notInLabel = regexp.MustCompile(`[^a-z0-9_]+`)

// add appends a resource with a label that is made from name and is its own.
func (x exporter) add(resourceType, name string) (body *hclwrite.Body, label string) {
	base := notInLabel.ReplaceAllString(strings.ToLower(name), "_")
	if base == "" || base[0] <= '9' {
		base = "_" + base
	}
	label = base
	for n := 2; x.taken[resourceType+"."+label]; n++ {
		label = base + "_" + strconv.Itoa(n)
	}
	x.taken[resourceType+"."+label] = true
	x.body.AppendNewline()
	return x.body.AppendNewBlock("resource", []string{resourceType, label}).Body(), label
}

func write(body *hclwrite.Body, settings []setting) {
	for _, s := range settings {
		switch {
		case s.isDefault && !s.is(explicit):
		case s.is(block):
			writeBlocks(body, s.name, s.Value)
		default:
			body.SetAttributeRaw(s.name, tokens(s.Value))
		}
	}
}

func writeBlocks(body *hclwrite.Body, name string, list cty.Value) {
	for _, item := range list.AsValueSlice() {
		inner := body.AppendNewBlock(name, nil).Body()
		for members := item.ElementIterator(); members.Next(); {
			key, value := members.Element()
			if value.Type().IsTupleType() {
				writeBlocks(inner, key.AsString(), value)
			} else {
				inner.SetAttributeRaw(key.AsString(), tokens(value))
			}
		}
	}
}

// tokens quotes the keys of a map, where a bare `for` would start a loop.
func tokens(v cty.Value) hclwrite.Tokens {
	if !v.Type().IsObjectType() {
		return hclwrite.TokensForValue(v)
	}
	var members []hclwrite.ObjectAttrTokens
	for elements := v.ElementIterator(); elements.Next(); {
		key, value := elements.Element()
		members = append(members, hclwrite.ObjectAttrTokens{Name: tokens(key), Value: tokens(value)})
	}
	return hclwrite.TokensForObject(members)
}
