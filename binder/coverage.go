package binder

import (
	"cmp"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// flow follows subjects through mirrors, sources and transforms.
type flow struct {
	streams map[string]natsjs.StreamConfig
	found   map[string]plan.FoundStream
	// published is the part of all subjects to follow.
	published string
	// gaps says where the subjects could not be followed.
	gaps []string
	seen map[string]subject.Set
}

func (c *checker) follow(published string) *flow {
	return &flow{streams: c.streams, found: c.snapshot.Streams, published: published, seen: map[string]subject.Set{}}
}

// into returns the subjects under which a stream stores the messages.
func (f *flow) into(name string) subject.Set {
	known, isKnown := f.seen[name]
	if isKnown {
		return known
	}
	f.seen[name] = nil // streams may source each other
	config := f.streams[name]
	set := subject.SetOf(config.Subjects...).Within(f.published)
	for _, source := range natsconfig.Origins(config) {
		set = append(set, f.from(source)...)
	}
	t := config.SubjectTransform
	if t != nil {
		source := cmp.Or(t.Source, ">")
		set = append(set.Without(source), f.transform(set, source, t.Destination)...)
	}
	f.seen[name] = set
	return set
}

func (f *flow) from(source *natsjs.StreamSource) subject.Set {
	_, isRead := f.streams[source.Name]
	if !isRead || source.External != nil {
		f.gaps = append(f.gaps, "its origin "+source.Name+" cannot be read")
		return nil
	}
	if hasAny(f.found[source.Name].Unknown, subjectFields) {
		f.gaps = append(f.gaps, "the subjects of its origin "+source.Name+" are not known until apply")
	}
	origin := f.into(source.Name)
	if len(source.SubjectTransforms) == 0 {
		return origin.Within(cmp.Or(source.FilterSubject, ">"))
	}
	var set subject.Set
	for _, t := range source.SubjectTransforms {
		set = append(set, f.transform(origin, cmp.Or(t.Source, ">"), t.Destination)...)
	}
	return set
}

func (f *flow) transform(set subject.Set, source, destination string) subject.Set {
	if destination == "" {
		return set.Within(source)
	}
	image, ok := set.Transform(source, destination)
	if !ok {
		f.gaps = append(f.gaps, "the result of the transform to "+destination+" depends on each message")
	}
	return image
}

// checkCoverage makes sure that the stream carries every subject that the service needs of it.
func (e entity) checkCoverage() {
	f := e.follow(">")
	stored := f.into(e.Stream.Name)
	// A subject that a transform renames can be published to, but is not stored.
	taken := slices.Concat(stored, subject.SetOf(e.Stream.Subjects...))
	require := func(code Code, missing []string, consequence string) {
		switch {
		case len(missing) == 0:
		case len(f.gaps) > 0:
			e.warn(Finding{
				Code:    CodeUnverified,
				Problem: "cannot tell whether it carries the subjects: " + list(f.gaps),
				Wanted:  list(missing),
				Fix:     "check it by hand, or let the service read the origin's info",
			})
		default:
			e.fail(Finding{
				Code: code, Problem: "the stream does not carry " + consequence,
				Wanted: list(missing), Found: list(stored.Patterns()),
				Fix: e.addSubjects(missing),
			})
		}
	}
	unsent := taken.Uncovered(e.planned.Sent)
	if e.planned.Serves(plan.DeadLetters) {
		letters := e.Stream.Name
		require(CodeDLQSubjectUncovered, taken.Uncovered([]string{letters}), "its own name, which dead letters are published to")
		unsent = slices.DeleteFunc(unsent, func(sent string) bool { return sent == letters })
	}
	require(CodeSubjectsUncovered, subject.Minimize(slices.Concat(stored.Uncovered(e.planned.Handled), unsent)),
		"subjects that the service handles or sends to itself")
	require(CodeHoldersUncovered, stored.Uncovered(e.planned.Holders), "the subjects under which schedules are held")
}

func (e entity) addSubjects(missing []string) string {
	taker, handled := e.otherTaker()
	if e.planned.Foreign && taker != "" {
		return e.readInstead(taker, handled)
	}
	if e.Stream.Mirror != nil || e.Stream.SubjectTransform != nil {
		return "change the stream's transform or origin, or the service's subject_prefix"
	}
	return e.editStream(func(s *natsjs.StreamConfig) {
		s.Subjects = subject.Minimize(slices.Concat(s.Subjects, missing))
		_, _, clash := subject.PartialOverlap(s.Subjects)
		if clash {
			s.Subjects = subject.Minimize(slices.Concat(s.Subjects, e.planned.Config.Subjects))
		}
	})
}
