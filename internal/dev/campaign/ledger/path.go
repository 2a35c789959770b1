// Package ledger accounts for the campaign's messages, and holds each path to its
// promise. It knows nothing of jetbind or NATS, so no fault of theirs can hide here.
package ledger

import "strings"

// The campaign's two services.
const (
	Shop = "shop"
	Mail = "mail"
)

// Path is one way that a message can take through the library.
type Path uint8

// The paths. [Traits] describes each.
const (
	Event Path = iota
	Batch
	Topic
	Keyed
	Broadcast
	Added
	Ordered
	Command
	Delayed
	Cancelled
	Tick
	Inbox
	Outbox
	Trimmed
	// Paths is their number.
	Paths
)

// Receiver is a handler that is owed each message of a path.
type Receiver struct {
	Service string
	// Subscription is empty unless the messages come from a topic.
	Subscription string
	// Behind names the service that passes the messages on to it, if one does.
	Behind string
}

const maxReceivers = 3

// Traits say who receives a path's messages, and what the path needs.
type Traits struct {
	Name      string
	Receivers []Receiver
	// Server is the minor version of the oldest nats-server 2 that has the feature.
	Server int
	// Released says that the last release has the feature.
	Released bool
	// Rows says that a message counts as handled only by its row in the database.
	Rows bool
}

var (
	shop = []Receiver{{Service: Shop}}
	mail = []Receiver{{Service: Mail}}
)

var traits = [Paths]Traits{
	Event:     {Name: "events", Receivers: shop, Released: true},
	Batch:     {Name: "batches", Receivers: shop, Released: true},
	Topic:     {Name: "topic", Receivers: []Receiver{{Service: Shop, Subscription: "billing"}, {Service: Shop, Subscription: "archive"}, {Service: Mail, Subscription: "notify"}}},
	Keyed:     {Name: "order per key", Receivers: []Receiver{{Service: Shop, Subscription: "balances"}}, Server: 11},
	Broadcast: {Name: "broadcasts", Receivers: []Receiver{{Service: Shop}, {Service: Mail}}, Released: true},
	Added:     {Name: "added handlers", Receivers: shop},
	Ordered:   {Name: "ordered", Receivers: shop, Released: true},
	Command:   {Name: "stored commands", Receivers: shop, Released: true},
	Delayed:   {Name: "delayed", Receivers: mail, Server: 12, Released: true},
	Cancelled: {Name: "cancelled", Receivers: mail, Server: 12, Released: true},
	Tick:      {Name: "ticks", Receivers: shop, Server: 14, Released: true},
	Inbox:     {Name: "inbox", Receivers: shop, Released: true, Rows: true},
	Outbox:    {Name: "outbox to inbox", Receivers: []Receiver{{Service: Shop, Subscription: "invoicing"}, {Service: Mail, Subscription: "invoices", Behind: Shop}}, Rows: true},
	Trimmed:   {Name: "small log", Receivers: []Receiver{{Service: Shop, Subscription: "gauges"}, {Service: Mail, Subscription: "alarms"}}},
}

// Traits describes the path.
func (p Path) Traits() Traits { return traits[p] }

func (p Path) String() string { return traits[p].Name }

// receiverOf returns the index of the receiver that has the consumer, or -1.
func (p Path) receiverOf(service, consumer string) int {
	for i, r := range traits[p].Receivers {
		if r.Service == service && strings.Contains(consumer, r.Subscription) {
			return i
		}
	}
	return -1
}

// Fate is what a path's first receiver does with a message. Any other handles it.
type Fate uint8

const (
	// Sound is handled.
	Sound Fate = iota
	// Flaky fails on its first attempt.
	Flaky
	// Mendable is dead-lettered, and handled when it is retried from the DLQ.
	Mendable
	// Poison is dead-lettered by a verdict.
	Poison
	// Stubborn fails until it has used up its attempts.
	Stubborn
	// Killer ends the process that handles it.
	Killer
)

// At returns the message's fate with one of its receivers.
func (f Fate) At(receiver int) Fate {
	if receiver > 0 {
		return Sound
	}
	return f
}

// Message is the payload on every path. IDs count from 1.
type Message struct {
	ID   int  `json:"id"`
	Fate Fate `json:"fate,omitempty"`
}

// Key is what the path [Keyed] orders the message by.
func (m Message) Key() int { return m.ID % 23 }
