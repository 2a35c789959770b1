package planner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// topics is the preset of a topic's stream. Unlike the other kinds it has no one
// stream or subscription: a subject's first token picks the stream, and the
// service's code names the subscription.
var topics = &kind{
	name: plan.KindTopic, key: "topics", token: "topic", holders: "_sch",
	role: plan.Log, shared: true, named: true, keep: 7 * day, ackWait: 10 * time.Second,
	defaults: natsjs.StreamConfig{MaxBytes: 512 * mib, MaxMsgs: 5_000_000, MaxConsumers: logConsumers},
}

// reservedNames are those of the subscriptions that jetbind makes itself.
var reservedNames = []string{"topic", "command", "event", "broadcast", "ordered", "schedule", "retry"}

// newTopicStream returns the stream of the subjects that start with token.
func (c *connection) newTopicStream(token string) *stream {
	b := c.withModes(c.Topics[token])
	b.SubjectPrefix = token
	s := newStream(topics, b, c.service, c.name)
	s.key = "topics." + token
	s.defaultName = token
	// Holders live outside the topic's subjects, or a subscription to them all would get them.
	s.holderPrefix = topics.holders + "." + token + "."
	s.foreign = true
	return s
}

// topicStream is newTopicStream for a topic that the service uses, so it joins the plan.
func (c *connection) topicStream(token string) *stream {
	if c.topics[token] == nil {
		c.topics[token] = c.newTopicStream(token)
	}
	return c.topics[token]
}

func (c *connection) newNamedSubscription(name string, from *stream) *subscription {
	s := newSubscription(topics, c.withModes(c.subscriptionConfig(name)), from)
	s.name = name
	s.key = "subscriptions." + name
	s.prefix = ""
	s.holders = ""
	s.defaultDurable = c.service + "_" + name
	return s
}

// subscriptionFor returns the subscription that a handler with a valid pattern joins.
// The first handler of a named subscription makes it.
func (c *connection) subscriptionFor(h Handler) (*subscription, error) {
	if h.Kind != topics.name {
		return c.preset(h.Kind), nil
	}
	err := cmp.Or(c.validateSubscriptionName(h.Subscription), c.validateTopic(h.Pattern))
	if err != nil {
		return nil, err
	}
	from := c.topicStream(subject.FirstToken(h.Pattern))
	s := c.subscription(h.Subscription)
	if s == nil {
		s = c.newNamedSubscription(h.Subscription, from)
		c.subscriptions = append(c.subscriptions, s)
	}
	if s.stream.name() != from.name() {
		return nil, fmt.Errorf("it is in stream %s, and the subscription already reads %s; a subscription reads one stream, so give this one another name",
			from.name(), s.stream.name())
	}
	return s, nil
}

func (c *connection) validateSubscriptionName(name string) error {
	err := wire.ValidateName(name)
	switch {
	case err != nil:
		return fmt.Errorf("the subscription's name is not valid: %w", err)
	case len(c.service)+len(name) > maxNameBytes:
		return fmt.Errorf("the names of the service and the subscription are longer than %d bytes together", maxNameBytes)
	case name == defaultSubscription:
		return errors.New("in the config, that name stands for every subscription; choose another")
	case slices.Contains(reservedNames, name):
		return errors.New("jetbind has a subscription of its own under that name; choose another")
	}
	return nil
}

// validateTopic makes sure that a valid pattern tells which stream it is in.
func (c *connection) validateTopic(pattern string) error {
	token := subject.FirstToken(pattern)
	if !subject.IsLiteral(token) {
		return errors.New("its first token says which stream it is in, so it cannot be a wildcard")
	}
	err := wire.ValidateName(c.newTopicStream(token).name())
	if err != nil {
		return fmt.Errorf("its first token cannot be the name of a stream: %w; set topics.%s.stream.name", err, token)
	}
	return nil
}

// Publish records that the service publishes a topic or a broadcast. The connection
// is empty for the default one. [Planner.Plan] reports mistakes.
func (p *Planner) Publish(connection string, contract Contract) {
	err := p.publish(connection, contract)
	if err != nil {
		p.mistakes.Add(fmt.Sprintf("published %s %q", contract.Kind, contract.Pattern), "%v", err)
	}
}

func (p *Planner) publish(connection string, contract Contract) error {
	c := p.connection(connection)
	if c == nil {
		return fmt.Errorf("connection %q is not one of %s", connection, p.connectionNames())
	}
	err := subject.ValidatePattern(contract.Pattern)
	if err != nil {
		return fmt.Errorf("the pattern is not valid: %w", err)
	}
	if contract.Kind == topics.name {
		err = c.ownTopic(contract.Pattern)
	}
	if err != nil {
		return err
	}
	return c.recordSent(p.service, contract)
}

// ownTopic makes the service an owner of the stream that a pattern is in.
func (c *connection) ownTopic(pattern string) error {
	err := cmp.Or(c.validateTopic(pattern), checkPublishable(pattern))
	if err != nil {
		return err
	}
	if !strings.Contains(pattern, ".") {
		return fmt.Errorf("a topic has at least two tokens, such as %s.changed, since its stream takes %[1]s.>", pattern)
	}
	c.topicStream(subject.FirstToken(pattern)).foreign = false
	return nil
}

// checkPublishable refuses a topic in the subjects that NATS and jetbind keep for
// themselves, where a message could act as a request to the server.
func checkPublishable(topic string) error {
	if strings.HasPrefix(topic, "$") || strings.HasPrefix(topic, "_") {
		return errors.New(`subjects that start with "$" or "_" are reserved for NATS and jetbind`)
	}
	return nil
}

// neededTopicStreams returns the streams of the topics that are published or subscribed to.
func (c *connection) neededTopicStreams() []*stream {
	var streams []*stream
	for _, token := range slices.Sorted(maps.Keys(c.topics)) {
		streams = append(streams, c.topics[token])
	}
	return streams
}

// checkTopics checks the config's blocks, whether or not the code will use them.
func (c *connection) checkTopics(problems *configfile.Problems) {
	for _, token := range slices.Sorted(maps.Keys(c.Topics)) {
		if subject.ValidateLiteral(token) != nil || strings.Contains(token, ".") {
			problems.Add(c.path+"topics", "%q is not the first token of a subject; for orders.placed, write orders", token)
			continue
		}
		s := c.newTopicStream(token)
		s.check(problems, c.path+s.key+".")
	}
	c.checkDefaultSubscription(problems)
	for _, name := range slices.Sorted(maps.Keys(c.Subscriptions)) {
		s := c.newNamedSubscription(name, c.newTopicStream(name))
		s.check(problems, c.path+s.key+".")
	}
}

// checkSubscriptionNames refuses settings for a subscription that no code registers.
// They may be inherited, so it is enough that any connection has the subscription.
func (p *Planner) checkSubscriptionNames(problems *configfile.Problems) {
	var registered []string
	for _, c := range p.connections {
		for _, s := range c.subscriptions {
			if s.kind.named {
				registered = append(registered, s.name)
			}
		}
	}
	known := "it registers none"
	if len(registered) > 0 {
		known = "it registers " + strings.Join(slices.Compact(slices.Sorted(slices.Values(registered))), ", ")
	}
	var reported []string
	for _, c := range p.connections {
		for _, name := range slices.Sorted(maps.Keys(c.Subscriptions)) {
			// A deployment that only publishes may share its config with one that subscribes.
			isKnown := name == defaultSubscription || slices.Contains(registered, name)
			if !isKnown && !slices.Contains(reported, name) && !isTrue(c.PublisherOnly) {
				reported = append(reported, name)
				problems.Add("subscriptions."+name, "the code subscribes to nothing under that name; %s", known)
			}
		}
	}
}

// unusedTopicKeys lists the connection's settings for topics that have no effect on
// any connection. They are no mistake, since services may share that part of a config.
func (p *Planner) unusedTopicKeys(c *connection) []string {
	var unused []string
	for _, token := range slices.Sorted(maps.Keys(c.Topics)) {
		isUsed := slices.ContainsFunc(p.connections, func(other *connection) bool { return other.topics[token] != nil })
		isOwned := slices.ContainsFunc(p.connections, func(other *connection) bool {
			return other.topics[token] != nil && !other.topics[token].foreign
		})
		switch {
		case isTrue(c.PublisherOnly):
		case !isUsed:
			unused = append(unused, "topics."+token)
		case !isOwned && c.Topics[token].Keep != nil:
			unused = append(unused, "topics."+token+".keep")
		}
	}
	return unused
}
