package asyncapi

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jetbind/jetbind/internal/contract"
	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type document struct {
	AsyncAPI string `json:"asyncapi"`
	Info     struct {
		Title   string `json:"title"`
		Version string `json:"version"`
	} `json:"info"`
	Channels   map[string]*channel  `json:"channels"`
	Operations map[string]operation `json:"operations"`
	Components struct {
		Schemas map[string]*plan.Schema `json:"schemas"`
	} `json:"components"`

	// channelIDs and schemaIDs are the keys under which those of the plan stand here.
	channelIDs map[route]string
	schemaIDs  map[string]string
}

// route is a subject on one connection or, with isReply, the way back from it.
type route struct {
	system, subject string
	isReply         bool
}

type channel struct {
	// Address is nil where it is not known, or AsyncAPI has no way to write it.
	Address     *string              `json:"address"`
	Description string               `json:"description,omitempty"`
	Parameters  map[string]parameter `json:"parameters,omitempty"`
	Messages    map[string]message   `json:"messages"`
}

type parameter struct {
	Description string `json:"description"`
}

type message struct {
	Title       string     `json:"title,omitempty"`
	Description string     `json:"description,omitempty"`
	ContentType string     `json:"contentType,omitempty"`
	Payload     *reference `json:"payload,omitempty"`
}

type reference struct {
	Ref string `json:"$ref"`
}

// carriage is a channel, and those of its messages that an operation or its reply uses.
type carriage struct {
	Channel  reference   `json:"channel"`
	Messages []reference `json:"messages"`
}

type operation struct {
	Action  string `json:"action"`
	Summary string `json:"summary"`
	carriage
	Reply    *carriage                    `json:"reply,omitempty"`
	Bindings map[string]map[string]string `json:"bindings,omitempty"`
}

var contentTypes = map[plan.Encoding]string{
	plan.JSON: "application/json", plan.MessagePack: "application/vnd.msgpack",
	plan.Protobuf: "application/x-protobuf", plan.Raw: "application/octet-stream",
}

func newDocument(p plan.Plan) (*document, error) {
	d := &document{AsyncAPI: "3.0.0", Channels: map[string]*channel{}, Operations: map[string]operation{}, channelIDs: map[route]string{}}
	d.Info.Title = p.Service
	d.Info.Version = "unversioned" // The key is required, and a plan does not know its service's version.
	err := d.addSchemas(p.Schemas)
	if err != nil {
		return nil, err
	}
	plans := []plan.Plan{p}
	network := contract.NewNetwork(plans, contract.HasSeveralSystems(plans))
	for _, s := range network.Senders {
		d.addSender(s)
	}
	for _, h := range network.Handlers {
		d.addHandler(h)
	}
	return d, nil
}

func (d *document) addSender(s *contract.Sender) {
	op := operation{Action: "send", Summary: fmt.Sprintf("Sends the %s to %s.", s.Kind, s.Service)}
	switch {
	case s.Shared:
		op.Summary = fmt.Sprintf("Publishes the %s.", s.Kind)
	case s.Ticks:
		op.Summary = fmt.Sprintf("Sets schedules whose ticks the server sends to %s.", s.Service)
	}
	op.carriage = d.carry(route{s.System, s.Subject, false}, s.Payload)
	if s.Replies {
		op.Reply = new(d.carry(route{s.System, s.Subject, true}, s.Reply))
	}
	d.Operations[schema.FreeName("send."+identifier(s.Subject), d.Operations)] = op
}

func (d *document) addHandler(h *contract.Handler) {
	op := operation{Action: "receive", Summary: fmt.Sprintf("Handles the %s in subscription %s.", h.Subscription.Kind, h.Subscription.Name)}
	op.carriage = d.carry(route{h.System, h.Subject, false}, h.Payload)
	if h.Subscription.Policy.Replies {
		op.Reply = new(d.carry(route{h.System, h.Subject, true}, h.Reply))
	}
	if h.Subscription.Group != nil {
		op.Bindings = map[string]map[string]string{"nats": {"queue": h.Subscription.Group.Name}}
	}
	d.Operations[schema.FreeName(h.Subscription.Name+"."+identifier(h.Pattern), d.Operations)] = op
}

// carry puts a payload on the channel of a route, and refers to both.
func (d *document) carry(r route, payload plan.Payload) carriage {
	id, exists := d.channelIDs[r]
	if !exists {
		id = identifier(r.subject)
		if r.isReply {
			id += ".reply"
		}
		id = schema.FreeName(id, d.Channels)
		d.channelIDs[r] = id
		d.Channels[id] = newChannel(r)
	}
	m := message{Title: payload.GoType, ContentType: contentTypes[payload.Encoding]}
	name, isKnown := d.schemaIDs[payload.Schema]
	if isKnown {
		m.Payload = &reference{schemaPrefix + name}
	} else {
		name = schema.FreeName("unknown", d.Channels[id].Messages)
		m.Description = "Its schema is not known: " + cmp.Or(payload.Unknown, "the plan does not have its type") + "."
	}
	d.Channels[id].Messages[name] = m
	return carriage{reference{"#/channels/" + id}, []reference{{"#/channels/" + id + "/messages/" + name}}}
}

// identifier spells out a subject's wildcards, which a key cannot have.
func identifier(subject string) string {
	return strings.NewReplacer("*", "any", ">", "all").Replace(subject)
}

func newChannel(r route) *channel {
	c := &channel{Messages: map[string]message{}, Description: "The subject " + r.subject}
	if r.isReply {
		c.Description = "The caller's inbox, for replies to " + r.subject
	}
	if r.system != "" {
		c.Description += ", on connection " + r.system
	}
	// In an address, braces would make a parameter and the others are not allowed.
	if r.isReply || strings.ContainsAny(r.subject, "{}?#") {
		return c
	}
	c.Parameters = map[string]parameter{}
	tokens := strings.Split(r.subject, ".")
	for i, token := range tokens {
		switch token {
		case "*":
			name := fmt.Sprint("token", i+1)
			c.Parameters[name] = parameter{"Any one token."}
			tokens[i] = "{" + name + "}"
		case ">":
			c.Parameters["rest"] = parameter{"One or more tokens."}
			tokens[i] = "{rest}"
		}
	}
	c.Address = new(strings.Join(tokens, "."))
	return c
}
