package binder

import (
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning"
)

// CheckTogether checks several services against each other: for streams whose
// subjects overlap, consumers that compete on a workqueue, and messages sent to a
// service that does not handle them. Connections of one name are taken to reach
// one NATS system. Those that have a snapshot also get the checks of [Check].
func CheckTogether(plans []provisioning.Plan, snapshots map[string]provisioning.Snapshot) Report {
	var peers []*checker
	var findings []Finding
	for _, plan := range plans {
		for _, connection := range plan.Connections {
			peers = append(peers, newChecker(plan, connection, snapshots[connection.Name]))
		}
		plan.Connections = slices.Clone(plan.Connections)
		for i, connection := range plan.Connections {
			// A target's plan says more than its stream, which may not exist yet.
			plan.Connections[i].Targets = slices.DeleteFunc(slices.Clone(connection.Targets), func(t provisioning.Target) bool {
				return t.Kind != provisioning.KindBroadcast && slices.ContainsFunc(plans, func(p provisioning.Plan) bool {
					return p.Service == t.Service && p.Service != plan.Service &&
						slices.ContainsFunc(p.Connections, func(c provisioning.Connection) bool { return c.Name == connection.Name })
				})
			})
		}
		findings = append(findings, ofService(plan.Service, Check(plan, snapshots).Findings)...)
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
		findings = append(findings, ofService(c.plan.Service, c.findings)...)
	}
	return newReport(findings)
}

func ofService(service string, findings []Finding) []Finding {
	for i := range findings {
		findings[i].Service = service
	}
	return findings
}

func (c *checker) checkBeside(other *checker) {
	for _, ours := range c.connection.Streams {
		for _, theirs := range other.connection.Streams {
			if ours.Name() != theirs.Name() {
				c.checkSubjectsBeside(ours, theirs, other.plan.Service)
			} else if ours.Consumer != nil && theirs.Consumer != nil {
				c.checkFiltersBeside(ours, theirs, other.plan.Service)
			}
		}
	}
}

func (c *checker) checkSubjectsBeside(ours, theirs provisioning.Stream, service string) {
	_, haveOurs := c.snapshot.Streams[ours.Name()]
	_, haveTheirs := c.snapshot.Streams[theirs.Name()]
	if haveOurs || haveTheirs {
		return // it may be a mirror; the checks against the snapshot tell
	}
	if a, b, clash := subject.FirstOverlap(ours.Config.Subjects, theirs.Config.Subjects); clash {
		c.add(SeverityError, Finding{
			Code: subjectsClaimed, Stream: ours.Name(),
			Problem: fmt.Sprintf("service %s plans stream %s on overlapping subjects, and only one stream can take them", service, theirs.Name()),
			Wanted:  a, Found: b,
			Fix: "give one of the services another subject_prefix, or let one stream source the other",
		})
	}
}

func (c *checker) checkFiltersBeside(ours, theirs provisioning.Stream, service string) {
	f := Finding{Code: filterClaimed, Stream: ours.Name(), Consumer: ours.Consumer.Name()}
	if ours.Consumer.Name() == theirs.Consumer.Name() {
		f.Problem = "service " + service + " uses the same consumer, so each would get some of the other's messages"
		f.Fix = "give one of the services another consumer.durable_name"
		c.add(SeverityError, f)
		return
	}
	stream, found := c.streams[ours.Name()]
	if !found {
		stream = ours.Config
	}
	a, b, clash := subject.FirstOverlap(natsconfig.Filters(ours.Consumer.Config), natsconfig.Filters(theirs.Consumer.Config))
	if clash && stream.Retention == natsjs.WorkQueuePolicy {
		f.Problem = fmt.Sprintf("service %s wants the same subjects for its consumer %s, and a workqueue gives each subject to one", service, theirs.Consumer.Name())
		f.Wanted, f.Found, f.Fix = a, b, "let only one service handle them, or use a stream with limits retention"
		c.add(SeverityError, f)
	}
}

func (c *checker) checkSentTo(other *checker) {
	for _, t := range c.connection.Targets {
		if t.Service != other.plan.Service || t.Kind == provisioning.KindBroadcast || len(t.Subjects) == 0 {
			continue
		}
		missing := slices.DeleteFunc(slices.Clone(t.Subjects), func(sent string) bool { return other.handles(t, sent) })
		if len(missing) == 0 {
			continue
		}
		f := Finding{
			Code:    subjectsUncovered,
			Problem: fmt.Sprintf("service %s has no %s handler for what is sent to it", t.Service, t.Kind),
			Wanted:  list(missing),
			Fix:     fmt.Sprintf("correct the prefix or the patterns under targets.%s, or add the handlers", t.Service),
		}
		if t.Core = !t.Core; t.Kind == provisioning.KindCommand && other.handles(t, missing[0]) {
			f.Problem = fmt.Sprintf("service %s answers these commands in the other rpc.mode", t.Service)
			f.Fix = fmt.Sprintf("set targets.%s.rpc.mode to that service's", t.Service)
		}
		c.add(SeverityError, f)
	}
}

// handles reports whether whatever matches sent reaches one of the service's handlers.
func (c *checker) handles(t provisioning.Target, sent string) bool {
	if t.Core {
		return subject.SetOf(c.connection.Commands...).Covers(sent)
	}
	for _, s := range c.connection.Streams {
		if s.Kind != t.Kind {
			continue
		}
		stored := []string{sent}
		if _, known := c.streams[s.Name()]; known {
			if transformed := c.follow(sent).into(s.Name()).Patterns(); len(transformed) > 0 {
				stored = transformed
			}
		}
		return len(subject.SetOf(s.Handled...).Uncovered(stored)) == 0
	}
	return false
}
