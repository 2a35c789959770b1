package binder

import (
	"fmt"
	"slices"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// target is the publications that go to the same place, so that one finding
// can list them all.
type target struct {
	// Publication has no Subject and no payloads.
	plan.Publication
	subjects []string
}

// targets groups what the service sends to streams and handlers that are not its own.
func (c *checker) targets() []target {
	var targets []target
	for _, p := range c.connection.Publications {
		if p.Own {
			continue
		}
		sent := p.Subject
		p.Subject = ""
		p.Payload = plan.Payload{}
		p.Reply = plan.Payload{}
		i := slices.IndexFunc(targets, func(t target) bool { return t.Publication == p })
		if i < 0 {
			targets = append(targets, target{p, []string{sent}})
		} else {
			targets[i].subjects = append(targets[i].subjects, sent)
		}
	}
	return targets
}

func (c *checker) checkTarget(t target) {
	if t.IsCore() {
		return
	}
	missing := slices.DeleteFunc(t.subjects, c.mayBeTaken)
	if len(missing) > 0 {
		c.add(SeverityWarning, Finding{
			Code:    CodeSubjectsUncovered,
			Problem: fmt.Sprintf("no stream takes what the service sends to %s, so publishing it would fail", t.Service),
			Wanted:  list(missing),
			Fix:     fmt.Sprintf("start %s, or correct targets.%s", t.Service, t.Service),
		})
	}
}

// mayBeTaken reports false only if it is certain that no stream takes some of what matches sent.
func (c *checker) mayBeTaken(sent string) bool {
	takers, known := c.snapshot.TakersOf(sent)
	if !known {
		return true
	}
	var taken []string
	for _, name := range takers {
		config, read := c.streams[name]
		if !read {
			return true
		}
		taken = append(taken, config.Subjects...)
	}
	for _, own := range c.connection.Streams {
		taken = append(taken, c.streams[own.Name()].Subjects...)
	}
	return subject.SetOf(taken...).Covers(sent)
}
