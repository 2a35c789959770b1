package dlq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// consumerList is the consumers of one stream. If err is set, some may be missing.
type consumerList struct {
	infos []*natsjs.ConsumerInfo
	err   error
}

func (l consumerList) isWhole() bool { return l.err == nil }

// named returns the consumer, or that of one of its partitions, or nil if the list has neither.
func (l consumerList) named(name string) *natsjs.ConsumerInfo {
	i := slices.IndexFunc(l.infos, func(info *natsjs.ConsumerInfo) bool {
		return info.Name == name || wire.WholeConsumer(info.Name) == name
	})
	if i < 0 {
		return nil
	}
	return l.infos[i]
}

// consumerLists reads the consumers of a stream when a job first asks for them.
type consumerLists struct {
	read func(stream string) consumerList

	mu       sync.Mutex
	byStream map[string]consumerList
}

// newConsumerLists keeps the values of ctx but not its end, since a job may outlast it.
func newConsumerLists(ctx context.Context, api link.API) *consumerLists {
	return &consumerLists{byStream: map[string]consumerList{}, read: func(stream string) consumerList {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), caseTimeout)
		defer cancel()
		infos, err := api.Consumers(ctx, stream)
		return consumerList{infos, err}
	}}
}

func (c *consumerLists) of(stream string) consumerList {
	c.mu.Lock()
	defer c.mu.Unlock()
	list, isKnown := c.byStream[stream]
	if !isKnown {
		list = c.read(stream)
		c.byStream[stream] = list
	}
	return list
}

// takes reports whether a consumer, which may be nil, gets some subject of the pattern.
func takes(consumer *natsjs.ConsumerInfo, pattern string) bool {
	return consumer != nil && subject.AnyOverlap(natsconfig.Filters(consumer.Config), pattern)
}

// refuseUntakenBy refuses a retry for a consumer that is gone, or has given up the subject.
func (work *job) refuseUntakenBy(stream, consumer, pattern string) *refusal {
	list := work.consumers.of(stream)
	found := list.named(consumer)
	switch {
	case takes(found, pattern), found == nil && !list.isWhole():
		return nil
	case found == nil:
		return &refusal{why: fmt.Sprintf("consumer %s/%s is not there; start its service, or give the case a replay subject", stream, consumer)}
	}
	return &refusal{why: fmt.Sprintf("consumer %s/%s no longer takes %s; give the case a replay subject", stream, consumer, pattern)}
}

// refuseUntaken refuses to publish what the stream would store and nobody would get.
func (work *job) refuseUntaken(stream natsjs.StreamConfig, s string) *refusal {
	if work.isTaken(stream, s, nil) {
		return nil
	}
	err := work.consumers.of(stream.Name).err
	if err != nil {
		return &refusal{why: fmt.Sprintf("cannot tell whether a consumer of stream %s would take %s: %v", stream.Name, s, err), forceable: true}
	}
	return &refusal{why: fmt.Sprintf("no consumer of stream %s would take %s; start the service that handles it", stream.Name, s)}
}

// isTaken reports whether a message that arrives in the stream on the subject may reach
// a consumer, there or in a stream that copies it. The subject is a pattern once a
// transform has made it uncertain. passed names the streams that it has come through.
func (work *job) isTaken(stream natsjs.StreamConfig, pattern string, passed []string) bool {
	if slices.Contains(passed, stream.Name) {
		return false
	}
	pattern = transformed(pattern, stream.SubjectTransform)
	if stream.RePublish != nil && subject.Overlaps(cmp.Or(stream.RePublish.Source, ">"), pattern) {
		return true // Who listens to that cannot be known.
	}
	isTaker := func(consumer *natsjs.ConsumerInfo) bool { return takes(consumer, pattern) }
	if slices.ContainsFunc(work.consumers.of(stream.Name).infos, isTaker) {
		return true
	}
	for _, other := range work.streams {
		for _, source := range natsconfig.Origins(other.Config) {
			if source.External != nil || source.Name != stream.Name {
				continue
			}
			for _, copied := range copiedBy(source, pattern) {
				if work.isTaken(other.Config, copied, append(slices.Clip(passed), stream.Name)) {
					return true
				}
			}
		}
	}
	return false
}

// copiedBy returns the subjects under which a mirror or a source passes a message on.
func copiedBy(source *natsjs.StreamSource, pattern string) []string {
	transforms := source.SubjectTransforms
	if len(transforms) == 0 {
		transforms = []natsjs.SubjectTransformConfig{{Source: source.FilterSubject}}
	}
	var copies []string
	for _, t := range transforms {
		if subject.Overlaps(cmp.Or(t.Source, ">"), pattern) {
			copies = append(copies, transformed(pattern, &t))
		}
	}
	return copies
}

// transformed returns what a transform, which may be nil, makes of a subject. It
// returns ">" where that cannot be worked out.
func transformed(pattern string, t *natsjs.SubjectTransformConfig) string {
	if t == nil || t.Destination == "" || !subject.Overlaps(cmp.Or(t.Source, ">"), pattern) {
		return pattern
	}
	image, isKnown := subject.SetOf(pattern).Transform(cmp.Or(t.Source, ">"), t.Destination)
	patterns := image.Patterns()
	if !isKnown || !subject.IsLiteral(pattern) || len(patterns) != 1 {
		return ">"
	}
	return patterns[0]
}
