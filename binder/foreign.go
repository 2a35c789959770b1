package binder

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// checkMissing reports a stream that the service does not create, and that is not there.
func (e entity) checkMissing() {
	taker, handled := e.otherTaker()
	switch {
	case e.planned.Foreign && taker != "":
		e.fail(Finding{
			Code:    CodeSubjectsClaimed,
			Problem: fmt.Sprintf("it does not exist, and stream %s already carries %s", taker, handled),
			Fix:     e.readInstead(taker, handled),
		})
	case e.planned.Awaited:
		e.warn(Finding{
			Code:    CodeStreamAwaited,
			Problem: "it does not exist yet, so its subscriptions wait for it",
			Wanted:  list(e.planned.Handled),
			Fix:     "start the service that publishes these subjects, or name the stream that has them at " + e.Key("name"),
		})
	case e.planned.Foreign && e.snapshot.Advise != nil:
		e.fail(Finding{
			Code:    CodeStreamMissing,
			Problem: "the service reads it, and this code does not declare it",
			Fix:     "add the Terraform or the manifests of those who publish to it to the check",
		})
	default:
		e.fail(Finding{
			Code:    CodeStreamMissing,
			Problem: fmt.Sprintf("the %s stream is externally managed and does not exist", e.Kind),
			Fix:     e.create(),
		})
	}
}

// otherTaker finds another stream that takes one of the subjects which the service
// expects in this one, and returns the two. It returns "" if there is none.
func (e entity) otherTaker() (stream, handled string) {
	for _, pattern := range e.planned.Handled {
		takers, _ := e.snapshot.TakersOf(pattern)
		i := slices.IndexFunc(takers, func(taker string) bool { return taker != e.Stream.Name })
		if i >= 0 {
			return takers[i], pattern
		}
	}
	return "", ""
}

// readInstead gives the line of config that has a topic's subjects read from a stream.
func (e entity) readInstead(stream, handled string) string {
	return fmt.Sprintf("add to the config: topics: {%s: {stream: {name: %s}}}", subject.FirstToken(handled), stream)
}

// bindInstead says how to use a stream that takes the subjects of an Auto one.
func (e entity) bindInstead(taker, pattern string) string {
	if strings.HasPrefix(e.ConfigKey, "topics.") {
		return fmt.Sprintf("add to the config: topics: {%s: {management: manual, stream: {name: %s}}}", subject.FirstToken(pattern), taker)
	}
	return fmt.Sprintf("choose another subject_prefix, or bind to it with stream.name: %s and management.stream: manual", taker)
}

// checkPublished looks for handlers on a topic that none of the services publishes to.
// A stream that none of them owns, and that exists or was named in the config, is
// taken to be filled by a team whose plans are not given.
func (c *checker) checkPublished(peers []*checker) {
	var published []string
	owned := map[string]bool{}
	for _, peer := range peers {
		if peer.connection.Name != c.connection.Name {
			continue
		}
		for _, sent := range peer.connection.Publications {
			published = append(published, sent.Subject)
			owned[sent.Stream] = true
		}
	}
	for _, s := range c.connection.Subscriptions {
		if s.Prefix != "" {
			continue // Only a topic has no prefix.
		}
		_, exists := c.snapshot.Streams[s.Stream]
		isNamed := s.Stream != subject.FirstToken(s.Routes[0].Pattern)
		if !owned[s.Stream] && (exists || isNamed) {
			continue
		}
		unsent := slices.DeleteFunc(s.Subjects(), func(handled string) bool { return subject.AnyOverlap(published, handled) })
		if len(unsent) > 0 {
			c.add(SeverityWarning, Finding{
				Code: CodeUnpublished, Stream: s.Stream, Consumer: s.Consumer.Name(),
				Problem: fmt.Sprintf("subscription %s has handlers for subjects that none of the services publishes", s.Name),
				Wanted:  list(unsent),
				Fix:     "correct the subjects, add them to the publisher's Publishes, or give the publisher's plan too",
			})
		}
	}
}

// isProvidedByAPeer reports whether a finding is only that a stream is awaited which
// another of the services will create.
func isProvidedByAPeer(f Finding, plans []plan.Plan) bool {
	return f.Code == CodeStreamAwaited && slices.ContainsFunc(plans, func(p plan.Plan) bool {
		return slices.ContainsFunc(p.Connections, func(c plan.Connection) bool {
			s, has := c.Stream(f.Stream)
			return c.Name == f.Connection && has && s.Management == plan.Auto
		})
	})
}
