package terraform

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// resource is an instance of a stream, a bucket or a consumer.
type resource struct {
	instance
	scope *scope
	// change and block are nil in a state.
	change *change
	block  *resourceConfig

	// isForgotten says that the plan drops it from the state, and leaves it on the server.
	isForgotten bool
	// predecessor is the forgotten resource that has declared the same entity, if any.
	predecessor *resource
	// hidden names the attributes whose values were taken out, because they are sensitive.
	hidden []string

	// Resource and request are set by decode, but for the Location.
	iac.Resource
	request iac.Request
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
			mentioned[c.Address] = !c.does("forget")
			mentioned[c.PreviousAddress] = true
		}
	}
	// OpenTofu lists what it forgets among the planned values, but without any. The prior state has them.
	list = slices.DeleteFunc(list, func(r *resource) bool { return changes[r.Address].onlyForgets() })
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
	list = append(list, slices.DeleteFunc(rest, func(r *resource) bool { return mentioned[r.Address] })...)
	for _, r := range list {
		r.isForgotten = changes[r.Address].onlyForgets()
		r.Location = doc.prefix + r.Address
	}
	return list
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
func (c *change) former(location string, secrets secrets) (*resource, error) {
	r := &resource{instance: instance{identity: c.identity, Values: maps.Clone(c.Change.Before)}}
	r.Location = location
	secrets.hide(r, c)
	err := r.decode()
	return r, err
}

func (r *resource) decode() (err error) {
	if r.Type == consumerType {
		err = r.decodeConsumer()
	} else {
		err = r.decodeStream()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.Location, err)
	}
	return nil
}

func (r *resource) decodeStream() (err error) {
	r.request.SentStream, err = declare(r, streamSchema(r.Type))
	r.Stream = iac.FillStream(r.request.SentStream)
	r.Entity.Stream = r.Stream.Name
	if r.Stream.Name == "" {
		r.Doubt = r.whyUnknown("name")
	}
	return err
}

func (r *resource) decodeConsumer() (err error) {
	r.request.SentConsumer, err = declare(r, consumers)
	r.Consumer = iac.FillConsumer(r.request.SentConsumer)
	if err != nil {
		return err
	}
	r.Entity = iac.Entity{Consumer: r.Consumer.Durable, IsConsumer: true}
	if r.Consumer.Durable == "" {
		r.Doubt = r.whyUnknown("durable_name")
	}
	id := r.Values.text("stream_id")
	stream, isID := strings.CutPrefix(id, streamIDPrefix)
	if id != "" && !isID {
		return fmt.Errorf("stream_id %q is not the id of a stream, so the apply would fail; write %s.NAME.id, or %q",
			id, streamType, streamIDPrefix+id)
	}
	r.Entity.Stream = stream
	return nil
}

// findStream names the stream of a consumer whose stream_id is not known yet.
func (r *resource) findStream(t *tracer) {
	var from origin
	if r.block != nil && !slices.Contains(r.hidden, "stream_id") {
		from = t.trace(r.scope, r.block.Expressions["stream_id"], r.block.ForEach)
	}
	switch {
	case from.doubt != "":
		r.Doubt = "the stream_id of " + r.Location + " " + from.doubt
	case from.stream == nil:
		r.Doubt = r.whyUnknown("stream_id")
	case from.stream.Stream.Name == "":
		r.Doubt = from.stream.Doubt
	default:
		r.Entity.Stream = from.stream.Stream.Name
	}
}

func (r *resource) whyUnknown(attribute string) string {
	if slices.Contains(r.hidden, attribute) {
		return "the " + attribute + " of " + r.Location + " is sensitive"
	}
	return "the " + attribute + " of " + r.Location + " is not known until apply"
}

// declare decodes what the provider sends for r, and notes which fields are unknown or written.
func declare[C natsconfig.Config](r *resource, s schema[C]) (config C, err error) {
	m, err := s.decode(r.Values, r.change)
	if err != nil {
		return config, err
	}
	if r.block != nil {
		r.Written = []string{}
	}
	for _, a := range m.attributes() {
		unknown := r.change.leavesUnknown(a.name) || slices.Contains(r.hidden, a.name)
		if r.block != nil {
			e := r.block.Expressions[a.name]
			isDynamic := a.is(block) && (unknown || isSet(r.Values[a.name])) // The configuration omits dynamic blocks.
			if isDynamic || e != nil && string(e.Constant) != "null" {
				r.Written = append(r.Written, a.field)
			} else if a.is(computed) {
				unknown = false
			}
		}
		if unknown {
			r.Unknown = append(r.Unknown, a.field)
			if choice(a.field) == "deliver_policy" {
				r.Unknown = append(r.Unknown, "deliver_policy")
			}
		}
	}
	slices.Sort(r.Unknown)
	slices.Sort(r.Written)
	r.Unknown, r.Written = slices.Compact(r.Unknown), slices.Compact(r.Written)
	return m.request(), nil
}
