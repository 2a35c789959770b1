package planner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/jetbind/jetbind/internal/endpoint"
	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// unnamedConnection is the name of the only connection of a config without a
// connections table. In such a table, it names the default one.
const unnamedConnection = "default"

// Connection is what it takes to run a [plan.Connection], and cannot be in a plan file.
type Connection struct {
	Name string
	// Named says that the config has a connections table, so errors should give the name.
	Named bool
	// Critical says that the service cannot boot, or be ready, without the connection.
	Critical bool
	// ShutdownTimeout is 0 if the config does not set it.
	ShutdownTimeout time.Duration
	Codec           payload.Codec
	Endpoint        endpoint.Endpoint
}

// Connections returns the connections, in the order of the plan's.
func (p *Planner) Connections() []Connection {
	var connections []Connection
	for _, c := range p.connections {
		connections = append(connections, Connection{
			Name:            c.name,
			Named:           c.path != "",
			Critical:        c.Critical == nil || *c.Critical,
			ShutdownTimeout: c.ShutdownTimeout,
			Codec:           c.Codec,
			Endpoint:        endpoint.Endpoint{Conn: c.Conn, URLs: c.urls(), Auth: c.Auth, TLS: c.TLS, Options: c.Options},
		})
	}
	return connections
}

// connection is the config of one NATS system after inheritance, with the streams and
// subscriptions that it describes. A plan has only those of them that are in use.
type connection struct {
	connectionInput
	service string
	name    string
	// path is what its keys start with in errors: "" or "connections.NAME.".
	path string

	subscriptions []*subscription
	dlq           *stream
	// topics has the streams of the topics that are in use, by first token.
	topics map[string]*stream
	// sent has what the code says it publishes or sends.
	sent map[sending]Types
	// buckets are those that the service's code has asked for.
	buckets []plan.Stream
}

func newConnection(service, name, path string, in connectionInput) *connection {
	c := &connection{connectionInput: in, service: service, name: name, path: path, topics: map[string]*stream{}, sent: map[sending]Types{}}
	if c.Codec == nil {
		c.Codec = jsoncodec.Codec{}
	}
	c.Provisioning.Management = cmp.Or(c.Provisioning.Management, plan.Auto)
	if c.DLQ == nil {
		c.DLQ = &block{Disabled: c.Provisioning.Management == plan.Manual}
	}
	for _, k := range kinds {
		b := c.withModes(k.block(c.blocks))
		c.subscriptions = append(c.subscriptions, newSubscription(k, b, newStream(k, b, service, name)))
	}
	c.dlq = newStream(deadLetters, c.withModes(*c.DLQ), service, name)
	return c
}

// withModes gives the connection's management mode to the entities that set none.
func (c *connection) withModes(b block) block {
	b.Management.Stream = cmp.Or(b.Management.Stream, c.Provisioning.Management)
	b.Management.Consumer = cmp.Or(b.Management.Consumer, c.Provisioning.Management)
	return b
}

// preset returns the subscription that a kind's handlers join.
func (c *connection) preset(kind plan.Kind) *subscription { return c.subscription(string(kind)) }

// subscription returns the one of that name, or nil.
func (c *connection) subscription(name string) *subscription {
	i := slices.IndexFunc(c.subscriptions, func(s *subscription) bool { return s.name == name })
	if i < 0 {
		return nil
	}
	return c.subscriptions[i]
}

// active returns the subscriptions that will run.
func (c *connection) active() []*subscription {
	if isTrue(c.PublisherOnly) {
		return nil
	}
	// The presets come first. The order of the rest must not depend on that of the code.
	all := slices.Clone(c.subscriptions)
	slices.SortFunc(all[len(kinds):], func(a, b *subscription) int { return strings.Compare(a.name, b.name) })
	return slices.DeleteFunc(all, func(s *subscription) bool { return len(s.handlers) == 0 })
}

// urls reads each entry of servers as NATS_URL is read: as URLs between commas, whose
// scheme is optional.
func (c *connection) urls() []string {
	var urls []string
	for _, entry := range c.Servers {
		for server := range strings.SplitSeq(entry, ",") {
			urls = append(urls, endpoint.WithScheme(strings.TrimSpace(server)))
		}
	}
	return urls
}
