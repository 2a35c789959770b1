package planner

import (
	"reflect"

	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Types are the Go types of a contract. Reply is nil unless it is a command.
type Types struct{ Payload, Reply reflect.Type }

// DescribedPlan is [Planner.Plan] with the schemas of the payloads. A boot has no use
// for them, so it takes the plan without. A type that has none is no mistake.
func (p *Planner) DescribedPlan() (plan.Plan, error) {
	whole, err := p.Plan()
	if err != nil {
		return plan.Plan{}, err
	}
	book := schemaBook{payloads: map[description]plan.Payload{}, schemas: map[string]*plan.Schema{}}
	for i, c := range p.connections {
		planned := &whole.Connections[i]
		for _, s := range planned.Subscriptions {
			if s.Policy.Relays {
				continue // It has no handlers of its own.
			}
			for j := range s.Routes {
				route := &s.Routes[j]
				h := c.subscription(s.Name).handlers[route.Pattern]
				codec := p.CodecOf(h)
				route.Payload = book.describe(codec, h.Payload, plan.Read)
				route.Reply = book.describe(codec, h.Reply, plan.Written)
				route.Validates = h.Validation != nil
			}
		}
		for j := range planned.Publications {
			sent := &planned.Publications[j]
			pattern := sent.Subject[len(sent.Prefix):]
			types, isDeclared := c.sent[sending{sent.Service, sent.Kind, pattern}]
			if isDeclared {
				codec := p.Target(sent.Service, c.name).Destination(sent.Kind, pattern).Codec
				sent.Payload = book.describe(codec, types.Payload, plan.Written)
				sent.Reply = book.describe(codec, types.Reply, plan.Read)
			}
		}
	}
	if len(book.schemas) > 0 {
		whole.Schemas = book.schemas
	}
	return whole, nil
}

// CodecOf returns the codec of a handler whose connection exists.
func (p *Planner) CodecOf(h Handler) payload.Codec {
	c := p.connection(h.Connection)
	if h.Kind == topics.name {
		return c.topicCodec(subject.FirstToken(h.Pattern), c.Codec)
	}
	return c.Codec
}

// topicCodec returns the codec that the config gives the subjects that start with token, or else usual.
func (c *connection) topicCodec(token string, usual payload.Codec) payload.Codec {
	if c.Topics[token].Codec != nil {
		return c.Topics[token].Codec
	}
	return usual
}

// schemaBook gives each schema of a plan a name, so that the plan holds it only once.
type schemaBook struct {
	payloads map[description]plan.Payload
	schemas  map[string]*plan.Schema
}

type description struct {
	codec, payload reflect.Type
	encoding       plan.Encoding
	side           plan.Side
}

// describe returns the zero Payload for a nil type.
func (b schemaBook) describe(codec payload.Codec, t reflect.Type, side plan.Side) plan.Payload {
	if t == nil {
		return plan.Payload{}
	}
	key := description{reflect.TypeOf(codec), t, payload.EncodingOf(codec, t), side}
	described, isKnown := b.payloads[key]
	if isKnown {
		return described
	}
	described = plan.Payload{GoType: schema.TypeName(t), Encoding: key.encoding}
	derived, err := payload.Describe(codec, t, side)
	if err != nil {
		described.Unknown = err.Error()
	} else {
		described.Schema = schema.FreeName(key.name(), b.schemas)
		b.schemas[described.Schema] = derived
	}
	b.payloads[key] = described
	return described
}

// name is such as "shop.Order-read", with the encoding too unless that is the default.
func (d description) name() string {
	t := d.payload
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := "payload"
	if t.Name() != "" {
		name = schema.TypeName(t)
	}
	if d.encoding != plan.JSON {
		name += "-" + string(d.encoding)
	}
	return name + "-" + string(d.side)
}
