package terraform

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning"
)

// resource is an instance of a stream, a bucket or a consumer.
type resource struct {
	instance
	scope *scope
	// change and block are nil in a state.
	change *change
	block  *resourceConfig

	// What follows is set by decode.
	provisioning.Declaration
	entity   entity
	stream   natsjs.StreamConfig
	consumer natsjs.ConsumerConfig
	// doubt says why entity lacks a name.
	doubt string
}

// entity names a stream or a consumer on the server.
type entity struct {
	stream, consumer string
	isConsumer       bool
}

// resources lists what will exist after the apply, as far as doc tells.
func (doc *document) resources() []*resource {
	root := &scope{call: moduleCall{Module: doc.Configuration.Root}}
	list := collect(nil, cmp.Or(doc.PlannedValues, doc.Values).Root, root)
	changes, mentioned := map[string]*change{}, map[string]bool{}
	for _, c := range doc.ResourceChanges {
		if c != nil && c.Deposed == "" {
			changes[c.Address] = c
			// What Terraform only forgets stays on the server.
			mentioned[c.Address], mentioned[c.PreviousAddress] = !c.does("forget"), true
		}
	}
	blocks := map[*moduleConfig]map[string]*resourceConfig{}
	for _, r := range list {
		config := r.scope.call.Module
		if config != nil && blocks[config] == nil {
			blocks[config] = config.blocks()
		}
		r.change, r.block = changes[r.Address], blocks[config][r.Type+"."+r.Name]
		mentioned[r.Address] = true
	}
	// A plan with -target or -refresh-only leaves the rest as it is.
	rest := collect(nil, doc.PriorState.Values.Root, root)
	return append(list, slices.DeleteFunc(rest, func(r *resource) bool { return mentioned[r.Address] })...)
}

func (m *moduleConfig) blocks() map[string]*resourceConfig {
	blocks := map[string]*resourceConfig{}
	for _, b := range m.Resources {
		if b != nil {
			blocks[b.Address] = b
		}
	}
	return blocks
}

func collect(list []*resource, m module, s *scope) []*resource {
	for _, i := range m.Resources {
		if i.isJetStream() && i.DeposedKey == "" {
			list = append(list, &resource{instance: i, scope: s})
		}
	}
	for _, child := range m.Children {
		list = collect(list, child, s.enter(strings.TrimPrefix(child.Address, s.prefix+"module.")))
	}
	return list
}

// former is the resource as it is before the change.
func (c *change) former() (*resource, error) {
	r := &resource{instance: instance{identity: c.identity, Values: c.Change.Before}}
	return r, r.decode()
}

func (r *resource) decode() (err error) {
	r.Location = r.Address
	if r.Type == consumerType {
		err = r.decodeConsumer()
	} else {
		err = r.decodeStream()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.Address, err)
	}
	return nil
}

func (r *resource) decodeStream() (err error) {
	r.stream, err = declare(r, streamSchema(r.Type))
	if r.entity.stream = r.stream.Name; r.stream.Name == "" {
		r.doubt = "the name of " + r.Address + " is not known until apply"
	}
	return err
}

func (r *resource) decodeConsumer() (err error) {
	if r.consumer, err = declare(r, consumers); err != nil {
		return err
	}
	if r.entity = (entity{consumer: r.consumer.Durable, isConsumer: true}); r.consumer.Durable == "" {
		r.doubt = "the durable_name of " + r.Address + " is not known until apply"
	}
	if id := r.Values.text("stream_id"); id != "" {
		var ok bool
		if r.entity.stream, ok = strings.CutPrefix(id, streamIDPrefix); !ok {
			return fmt.Errorf("stream_id %q is not the id of a stream, so the apply would fail; write %s.NAME.id, or %q",
				id, streamType, streamIDPrefix+id)
		}
	}
	return nil
}

// findStream names the stream of a consumer whose stream_id is not known yet.
func (r *resource) findStream(t *tracer) {
	var from origin
	if r.block != nil {
		from = t.trace(r.scope, r.block.Expressions["stream_id"], r.block.ForEach)
	}
	switch {
	case from.doubt != "" || from.stream == nil:
		r.doubt = "the stream_id of " + r.Address + " " + cmp.Or(from.doubt, "is not known until apply")
	case from.stream.stream.Name == "":
		r.doubt = from.stream.doubt
	default:
		r.entity.stream = from.stream.stream.Name
	}
}

// declare decodes r's config, and notes which fields are unknown or written.
func declare[C natsconfig.Config](r *resource, s schema[C]) (config C, err error) {
	m, err := s.decode(r.Values, r.change)
	if err != nil {
		return config, err
	}
	if r.block != nil {
		r.Written = []string{}
	}
	for _, a := range m.attributes() {
		unknown := r.change.leavesUnknown(a.name)
		if r.block != nil {
			e := r.block.Expressions[a.name]
			isDynamic := a.is(block) && (unknown || isSet(r.Values[a.name])) // the configuration omits dynamic blocks
			if isDynamic || e != nil && string(e.Constant) != "null" {
				r.Written = append(r.Written, a.field)
			} else if a.is(computed) {
				unknown = false
			}
		}
		if unknown {
			r.Unknown = append(r.Unknown, a.field)
			if topic(a.field) == "deliver_policy" {
				r.Unknown = append(r.Unknown, "deliver_policy")
			}
		}
	}
	slices.Sort(r.Unknown)
	slices.Sort(r.Written)
	r.Unknown, r.Written = slices.Compact(r.Unknown), slices.Compact(r.Written)
	return m.config(), nil
}
