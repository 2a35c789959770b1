package jetstreamtest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// WaitDrained returns once the Modules have nothing left to do: every message so far, of
// any kind, was handled, dropped or dead-lettered, and so was all that their handlers
// sent to each other. It does not wait for a schedule that is not due; see
// [Server.DeliverNow]. It fails the test after 30 s without progress.
func (s *Server) WaitDrained(modules ...*jetstream.Module) {
	s.t.Helper()
	var watched []service
	for _, m := range modules {
		watched = append(watched, service{m, s.connections(m)})
	}
	var previous []progress
	moved := time.Now()
	for {
		// One look is not enough, since a message can pass from a subscription that has yet
		// to be looked at to one that has been. Two that are the same rule that out.
		current := s.look(watched)
		work := workIn(current)
		switch {
		case !slices.Equal(current, previous):
			moved = time.Now()
		case work == "":
			return
		case time.Since(moved) > patience:
			s.t.Fatalf("no progress for %v:%s", patience, work)
		}
		previous = current
		backoff.Sleep(s.t.Context(), 10*time.Millisecond)
	}
}

// service is a Module with the part of its plan that is on this server.
type service struct {
	module      *jetstream.Module
	connections []plan.Connection
}

// progress is how far one subscription has come.
type progress struct {
	name string
	// position is the sequence of the last message that it has taken.
	position uint64
	// work says what it has left to do, and is empty if that is nothing.
	work string
}

func workIn(all []progress) string {
	var text strings.Builder
	for _, p := range all {
		if p.work != "" {
			fmt.Fprintf(&text, "\n  %s: %s", p.name, p.work)
		}
	}
	return text.String()
}

func (s *Server) look(services []service) []progress {
	// The Modules are asked before the server. A core command that they report as done has
	// then left all that it sent in the streams.
	healths := make([]jetstream.Health, len(services))
	for i, one := range services {
		healths[i] = one.module.Health()
	}
	var all []progress
	for i, one := range services {
		for _, c := range one.connections {
			for _, subscription := range c.Subscriptions {
				all = append(all, s.progressOf(s.api(c), subscription, loopOf(healths[i], c.Name, subscription.Name)))
			}
		}
	}
	return all
}

// loopOf returns the zero value if the Module is not running.
func loopOf(h jetstream.Health, connection, subscription string) jetstream.LoopHealth {
	for _, c := range h.Connections {
		for _, loop := range c.Loops {
			if c.Name == connection && loop.Subscription == subscription {
				return loop
			}
		}
	}
	return jetstream.LoopHealth{}
}

func (s *Server) progressOf(api link.API, subscription plan.Subscription, loop jetstream.LoopHealth) progress {
	var p progress
	switch {
	case subscription.Consumer != nil:
		p = s.consumerProgress(api, subscription)
	case subscription.Reader != nil:
		p = progress{name: "ordered handlers on " + subscription.Stream, position: loop.Position}
		p.work = s.firstAfter(api, subscription.Stream, natsconfig.Filters(subscription.Reader.Config), p.position)
	default:
		p = progress{name: "commands on " + subscription.Group.Subject, work: unsettled(loop.Lag + uint64(loop.InFlight))}
	}
	if p.work != "" && loop.Reason != "" {
		p.name += fmt.Sprintf(" (%s)", loop.State)
	}
	return p
}

func (s *Server) consumerProgress(api link.API, subscription plan.Subscription) progress {
	stream, consumer := subscription.Stream, subscription.Consumer.Name()
	p := progress{name: "consumer " + stream + "/" + consumer}
	info, err := api.Consumer(s.t.Context(), stream, consumer)
	switch {
	case link.IsNotFound(err):
		// The subscription may be about to notice a stream that it has waited for.
		p.work = s.firstAfter(api, stream, natsconfig.Filters(subscription.Consumer.Config), 0)
	case err != nil:
		p.work = err.Error()
	case info.Config.Metadata[wire.WidenedAt] != "":
		p.position = info.Delivered.Stream
		p.work = s.workOfWidened(api, info)
	default:
		p.position = info.Delivered.Stream
		p.work = unsettled(info.NumPending + uint64(info.NumAckPending))
		if p.work == "" {
			// A consumer hears of a message a moment after the publisher has its ack.
			p.work = s.firstAfter(api, stream, natsconfig.Filters(info.Config), p.position)
		}
	}
	return p
}

// workOfWidened is for a consumer to which a handler was added. Its filters may match
// messages that it had passed over by then, and which come through a backfill instead.
func (s *Server) workOfWidened(api link.API, info *natsjs.ConsumerInfo) string {
	count := info.NumPending + uint64(info.NumAckPending)
	for _, name := range wire.BackfillNames(info.Name) {
		backfill, err := api.Consumer(s.t.Context(), info.Stream, name)
		if err == nil {
			count += backfill.NumPending + uint64(backfill.NumAckPending)
		}
	}
	if count > 0 {
		return unsettled(count)
	}
	// The counts can miss only a message that was stored a moment ago.
	stream, err := api.Stream(s.t.Context(), info.Stream)
	if err == nil && time.Since(stream.State.LastTime) > time.Second {
		return ""
	}
	return s.firstAfter(api, info.Stream, natsconfig.Filters(info.Config), info.Delivered.Stream)
}

func unsettled(count uint64) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d messages are not settled", count)
}

// firstAfter describes the first message on the filters after a sequence. It returns ""
// if there is none, or no stream.
func (s *Server) firstAfter(api link.API, stream string, filters []string, sequence uint64) string {
	next, err := vitals.FirstMatch(s.t.Context(), api, stream, filters, sequence)
	switch {
	case next != nil:
		return fmt.Sprintf("message %d, on %s, is not handled", next.Sequence, next.Subject)
	case err != nil && !link.IsNotFound(err):
		return err.Error()
	}
	return ""
}
