package planfile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Version 1 had one entry for each kind of message, which held the stream, the consumer
// and the subjects. The types below add its keys to those that version 2 still has.

type planV1 struct {
	Service     string         `json:"service"`
	Connections []connectionV1 `json:"connections"`
}

type connectionV1 struct {
	plan.Connection
	Streams []streamV1 `json:"streams"`
	Targets []targetV1 `json:"targets"`
	// Commands are the subjects that are handled in core mode.
	Commands       []string `json:"commands"`
	CommandSubject string   `json:"command_subject"`
	CommandQueue   string   `json:"command_queue"`
}

type streamV1 struct {
	plan.Stream
	Prefix          string      `json:"prefix"`
	Handled         []string    `json:"handled"`
	Sent            []string    `json:"sent"`
	Holders         string      `json:"holders"`
	Scheduling      bool        `json:"scheduling"`
	Consumer        *consumerV1 `json:"consumer"`
	OrderedFilters  []string    `json:"ordered_filters"`
	OrderedAttempts int         `json:"ordered_attempts"`
}

type consumerV1 struct {
	plan.Consumer
	Attempts     int           `json:"attempts"`
	AckExtension time.Duration `json:"ack_extension"`
}

type targetV1 struct {
	Service  string    `json:"service"`
	Kind     plan.Kind `json:"kind"`
	Prefix   string    `json:"prefix"`
	Holders  string    `json:"holders"`
	Subjects []string  `json:"subjects"`
	Stream   string    `json:"stream"`
}

// meaningV1 is what version 1 left to be told from a kind.
type meaningV1 struct {
	role plan.Role
	// block is the kind's key in the config, and streamKey that of its stream.
	block, streamKey       string
	shared, replies, ticks bool
	// purged says that a desk deletes messages from the stream, and serverWritten that
	// only the server publishes to it.
	purged, serverWritten bool
}

// kindsV1 is history: never change a row.
var kindsV1 = map[plan.Kind]meaningV1{
	plan.KindCommand:   {role: plan.Queue, block: "rpc", streamKey: "rpc.stream", replies: true},
	plan.KindEvent:     {role: plan.Queue, block: "events", streamKey: "events.stream"},
	plan.KindBroadcast: {role: plan.Log, block: "broadcast", streamKey: "broadcast.stream", shared: true},
	plan.KindOrdered:   {role: plan.Log, block: "ordered", streamKey: "ordered.stream"},
	plan.KindSchedule:  {role: plan.Queue, block: "schedule", streamKey: "schedule.stream", ticks: true},
	plan.KindDLQ:       {role: plan.DeadLetters, streamKey: "dlq.stream"},
	plan.KindRegistry:  {role: plan.Bucket, streamKey: "registry", shared: true},
	plan.KindInbox:     {role: plan.Bucket, shared: true},
	plan.KindCapture:   {role: plan.Records, purged: true, serverWritten: true},
	plan.KindCases:     {role: plan.Records, purged: true},
	plan.KindAudit:     {role: plan.Records},
}

// upgrade converts the plan to version 2. It tells v of what has no equivalent there.
// Timeouts, retry delays and concurrency stay unset, since version 1 did not record them.
func (p planV1) upgrade(v *checker) plan.Plan {
	upgraded := plan.Plan{Version: plan.Version, Service: p.Service}
	for i, old := range p.Connections {
		key := fmt.Sprintf("connections[%d].", i)
		u := upgrader{checker: v, service: p.Service, Connection: old.Connection}
		u.addCommands(key, old)
		for j, s := range old.Streams {
			u.addStream(fmt.Sprintf("%sstreams[%d].", key, j), s)
		}
		for j, t := range old.Targets {
			u.addTarget(fmt.Sprintf("%stargets[%d].", key, j), t)
		}
		upgraded.Connections = append(upgraded.Connections, u.Connection)
	}
	return upgraded
}

// upgrader builds one connection.
type upgrader struct {
	plan.Connection
	checker *checker
	service string
}

func (u *upgrader) meaning(key string, kind plan.Kind) meaningV1 {
	meaning, known := kindsV1[kind]
	if !known {
		u.checker.fault(key+"kind", fmt.Sprintf("version 1 has no kind %.80q", kind))
	}
	return meaning
}

func (u *upgrader) subscription(key string, kind plan.Kind, prefix string, subjects []string) plan.Subscription {
	u.checker.patterns(key, subjects, prefix)
	meaning := kindsV1[kind]
	s := plan.Subscription{
		Name: string(kind), Kind: kind, ConfigKey: meaning.block, Prefix: prefix,
		Policy: plan.Policy{Replies: meaning.replies, Ticks: meaning.ticks},
	}
	for _, subject := range subjects {
		s.Routes = append(s.Routes, plan.Route{Pattern: strings.TrimPrefix(subject, prefix)})
	}
	return s
}

func (u *upgrader) addCommands(key string, old connectionV1) {
	if len(old.Commands) == 0 {
		return
	}
	s := u.subscription(key+"commands", plan.KindCommand, strings.TrimSuffix(old.CommandSubject, ">"), old.Commands)
	s.Group = &plan.Group{Subject: old.CommandSubject, Name: old.CommandQueue}
	u.Subscriptions = append(u.Subscriptions, s)
}

func (u *upgrader) addStream(key string, old streamV1) {
	meaning := u.meaning(key, old.Kind)
	stream := old.Stream
	stream.Role, stream.ConfigKey, stream.Shared = meaning.role, meaning.streamKey, meaning.shared
	if old.Scheduling {
		stream.Holders = []string{old.Holders}
	}
	// Only a Manual stream could be shared. An Auto one that is there twice stays so, and is refused.
	i := slices.IndexFunc(u.Streams, func(s plan.Stream) bool { return s.Name() == stream.Name() })
	if i >= 0 && stream.Management == plan.Manual && u.Streams[i].Management == plan.Manual {
		u.Streams[i] = plan.Merge(u.Streams[i], stream)
	} else {
		u.Streams = append(u.Streams, stream)
	}
	if meaning.purged {
		u.Purges = append(u.Purges, stream.Name())
	}
	if old.Consumer != nil || len(old.Handled) > 0 {
		u.addSubscription(key, old)
	}
	if meaning.serverWritten {
		return
	}
	own := targetV1{Kind: old.Kind, Prefix: old.Prefix, Holders: old.Holders, Subjects: old.Sent, Stream: stream.Name()}
	if old.Prefix != "" {
		own.Service = u.service
	}
	u.addPublications(own, true)
}

func (u *upgrader) addSubscription(key string, old streamV1) {
	s := u.subscription(key+"handled", old.Kind, old.Prefix, old.Handled)
	s.Stream, s.Holders = old.Name(), old.Holders
	switch {
	case old.Consumer != nil:
		s.Consumer = &old.Consumer.Consumer
		s.Policy.Attempts, s.Policy.KeepAlive = old.Consumer.Attempts, old.Consumer.AckExtension
	case len(old.OrderedFilters) > 0:
		s.Reader = &plan.Reader{Config: natsjs.ConsumerConfig{DeliverPolicy: natsjs.DeliverAllPolicy}}
		natsconfig.SetFilters(&s.Reader.Config, old.OrderedFilters)
		s.Policy.Attempts = old.OrderedAttempts
	}
	u.Subscriptions = append(u.Subscriptions, s)
}

func (u *upgrader) addTarget(key string, t targetV1) {
	// In a desk's plan, a target that is a DLQ is one from which it deletes.
	if u.meaning(key, t.Kind).role == plan.DeadLetters {
		u.Purges = append(u.Purges, t.Stream)
		return
	}
	u.addPublications(t, false)
}

func (u *upgrader) addPublications(t targetV1, own bool) {
	p := plan.Publication{Kind: t.Kind, Service: t.Service, Stream: t.Stream, Own: own, Prefix: t.Prefix, Holders: t.Holders}
	// Without a prefix it is a plain publish: a dead letter, a key, or a desk's retry.
	if t.Prefix != "" {
		meaning := kindsV1[t.Kind]
		p.Shared, p.Replies, p.Ticks = meaning.shared, meaning.replies, meaning.ticks
	}
	for _, subject := range t.Subjects {
		p.Subject = subject
		u.Publications = append(u.Publications, p)
	}
}
