package binder

import (
	"slices"
	"strings"

	"github.com/jetbind/jetbind/provisioning"
)

// evidence lists the fields that each kind of finding is judged by.
var evidence = map[Code][]string{
	subjectsUncovered:    {"subjects", "subject_transform", "mirror", "sources"},
	dlqSubjectUncovered:  {"subjects", "subject_transform", "mirror", "sources"},
	holdersUncovered:     {"subjects", "subject_transform", "mirror", "sources"},
	filterUncovered:      {"filter_subject", "filter_subjects"},
	filterWider:          {"filter_subject", "filter_subjects"},
	filterClaimed:        {"filter_subject", "filter_subjects", "retention"},
	holdersConsumed:      {"filter_subject", "filter_subjects"},
	dlqLoop:              {"filter_subject", "filter_subjects", "subjects", "sources", "mirror", "republish"},
	ackPolicy:            {"ack_policy"},
	pushConsumer:         {"deliver_subject"},
	headersOnly:          {"headers_only"},
	retention:            {"retention"},
	holdersDropped:       {"retention"},
	dlqUnusable:          {"retention", "no_ack"},
	streamUnwritable:     {"no_ack"},
	schedulesDisabled:    {"allow_msg_schedules"},
	ttlDisabled:          {"allow_msg_ttl"},
	holdersExpire:        {"max_age", "allow_msg_ttl"},
	holdersLostOnRestart: {"max_age", "storage", "subject_delete_marker_ttl"},
	evictsUnhandled:      {"discard", "discard_new_per_subject", "max_bytes", "max_msgs", "max_msgs_per_subject", "retention"},
	expiresUnhandled:     {"max_age"},
	neverTrimmed:         {"retention", "discard", "max_age", "max_bytes", "max_msgs", "max_msgs_per_subject"},
	retriesUnused:        {"max_deliver"},
	unlimitedDeliveries:  {"max_deliver", "retention"},
	exhaustedUnseen:      {"max_deliver", "retention"},
	ackWaitShort:         {"ack_wait", "backoff"},
	consumerExpires:      {"inactive_threshold"},
}

func (e entity) declaration() provisioning.Declaration {
	if e.Consumer == nil {
		return e.snapshot.Streams[e.Stream.Name].Declaration
	}
	found, _ := e.snapshot.Consumer(e.Stream.Name, e.Consumer.Durable)
	return found.Declaration
}

func (e entity) exists() (found bool) {
	if e.Consumer == nil {
		_, found = e.snapshot.Streams[e.Stream.Name]
	} else {
		_, found = e.snapshot.Consumer(e.Stream.Name, e.Consumer.Durable)
	}
	return found
}

// checkDeclared adds to check what only infrastructure code can tell, or cannot.
func (e entity) checkDeclared(check func(entity)) {
	d := e.declaration()
	if d.Destruction != "" {
		e.fail(Finding{
			Code:    destroyed,
			Problem: "the service needs it, and applying this would delete it with what it holds: it is " + d.Destruction,
			Fix:     "keep the resource, and the values that force a replacement, as they are; or drain it first",
		})
	}
	if unknown := e.unknownEvidence(d); len(unknown) > 0 && d.Destruction == "" {
		e.warn(Finding{
			Code:    unverified,
			Problem: "not known until apply, and so not checked: " + list(unknown),
			Fix:     "write the values out, or check again after the apply",
		})
	}
	if gap, ok := e.gap(); ok && !e.exists() && e.Action == provisioning.Bound {
		e.warn(Finding{
			Code: unverified, Location: gap.Location,
			Problem: "cannot tell whether it is declared: " + gap.Reason,
			Fix:     "write the names out, or check again after the apply",
		})
		return
	}
	e.Drift = slices.DeleteFunc(slices.Clone(e.Drift), func(f provisioning.Field) bool { return slices.Contains(d.Unknown, f.Name) })
	check(e)
}

// unknownEvidence leaves out unknown fields that no check would have looked at.
func (e entity) unknownEvidence(d provisioning.Declaration) []string {
	matters := e.planned.Stated
	if e.Consumer != nil {
		matters = e.planned.Consumer.Stated
	}
	for _, names := range evidence {
		matters = slices.Concat(matters, names)
	}
	return slices.DeleteFunc(slices.Sorted(slices.Values(d.Unknown)), func(name string) bool { return !slices.Contains(matters, name) })
}

// gap finds something declared that may turn out to be the entity.
func (e entity) gap() (provisioning.Gap, bool) {
	for _, gap := range e.snapshot.Gaps {
		stream := gap.Stream == "" || gap.Stream == e.Stream.Name
		if stream && (!gap.IsConsumer || e.Consumer != nil && (gap.Consumer == "" || gap.Consumer == e.Consumer.Durable)) {
			return gap, true
		}
	}
	return provisioning.Gap{}, false
}

// dependsOnUnknown reports whether a finding may be an artefact of a missing value.
func (e entity) dependsOnUnknown(f Finding) bool {
	unknown := e.declaration().Unknown
	if e.Consumer != nil {
		unknown = slices.Concat(unknown, e.snapshot.Streams[e.Stream.Name].Unknown)
	}
	return slices.ContainsFunc(evidence[f.Code], func(name string) bool { return slices.Contains(unknown, name) })
}

// hasUnknownFilter reports whether a consumer only seems to have no filter.
func hasUnknownFilter(c provisioning.FoundConsumer) bool {
	return slices.ContainsFunc(c.Unknown, func(name string) bool { return strings.HasPrefix(name, "filter_subject") })
}
