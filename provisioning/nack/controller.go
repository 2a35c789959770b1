package nack

import (
	"reflect"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/provisioning/plan"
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

// faults lists what would keep the manifests from taking effect in a mode.
func (inv *inventory) faults(mode Mode) []plan.Fault {
	var requests []iac.Request
	var faults []plan.Fault
	for _, r := range inv.all {
		faults = append(faults, r.controllerFaults(mode)...)
		request := r.request(mode)
		request.SentStream.Sealed = false // A manifest can seal a stream that exists.
		requests = append(requests, request)
	}
	return append(faults, iac.Refusals(requests)...)
}

// controllerFaults lists what the controller itself passes over or refuses.
func (r *resource) controllerFaults(mode Mode) []plan.Fault {
	const orLoop = "; or run NACK with --control-loop, and check with --nack-mode control-loop"
	var faults []plan.Fault
	add := func(holds bool, cause plan.FaultCause, problem, fix string) {
		if holds {
			faults = append(faults, r.Fault(cause, problem, "in "+r.Location+", "+fix))
		}
	}
	add(mode == Legacy && r.object.Kind == bucketKind, plan.Ignored,
		"a KeyValue is never created", "declare the bucket as the Stream "+r.Entity.Stream+", as `jetbind export nack` does"+orLoop)
	add(mode == Legacy && r.target.Domain != "", plan.Ignored,
		"spec.jsDomain is ignored, so it is created wherever the controller is connected",
		"remove spec.jsDomain, and connect the controller to a server of that domain"+orLoop)
	consumer, isConsumer := r.spec.(*consumerSpec)
	if !isConsumer {
		return faults
	}
	add(lacksPinnedTTL(consumer.ConsumerConfig), plan.Ignored,
		"the priorityPolicy pinned_client is ignored without a pinnedTtl", "set spec.pinnedTtl to 2m")
	add(mode == Legacy && strings.HasSuffix(consumer.SampleFrequency, "%"), plan.Refused,
		"a percent sign in spec.sampleFreq is refused", "write only the digits, in quotes")
	return faults
}

// faultsInEveryMode lists each fault once, and names the mode if only one has it.
func (inv *inventory) faultsInEveryMode() []plan.Fault {
	modes := inv.modes()
	count := map[plan.Fault]int{}
	byMode := make([][]plan.Fault, len(modes))
	for i, mode := range modes {
		byMode[i] = inv.faults(mode)
		for _, fault := range byMode[i] {
			count[fault]++
		}
	}
	var faults []plan.Fault
	for i, mode := range modes {
		for _, fault := range byMode[i] {
			isInBoth := len(modes) > 1 && count[fault] > 1
			if isInBoth && i > 0 {
				continue
			}
			if !isInBoth {
				fault.Problem = mode.phrase() + fault.Problem
			}
			faults = append(faults, fault)
		}
	}
	return faults
}

// NACK updates an entity by applying a manifest's values over those of the server, and
// skips some keys. These lists have them by the API's names. Legacy mode is the
// exception for streams, whose config it replaces as a whole.
var (
	// keptIfOff are skipped if they are false, empty or without a limit.
	keptIfOff = []string{
		"no_ack", "max_msgs_per_subject", "discard_new_per_subject", "subject_transform", "republish", "sources",
		"allow_rollup_hdrs", "allow_direct", "allow_atomic", "mirror_direct", "headers_only",
		"backoff", "priority_policy", "priority_groups", "priority_timeout",
	}
	// keptIfAbsent are skipped unless the manifest has a value for them.
	keptIfAbsent = []string{
		"max_age", "duplicate_window", "compression", "subject_delete_marker_ttl", "consumer_limits",
		"inactive_threshold", "max_expires", "max_deliver", "sample_freq", "filter_subject", "filter_subjects",
	}
)

// keeps reports whether an update leaves the server's value of a field as it is.
// written says that the manifest has its key or, for a filter, either of the two keys.
func (r *resource) keeps(mode Mode, f plan.Field, written bool) bool {
	switch {
	case r.target.PreventUpdate, f.Name == "pause_until": // The server ignores a pause in an update.
		return true
	case r.object.Kind == bucketKind, mode == Legacy && (r.object.Kind == streamKind || f.Name == "headers_only"):
		return false
	case slices.Contains(keptIfAbsent, f.Name):
		return !written
	}
	isOff := reflect.ValueOf(f.Wanted).IsZero() || natsconfig.Format(f.Name, f.Wanted) == "unlimited"
	return isOff && slices.Contains(keptIfOff, f.Name)
}

// keptInAnyMode picks the fields that an update would leave as they are.
func (inv *inventory) keptInAnyMode(r *resource, fields plan.Fields, isWritten func(field string) bool) plan.Fields {
	return slices.DeleteFunc(slices.Clone(fields), func(f plan.Field) bool {
		return !slices.ContainsFunc(inv.modes(), func(mode Mode) bool { return r.keeps(mode, f, isWritten(f.Name)) })
	})
}
