package refusal

import (
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
)

// System is an account that streams and consumers are added to one by one, so that
// each is also judged by those before it. The zero value is empty.
type System struct {
	streams   map[string]*natsjs.StreamConfig
	consumers map[string][]natsjs.ConsumerConfig
	subjects  claims
}

// AddStream says why the server would refuse c. It keeps the stream even so, since
// whoever reads the reasons will mend it rather than remove it.
func (s *System) AddStream(c natsjs.StreamConfig, manner Manner) []Reason {
	v := verdict{manner, Stream(c, manner)}
	for _, pattern := range subjectsOf(c) {
		taken := s.subjects.overlapping(pattern)
		if taken != nil {
			v.refuseIf(true, "{subjects} must not overlap those of stream %s, as %s and %s do", taken.stream, pattern, taken.pattern)
		}
	}
	s.judgeOrigins(&v, c)

	if s.streams == nil {
		s.streams = map[string]*natsjs.StreamConfig{}
	}
	s.streams[c.Name] = &c
	for _, pattern := range subjectsOf(c) {
		s.subjects.add(claim{c.Name, pattern})
	}
	return v.reasons
}

// judgeOrigins compares c with the streams that it copies from.
func (s *System) judgeOrigins(v *verdict, c natsjs.StreamConfig) {
	for _, from := range localOrigins(c) {
		field, origin := "{sources}", s.streams[from.Name]
		if from == c.Mirror {
			field = "{mirror}"
		}
		if origin == nil {
			continue
		}
		v.refuseIf(c.MaxMsgSize > 0 && c.MaxMsgSize < origin.MaxMsgSize,
			"{max_msg_size} must be at least the %d of stream %s, which is in "+field, origin.MaxMsgSize, origin.Name)
		v.adjustIf(from == c.Mirror && c.MirrorDirect != origin.AllowDirect,
			"{mirror_direct} must be %t, as direct access is on stream %s, which is in {mirror}", origin.AllowDirect, origin.Name)
	}
	v.refuseIf(s.copiesInACircle(c), "{sources} and {mirror} must not lead back to a stream that they start from")
}

// localOrigins lists the streams of the same account that c copies from.
func localOrigins(c natsjs.StreamConfig) []*natsjs.StreamSource {
	all := append(slices.Clone(c.Sources), c.Mirror)
	return slices.DeleteFunc(all, func(from *natsjs.StreamSource) bool { return from == nil || from.External != nil })
}

// copiesInACircle walks the origins breadth first, as the server does. A stream that
// is reached again does no harm if a filter keeps the copier's own subjects out.
func (s *System) copiesInACircle(start natsjs.StreamConfig) bool {
	visited := map[string]bool{}
	for queue := []natsjs.StreamConfig{start}; len(queue) > 0; queue = queue[1:] {
		c := queue[0]
		visited[c.Name] = true
		for _, from := range localOrigins(c) {
			takesOwn := subject.AnyOverlap(c.Subjects, from.FilterSubject)
			switch {
			case visited[from.Name] && (from == c.Mirror || from.FilterSubject == "" || takesOwn):
				return true
			case !visited[from.Name] && s.streams[from.Name] != nil:
				queue = append(queue, *s.streams[from.Name])
			}
		}
	}
	return false
}

// AddConsumer says why the server would refuse c, and keeps it even so. If the
// stream was not added before, what depends on it is left out.
func (s *System) AddConsumer(stream string, c natsjs.ConsumerConfig, manner Manner) []Reason {
	config := s.streams[stream]
	v := verdict{manner, Consumer(c, config, manner)}
	if config == nil {
		return v.reasons
	}
	others := s.consumers[stream]
	v.refuseIf(config.MaxConsumers > 0 && len(others) >= config.MaxConsumers,
		"{stream.max_consumers} must be more than %d, to leave room for it", config.MaxConsumers)
	if config.Retention == natsjs.WorkQueuePolicy {
		for _, other := range others {
			ours, theirs, overlaps := subject.FirstOverlap(natsconfig.Filters(c), natsconfig.Filters(other))
			v.refuseIf(overlaps, "{filter_subject} or {filter_subjects} must not overlap the filters of consumer %s, as %s and %s do, "+
				"since {stream.retention} is workqueue", other.Durable, ours, theirs)
		}
	}
	if s.consumers == nil {
		s.consumers = map[string][]natsjs.ConsumerConfig{}
	}
	s.consumers[stream] = append(others, c)
	return v.reasons
}

// claim is a pattern that a stream listens to.
type claim struct{ stream, pattern string }

// claims is a tree of patterns by their tokens, so that the time to find an overlap
// does not grow with the number of streams.
type claims struct {
	// tokens has the keys of children in the order of their arrival, which makes answers repeatable.
	tokens   []string
	children map[string]*claims
	// ending ends at this node, and passing is the first that ends at or below it.
	ending, passing *claim
}

func (n *claims) add(c claim) {
	for token := range strings.SplitSeq(c.pattern, ".") {
		if n.children == nil {
			n.children = map[string]*claims{}
		}
		if n.children[token] == nil {
			n.children[token] = &claims{passing: &c}
			n.tokens = append(n.tokens, token)
		}
		n = n.children[token]
	}
	n.ending = &c
}

// overlapping returns a claim that matches a subject which pattern matches too, or nil.
func (n *claims) overlapping(pattern string) *claim {
	token, rest, more := strings.Cut(pattern, ".")
	candidates := []string{token, "*", ">"}
	if token == "*" || token == ">" {
		candidates = n.tokens
	}
	for _, candidate := range candidates {
		var found *claim
		child := n.children[candidate]
		switch {
		case child == nil:
		case token == ">" || candidate == ">":
			found = child.passing
		case more:
			found = child.overlapping(rest)
		default:
			found = child.ending
		}
		if found != nil {
			return found
		}
	}
	return nil
}
