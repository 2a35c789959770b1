package dlq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// destination returns the subject on which to retry a case, and what speaks against
// that, if anything. It reads no message, so that a preview of many cases is cheap.
//
// A replay subject comes first. Then comes the message's own subject, if only its
// consumer would get it there, and then the retry queue of its service.
func (work *job) destination(r *row) (string, *refusal) {
	own := r.envelope.subject
	why := work.lacksMessage(r)
	if why != nil {
		return "", why
	}
	replay := work.replaySubject(r)
	if replay != "" {
		return replay, work.refuseReplay(replay)
	}
	why = cmp.Or(refuseUnsendable(own), work.refuseAbsent(r.main.stream))
	if why != nil {
		return "", why
	}
	stream, consumer := work.streams[r.main.stream].Config, work.consumerOf(r)
	isEntered, risk := enters(stream, own), riskOf(work.streams, stream, r.envelope)
	if isEntered && risk == "" {
		return own, work.refuseUntaken(stream, own)
	}

	// In a workqueue, whichever consumer has the subject now does the failed one's work.
	if stream.Retention != natsjs.WorkQueuePolicy && consumer != "" {
		why = work.refuseUntakenBy(stream.Name, consumer, own)
	}
	queue, lack := work.retryQueue(r, consumer)
	if why != nil || queue != "" {
		return queue, why
	}
	needs := lack + "; it needs a replay subject for " + stream.Name + "/" + cmp.Or(r.consumer(), r.main.service)
	if !isEntered {
		return "", &refusal{why: "its subject does not enter its stream as it is" + needs}
	}
	return own, cmp.Or(work.refuseUntaken(stream, own), &refusal{why: risk + needs + ", or to be forced", forceable: true})
}

// replaySubject returns the one that the config gives the case, or "".
func (work *job) replaySubject(r *row) string {
	from := r.main.stream + "/"
	replay := cmp.Or(work.config.Replay[from+r.consumer()], work.config.Replay[from+r.main.service])
	prefix, keepsSubject := strings.CutSuffix(replay, ">")
	if keepsSubject {
		return prefix + r.envelope.subject
	}
	return replay
}

func (work *job) refuseReplay(to string) *refusal {
	why := refuseUnsendable(to)
	if why != nil {
		return why
	}
	stream, isStored := work.streamFor(to)
	if !isStored {
		return &refusal{why: "no stream that answers takes its replay subject " + to}
	}
	origin, consumer, isQueued := wire.ParseRetrySubject(to)
	if isQueued {
		why = cmp.Or(work.refuseAbsent(origin), work.refuseUntakenBy(origin, consumer, ">"))
	}
	return cmp.Or(why, work.refuseUntaken(stream, to))
}

// consumerOf names the consumer that failed, or returns "" for an ordered message.
// A NestJS letter names none, but the service has only one for broadcasts.
func (work *job) consumerOf(r *row) string {
	if r.consumer() != "" || !r.main.anonymous {
		return r.consumer()
	}
	usual := wire.Identity(r.main.service) + "_broadcast-consumer"
	if work.consumers.of(r.main.stream).named(usual) == nil {
		return ""
	}
	return usual
}

// retryQueue returns the subject on which the case's service takes retries for the
// consumer. Failing that it may return a clause that says what the service lacks.
func (work *job) retryQueue(r *row, consumer string) (to, lack string) {
	if consumer == "" || r.envelope.isCommand {
		return "", ""
	}
	service := r.main.service
	found := work.consumers.of(r.main.stream).named(consumer)
	if service == "" && found != nil { // An advisory does not name the service.
		service = found.Config.Metadata[wire.Owner]
	}
	if service == "" {
		return "", ""
	}
	to = wire.RetrySubject(service, r.main.stream, consumer)
	// Another stream may take the subject through a wildcard, so the consumer is the proof.
	queue, isStored := work.streamFor(to)
	if isStored && refuseUnsendable(to) == nil && takes(work.consumers.of(queue.Name).named(wire.RetryConsumer(service)), to) {
		return to, ""
	}
	return "", ", and service " + service + " has no retry queue (NestJS and older versions of jetbind have none; under Manual, set retry_queue)"
}

// streamFor returns the stream that a message is stored in when it is published on s.
func (work *job) streamFor(s string) (natsjs.StreamConfig, bool) {
	for _, stream := range work.streams {
		if listensOn(stream.Config, s) {
			return stream.Config, true
		}
	}
	return natsjs.StreamConfig{}, false
}

func (work *job) refuseAbsent(stream string) *refusal {
	err := work.silence(stream)
	switch {
	case err != nil:
		return &refusal{why: err.Error()}
	case work.streams[stream] == nil:
		return &refusal{why: "its stream " + stream + " is not there; start the service that makes it"}
	}
	return nil
}

// refuseUnsendable also keeps a letter from having the desk call the server's API.
func refuseUnsendable(to string) *refusal {
	if subject.ValidateLiteral(to) != nil || strings.HasPrefix(to, "$") {
		return &refusal{why: fmt.Sprintf("a message is not retried on the subject %.80q", to)}
	}
	return nil
}

func listensOn(stream natsjs.StreamConfig, s string) bool {
	return slices.ContainsFunc(stream.Subjects, func(pattern string) bool { return subject.Contains(pattern, s) })
}

// enters reports whether a message that is published on s is stored under s.
func enters(stream natsjs.StreamConfig, s string) bool {
	transform := stream.SubjectTransform
	return listensOn(stream, s) && (transform == nil || !subject.Contains(cmp.Or(transform.Source, ">"), s))
}

// riskOf says who else would get a copy that is published to the stream, if anyone.
func riskOf(streams map[string]*natsjs.StreamInfo, stream natsjs.StreamConfig, m *envelope) string {
	switch {
	case stream.Retention != natsjs.WorkQueuePolicy:
		return "it would reach every consumer of its stream"
	case stream.RePublish != nil && subject.Contains(cmp.Or(stream.RePublish.Source, ">"), m.subject):
		return "its stream would republish it"
	case m.isCommand:
		return "it is a command, whose caller has stopped waiting"
	}
	for _, other := range streams {
		copies := func(source *natsjs.StreamSource) bool {
			return source != nil && source.External == nil && source.Name == stream.Name && subject.Contains(cmp.Or(source.FilterSubject, ">"), m.subject)
		}
		if copies(other.Config.Mirror) || slices.ContainsFunc(other.Config.Sources, copies) {
			return "another stream would copy it"
		}
	}
	return ""
}
