package binder

import (
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// CheckTogether checks several services against each other: for streams whose
// subjects overlap, consumers that compete on a workqueue, messages sent to a service
// that does not handle them, and subscriptions to what no service publishes.
//
// Connections of one name are taken to reach one NATS system. Those that have a
// snapshot also get the checks of [Check].
func CheckTogether(plans []plan.Plan, snapshots map[string]plan.Snapshot) Report {
	var peers []*checker
	var findings []Finding
	for _, p := range plans {
		for _, connection := range p.Connections {
			peers = append(peers, newChecker(p, connection, snapshots[connection.Name]))
		}
		report := Check(withoutPeers(p, plans), snapshots)
		own := slices.DeleteFunc(report.Findings, func(f Finding) bool { return isProvidedByAPeer(f, plans) })
		findings = append(findings, ofService(p.Service, own)...)
	}
	for i, c := range peers {
		for j, other := range peers {
			if c.connection.Name != other.connection.Name || c.plan.Service == other.plan.Service {
				continue
			}
			c.checkSentTo(other)
			if j < i {
				c.checkBeside(other)
			}
		}
		if len(plans) > 1 {
			c.checkPublished(peers)
		}
		findings = append(findings, ofService(c.plan.Service, c.findings)...)
	}
	return newReport(findings)
}

// withoutPeers drops from p what it sends to services whose plans are given. Such a plan
// says more than the service's stream, which may not exist yet.
func withoutPeers(p plan.Plan, plans []plan.Plan) plan.Plan {
	p.Connections = slices.Clone(p.Connections)
	for i, connection := range p.Connections {
		peers := map[string]bool{}
		for _, other := range plans {
			if slices.ContainsFunc(other.Connections, func(c plan.Connection) bool { return c.Name == connection.Name }) {
				peers[other.Service] = other.Service != p.Service
			}
		}
		goesToPeer := func(sent plan.Publication) bool { return !sent.Shared && peers[sent.Service] }
		p.Connections[i].Publications = slices.DeleteFunc(slices.Clone(connection.Publications), goesToPeer)
	}
	return p
}

func ofService(service string, findings []Finding) []Finding {
	for i := range findings {
		findings[i].Service = service
	}
	return findings
}

// checkBeside looks for streams and consumers that two services cannot both have.
func (c *checker) checkBeside(other *checker) {
	service := other.plan.Service
	for _, ours := range c.steps {
		for _, theirs := range other.steps {
			if ours.Stream.Name() != theirs.Stream.Name() {
				c.checkSubjectsBeside(ours.Stream.Stream, theirs.Stream.Stream, service)
				continue
			}
			for _, a := range ours.Stream.Durables {
				for _, b := range theirs.Stream.Durables {
					c.checkFiltersBeside(ours.Stream.Stream, a, b, service)
				}
			}
		}
	}
}

func (c *checker) checkSubjectsBeside(ours, theirs plan.Stream, service string) {
	_, haveOurs := c.snapshot.Streams[ours.Name()]
	_, haveTheirs := c.snapshot.Streams[theirs.Name()]
	if haveOurs || haveTheirs {
		return // it may be a mirror; the checks against the snapshot tell
	}
	a, b, clash := subject.FirstOverlap(ours.Config.Subjects, theirs.Config.Subjects)
	if clash {
		c.add(SeverityError, Finding{
			Code: CodeSubjectsClaimed, Stream: ours.Name(),
			Problem: fmt.Sprintf("service %s plans stream %s on overlapping subjects, and only one stream can take them", service, theirs.Name()),
			Wanted:  a, Found: b,
			Fix: "name the same stream in both configs, give one of the services other subjects, or let one stream source the other",
		})
	}
}

func (c *checker) checkFiltersBeside(shared plan.Stream, ours, theirs plan.Subscription, service string) {
	f := Finding{Code: CodeFilterClaimed, Stream: shared.Name(), Consumer: ours.Consumer.Name()}
	if ours.Consumer.Name() == theirs.Consumer.Name() {
		f.Problem = "service " + service + " uses the same consumer, so each would get some of the other's messages"
		f.Fix = "give one of the services another consumer.durable_name"
		c.add(SeverityError, f)
		return
	}
	stream, found := c.streams[shared.Name()]
	if !found {
		stream = shared.Config
	}
	a, b, clash := subject.FirstOverlap(natsconfig.Filters(ours.Consumer.Config), natsconfig.Filters(theirs.Consumer.Config))
	if clash && stream.Retention == natsjs.WorkQueuePolicy {
		f.Problem = fmt.Sprintf("service %s wants the same subjects for its consumer %s, and a workqueue gives each subject to one", service, theirs.Consumer.Name())
		f.Wanted, f.Found = a, b
		f.Fix = "let only one service handle them, or use a stream with limits retention"
		c.add(SeverityError, f)
	}
}

// checkSentTo makes sure that the other service handles what this one sends to it.
func (c *checker) checkSentTo(other *checker) {
	for _, t := range c.targets() {
		if t.Service != other.plan.Service || t.Shared {
			continue
		}
		isCore := t.IsCore()
		missing := slices.DeleteFunc(t.subjects, func(sent string) bool { return other.handles(sent, isCore, t.Replies) })
		if len(missing) == 0 {
			continue
		}
		f := Finding{
			Code:    CodeSubjectsUncovered,
			Problem: fmt.Sprintf("service %s has no %s handler for what is sent to it", t.Service, t.Kind),
			Wanted:  list(missing),
			Fix:     fmt.Sprintf("correct the prefix or the patterns under targets.%s, or add the handlers", t.Service),
		}
		if t.Replies && other.handles(missing[0], !isCore, t.Replies) {
			f.Problem = fmt.Sprintf("service %s answers these commands in the other rpc.mode", t.Service)
			f.Fix = fmt.Sprintf("set targets.%s.rpc.mode to that service's", t.Service)
		}
		c.add(SeverityError, f)
	}
}

// handles reports whether whatever matches sent reaches a handler of the service. isCore
// says that no stream stores it, and replies that the sender waits for an answer.
func (c *checker) handles(sent string, isCore, replies bool) bool {
	// The subjects are keyed by stream, and those of core commands by "".
	handled := map[string][]string{}
	for _, s := range c.connection.Subscriptions {
		if isCore == (s.Group != nil) && (s.Policy.Replies || !replies) {
			handled[s.Stream] = append(handled[s.Stream], s.Subjects()...)
		}
	}
	for stream, subjects := range handled {
		stored := c.follow(sent).into(stream).Patterns()
		if len(stored) == 0 {
			stored = []string{sent}
		}
		if len(subject.SetOf(subjects...).Uncovered(stored)) == 0 {
			return true
		}
	}
	return false
}
