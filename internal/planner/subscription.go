package planner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	defaultConcurrency  = 64
	defaultAttempts     = 5
	defaultMaxKeepAlive = 5 * time.Minute
	// defaultAckPending leaves room to fetch a full load while acks are on their way.
	defaultAckPending = 4000
)

var defaultRetry = []time.Duration{2 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute}

// subscription is a subscription as the config describes it, with the handlers that
// have joined it so far.
type subscription struct {
	name   string
	kind   *kind
	config block
	// key names its block in the config. prefix and holders are as in [plan.Subscription].
	key, prefix, holders string
	defaultDurable       string
	// stream is where its subjects belong. In core mode that stream is never made.
	stream *stream
	// stated and given are as in [stream], for the consumer.
	stated stated
	given  natsjs.ConsumerConfig
	// handlers are by pattern.
	handlers map[string]Handler
}

func newSubscription(k *kind, b block, from *stream) *subscription {
	s := &subscription{
		name: string(k.name), kind: k, config: b, key: k.key, prefix: from.prefix, holders: everythingUnder(from.holderPrefix),
		defaultDurable: wire.Identity(from.service) + "_" + k.token + "-consumer",
		stream:         from, stated: statedIn(b.Consumer), handlers: map[string]Handler{},
	}
	s.stated.writeTo(&s.given)
	return s
}

func (s *subscription) inCore() bool { return s.kind.inCore(s.config.Mode) }

// plan takes the name of the registry's bucket, in which handlers announce themselves.
func (s *subscription) plan(bucket string) plan.Subscription {
	planned := plan.Subscription{
		Name: s.name, Kind: s.kind.name, ConfigKey: s.key, Prefix: s.prefix, Holders: s.holders,
		Routes: s.routes(bucket),
		Policy: plan.Policy{
			Retry:       s.retry(nil),
			Concurrency: cmp.Or(s.config.Concurrency, defaultConcurrency),
			Replies:     s.kind.replies,
			Ticks:       s.kind.ticks,
		},
	}
	if s.config.OutageLimit != nil {
		planned.Policy.OutageLimit = new(*s.config.OutageLimit)
	}
	if s.inCore() {
		planned.Group = &plan.Group{Subject: planned.Prefix + ">", Name: s.identity() + "_" + s.kind.token + "_queue"}
		return planned
	}
	planned.Stream = s.stream.name()
	planned.Policy.Attempts = s.attempts()
	if s.kind.perReplica {
		planned.Policy.Concurrency = 1
		planned.Reader = s.reader(planned.Subjects())
		return planned
	}
	planned.Policy.KeepAlive = s.config.AckExtension.Interval
	planned.Policy.MaxKeepAlive = s.maxKeepAlive()
	planned.Consumer = s.consumer(planned.Subjects())
	return planned
}

func (s *subscription) identity() string { return wire.Identity(s.stream.service) }

func (s *subscription) routes(bucket string) []plan.Route {
	var routes []plan.Route
	for _, h := range s.handlers {
		route := plan.Route{Pattern: h.Pattern, Timeout: s.timeout(h), Retry: s.retry(h.Retry), Keyed: h.Keyed}
		if h.Announced {
			route.Announcement = s.registryKey(bucket, h.Pattern)
		}
		routes = append(routes, route)
	}
	slices.SortFunc(routes, func(a, b plan.Route) int { return strings.Compare(a.Pattern, b.Pattern) })
	return routes
}

func (s *subscription) timeout(h Handler) time.Duration {
	if h.Timeout != nil {
		return *h.Timeout
	}
	return s.config.Timeout
}

// retry returns a handler's own delays, or else the config's, or else the default.
// An empty list is not an unset one: it means "retry at once".
func (s *subscription) retry(own []time.Duration) []time.Duration {
	delays := defaultRetry
	switch {
	case s.kind.replies:
		return nil
	case own != nil:
		delays = own
	case s.config.Retry != nil:
		delays = s.config.Retry
	}
	return append([]time.Duration(nil), delays...)
}

// attempts is the stated limit, or else enough to use every retry delay of every
// handler. They share one limit, since they share a consumer.
func (s *subscription) attempts() int {
	switch {
	case s.stated.has("max_deliver"):
		return s.given.MaxDeliver
	case s.kind.replies:
		return 1
	}
	attempts := defaultAttempts
	for _, h := range s.handlers {
		attempts = max(attempts, len(s.retry(h.Retry))+1)
	}
	return attempts
}

// maxKeepAlive is by default long enough for the slowest handler. The time that a batch
// takes to gather comes on top, since its handler has not started by then.
func (s *subscription) maxKeepAlive() time.Duration {
	running := max(defaultMaxKeepAlive, s.config.Timeout)
	var gathering time.Duration
	for _, h := range s.handlers {
		running = max(running, s.timeout(h))
		gathering = max(gathering, h.BatchWait)
	}
	return cmp.Or(s.config.AckExtension.MaxDuration, running) + gathering
}

// ackPending is the default of max_ack_pending, with room for several replicas that
// each have every worker busy or a batch full.
func (s *subscription) ackPending() int {
	held := s.config.Concurrency
	for _, h := range s.handlers {
		held = max(held, h.BatchSize)
	}
	return max(defaultAckPending, 4*held)
}

func (s *subscription) consumer(subjects []string) *plan.Consumer {
	config := natsjs.ConsumerConfig{
		Durable: s.defaultDurable,
		AckWait: s.kind.ackWait, MaxDeliver: s.attempts(), MaxAckPending: s.ackPending(),
	}
	s.stated.writeTo(&config)
	config.MaxAckPending = cmp.Or(config.MaxAckPending, -1)
	// Only in a workqueue can a message that the server has given up on be found again.
	// On any other stream the server never gives up, and the service counts the attempts.
	if s.stream.plan().Config.Retention != natsjs.WorkQueuePolicy {
		config.MaxDeliver = -1
	}
	// All that is under the service's default prefix is meant for it. Under any other,
	// it takes only what it handles.
	filters := []string{s.stream.prefix + ">"}
	if s.config.SubjectPrefix != "" || s.stream.kind.shared {
		filters = subject.Minimize(subjects)
	}
	natsconfig.SetFilters(&config, filters)
	// Service a_b with subscription c has the same name for it as service a with b_c.
	// The stamp lets the second of them be refused, rather than take the other's messages.
	if s.kind.named && !s.stated.has("durable_name") && s.config.Management.Consumer == plan.Auto {
		config.Metadata = withEntry(config.Metadata, wire.Owner, s.stream.service)
	}

	consumer := &plan.Consumer{Management: s.config.Management.Consumer, Config: config, Stated: s.stated.settings()}
	if !s.stated.has("max_deliver") && s.attempts() > defaultAttempts {
		consumer.MinAttempts = s.attempts()
	}
	return consumer
}

func (s *subscription) reader(subjects []string) *plan.Reader {
	config := natsjs.ConsumerConfig{
		Name: s.identity() + "_", AckPolicy: natsjs.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: 30 * time.Second,
	}
	s.stated.writeTo(&config)
	// The service retries a message in place, so the server delivers each only once.
	config.MaxDeliver = 0

	filters := subject.Minimize(subjects)
	// Servers before 2.12 refuse filters that partly overlap.
	_, _, overlap := subject.PartialOverlap(filters)
	if overlap {
		filters = []string{s.stream.prefix + ">"}
	}
	natsconfig.SetFilters(&config, filters)
	return &plan.Reader{Config: config, Stated: s.stated.settings()}
}
