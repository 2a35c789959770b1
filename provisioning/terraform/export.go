package terraform

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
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
// 1.5 seconds, or the server would refuse one, it returns an error and writes nothing.
//
// The type and the label of a resource depend only on its entity, so they stay as
// they are when other resources come and go. A stream has prevent_destroy. If c has a
// consumer but does not own its stream, that is taken to be declared elsewhere.
//
// The first release gave other labels, so the export ends with the blocks that keep
// Terraform from destroying those resources. For labels of your own, use [ExportOver].
//
// Unless the service's config states otherwise, a stream has three replicas and a
// broadcast stream has interest retention. A log that would fill with handled
// messages is an error, which names the limit to state.
func Export(w io.Writer, c plan.Connection) error {
	source, err := declarations(c)
	if err != nil {
		return err
	}
	_, err = w.Write(append(source, formerBlocks(c)...))
	return err
}

// ExportOver is [Export] for a module that has some of the entities already, under any
// labels. It adds the blocks that move each to its new address, without which Terraform
// would destroy it. The state is the output of `terraform show -json`.
func ExportOver(w io.Writer, c plan.Connection, state io.Reader) error {
	source, err := declarations(c)
	if err != nil {
		return err
	}
	moves := hclwrite.NewEmptyFile()
	err = addMovesFrom(moves.Body(), c, state)
	if err != nil {
		return fmt.Errorf("read the state: %w", err)
	}
	_, err = w.Write(append(source, moves.Bytes()...))
	return err
}

// declarations returns the source of the resources.
func declarations(c plan.Connection) ([]byte, error) {
	declared, err := iac.Streams(c)
	if err != nil {
		return nil, err
	}
	file := hclwrite.NewEmptyFile()
	var problems []error
	for _, s := range declared {
		err := addStream(file.Body(), s.Stream)
		if err != nil {
			problems = append(problems, fmt.Errorf("stream %s: %w", s.Name(), err))
		}
	}
	all := addresses(c)
	for _, consumer := range iac.Consumers(c) {
		err := addConsumer(file.Body(), consumer, all)
		if err != nil {
			problems = append(problems, fmt.Errorf("consumer %s/%s: %w", consumer.Stream, consumer.Config.Durable, err))
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	head := preamble
	if c.Domain != "" {
		head += fmt.Sprintf("# The provider has no domain setting: connect it to a server of domain %q.\n", c.Domain)
	}
	return append([]byte(head), file.Bytes()...), nil
}

func addStream(file *hclwrite.Body, s plan.Stream) error {
	schema := streams
	if s.Role == plan.Bucket {
		schema = buckets
	}
	settings, err := schema.express(schema.of(s.Config), s.Config)
	body := addResource(file, streamAddress(s))
	write(body, settings)
	body.AppendNewline()
	body.AppendNewBlock("lifecycle", nil).Body().SetAttributeValue("prevent_destroy", cty.True)
	return err
}

func addConsumer(file *hclwrite.Body, c iac.Consumer, all map[iac.Entity]address) error {
	if strings.Contains(c.Stream, "_CONSUMER_") {
		return errors.New("the provider cannot tell a consumer from a stream that has _CONSUMER_ in its name")
	}
	wanted := iac.FillConsumer(c.Config)
	written := wanted
	written.MaxWaiting = c.Config.MaxWaiting // The server's default needs no line.
	settings, err := consumers.express(consumerOf(written), wanted)
	body := addResource(file, all[c.Entity()])
	stream, isHere := all[iac.Entity{Stream: c.Stream}]
	if isHere {
		body.SetAttributeRaw("stream_id", reference(stream.String()+".id"))
	} else {
		body.SetAttributeValue("stream_id", cty.StringVal(streamIDPrefix+c.Stream))
	}
	write(body, settings)
	return err
}

func addBlock(file *hclwrite.Body, kind string, labels ...string) *hclwrite.Body {
	file.AppendNewline()
	return file.AppendNewBlock(kind, labels).Body()
}

func addResource(file *hclwrite.Body, a address) *hclwrite.Body {
	return addBlock(file, "resource", a.resourceType, a.label)
}

// reference writes an address as it is, without quotes.
func reference(address string) hclwrite.Tokens { return hclwrite.TokensForIdentifier(address) }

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
