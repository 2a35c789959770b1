package nack

import (
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/refusal"
)

// controlLoopMaxAge is what the control loop gives a new stream that has no maxAge.
const controlLoopMaxAge = 365 * 24 * time.Hour

// request returns what the controller sends to the server to create the resource.
func (r *resource) request(mode Mode) iac.Request {
	request := iac.Request{Resource: &r.Resource, System: r.system(mode), FieldName: r.keyFor}
	if mode == ControlLoop {
		request.Manner = refusal.Pedantic
	}
	switch s := r.spec.(type) {
	case *streamSpec:
		request.SentStream = sentStream(s.config(), mode, slices.Contains(r.Written, "max_age"))
	case *bucketSpec:
		request.SentStream, request.Manner = s.config(), refusal.Plain
	case *consumerSpec:
		request.SentConsumer = sentConsumer(s.ConsumerConfig)
	}
	return request
}

// held returns the config that a server has once the controller has created the resource.
func (r *resource) held(mode Mode) (stream natsjs.StreamConfig, consumer natsjs.ConsumerConfig) {
	request := r.request(mode)
	if r.Entity.IsConsumer {
		return stream, iac.FillConsumer(request.SentConsumer)
	}
	return iac.FillStream(request.SentStream), consumer
}

func sentStream(c natsjs.StreamConfig, mode Mode, statesAge bool) natsjs.StreamConfig {
	c.MaxMsgsPerSubject = max(c.MaxMsgsPerSubject, 0)
	if c.DiscardNewPerSubject {
		c.Discard = natsjs.DiscardNew
	}
	if mode == Legacy {
		c.ConsumerLimits, c.MirrorDirect, c.Sealed = natsjs.StreamConsumerLimits{}, false, false
	} else if !statesAge {
		c.MaxAge = controlLoopMaxAge
	}
	return c
}

// sentConsumer leaves out the keys that NACK reads only together with another.
func sentConsumer(c natsjs.ConsumerConfig) natsjs.ConsumerConfig {
	if c.DeliverPolicy != natsjs.DeliverByStartSequencePolicy {
		c.OptStartSeq = 0
	}
	if c.DeliverPolicy != natsjs.DeliverByStartTimePolicy {
		c.OptStartTime = nil
	}
	if len(c.PriorityGroups) == 0 || c.PriorityPolicy == natsjs.PriorityPolicyNone || lacksPinnedTTL(c) {
		c.PriorityPolicy, c.PriorityGroups = natsjs.PriorityPolicyNone, nil
	}
	if c.PriorityPolicy != natsjs.PriorityPolicyPinned {
		c.PinnedTTL = 0
	}
	return c
}

func lacksPinnedTTL(c natsjs.ConsumerConfig) bool {
	return c.PriorityPolicy == natsjs.PriorityPolicyPinned && c.PinnedTTL == 0
}

// system is the same for the resources that the controller sends to one account.
func (r *resource) system(mode Mode) string {
	parts := []string{r.target.Account, r.target.Creds, r.target.NKey, strings.Join(r.target.Servers, ",")}
	if r.target.Account != "" {
		parts = append(parts, r.object.Namespace)
	}
	if mode == ControlLoop {
		parts = append(parts, r.target.Domain)
	}
	return strings.Join(parts, " ")
}

// keyFor gives the manifest's key for a field of the resource or of its stream.
func (r *resource) keyFor(field string) string {
	field, isStreams := strings.CutPrefix(field, refusal.StreamField)
	attributes := r.spec.attributes()
	if isStreams {
		attributes = blank(streamKind).attributes()
	}
	for _, a := range attributes {
		if a.field == field {
			return "spec." + a.key
		}
	}
	return field
}
