package planner

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	defaultCoreCallTimeout   = 30 * time.Second
	defaultStoredCallTimeout = 3 * time.Minute

	// maxCachedTargets bounds the memory of a service that takes names from its input.
	maxCachedTargets = 1024
)

// Target is a service to send to, as reached through one connection. It is shared
// between callers, so none may change it.
type Target struct {
	Service    string
	Connection string
	// ConnectionIndex is the connection's place in the plan.
	ConnectionIndex int
	// Own says that it is the planner's own service.
	Own bool
	// Caller is the name of the planner's own service on the wire.
	Caller string
	Codec  payload.Codec
	// CallTimeout bounds a command whose context has no deadline.
	CallTimeout time.Duration
	// Err says why nothing can be sent. The other fields are then safe to read, but
	// mean nothing.
	Err error

	destinations []Destination
	// topics has the destinations of topics, by first token, as they are asked for.
	topics     sync.Map
	topicCount atomic.Int32
	connection *connection
}

// Destination is where a [Target] takes one kind of message.
type Destination struct {
	Kind plan.Kind
	// Prefix goes before a pattern to give its subject, and ends with a dot.
	Prefix string
	// HolderPrefix is the same for the messages that hold schedules. It is empty if
	// the kind cannot be scheduled.
	HolderPrefix string
	// Stream is certain for the service itself. For another it is the default name,
	// which that service may have changed. It is empty if Core is set.
	Stream string
	// Shared says that any service may handle the messages.
	Shared bool
	// Core says that they travel over core NATS, where no stream stores them.
	Core bool
	// Replies and Ticks are as in [plan.Publication].
	Replies bool
	Ticks   bool
	// Codec is the target's, unless the topic has its own.
	Codec payload.Codec
	// Err says why nothing may be sent there.
	Err error
}

// Destination returns where the target takes a message of the kind. Only for a topic
// does that depend on the pattern.
func (t *Target) Destination(kind plan.Kind, pattern string) *Destination {
	for i := range t.destinations {
		if t.destinations[i].Kind == kind {
			return &t.destinations[i]
		}
	}
	token := subject.FirstToken(pattern)
	known, isKnown := t.topics.Load(token)
	if isKnown {
		return known.(*Destination)
	}
	s := t.connection.newTopicStream(token)
	to := &Destination{Kind: topics.name, HolderPrefix: s.holderPrefix, Stream: s.name(), Shared: true, Err: checkPublishable(pattern)}
	to.Codec = t.connection.topicCodec(token, t.Codec)
	if t.topicCount.Load() < maxCachedTargets {
		t.topicCount.Add(1)
		t.topics.Store(token, to)
	}
	return to
}

type targetKey struct{ service, connection string }

// Target returns a service as reached through the named connection. With "", that is
// the one that the config gives the target, or else the default. A repeated call with
// valid names does not allocate.
func (p *Planner) Target(service, connection string) *Target {
	key := targetKey{service, connection}
	p.cacheMu.RLock()
	t := p.cache[key]
	p.cacheMu.RUnlock()
	if t != nil {
		return t
	}
	t = p.newTarget(service, cmp.Or(connection, p.targets[service].Connection))
	if t.Err != nil {
		return t
	}
	p.cacheMu.Lock()
	defer p.cacheMu.Unlock()
	if len(p.cache) >= maxCachedTargets {
		clear(p.cache)
	}
	p.cache[key] = t
	return t
}

func (p *Planner) newTarget(service, connection string) *Target {
	var problems configfile.Problems
	checkServiceName(&problems, "target", service)
	t := &Target{Service: service, Own: service == p.service, Caller: wire.Identity(p.service), Err: problems.Err(ErrInvalidSubject)}
	c := p.connection(connection)
	if c == nil {
		t.Err = fmt.Errorf("%w: connection %q is not one of %s", ErrInvalidConfig, connection, p.connectionNames())
		c = p.connection("")
	}
	t.Connection, t.connection = c.name, c
	t.ConnectionIndex = slices.Index(p.connections, c)

	declared := p.targets[service]
	t.Codec = declared.Codec
	if t.Codec == nil {
		t.Codec = c.Codec
	}
	for _, k := range kinds {
		ours, theirs := c.preset(k.name), k.block(declared.blocks)
		to := newDestination(service, ours, theirs)
		to.Codec = t.Codec
		t.destinations = append(t.destinations, to)
		if to.Replies {
			t.CallTimeout = cmp.Or(theirs.Timeout, ours.config.Timeout, defaultCallTimeout(to))
		}
	}
	return t
}

// newDestination takes this service's own subscription for a kind, and what its config
// declares of the target for the same kind.
func newDestination(service string, ours *subscription, theirs block) Destination {
	k := ours.kind
	customPrefix, stream := theirs.SubjectPrefix, k.streamName(service)
	if service == ours.stream.service {
		customPrefix = ours.config.SubjectPrefix
	}
	// Every service's way to a shared stream has the same prefix, and must give the same name.
	if service == ours.stream.service || k.shared && customPrefix == ours.config.SubjectPrefix {
		stream = ours.stream.name()
	}
	to := Destination{
		Kind: k.name, Prefix: k.prefix(service, customPrefix), HolderPrefix: k.holderPrefix(service, customPrefix),
		Shared: k.shared, Core: k.inCore(cmp.Or(theirs.Mode, ours.config.Mode)), Replies: k.replies, Ticks: k.ticks,
	}
	if !to.Core {
		to.Stream = stream
	}
	return to
}

func defaultCallTimeout(to Destination) time.Duration {
	if to.Core {
		return defaultCoreCallTimeout
	}
	return defaultStoredCallTimeout
}
