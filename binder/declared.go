package binder

import (
	"maps"
	"slices"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func (e entity) declaration() plan.Declaration {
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

// checkDeclared runs check, after reporting what is particular to infrastructure code:
// an entity that it would delete, and values that are not known until it is applied.
func (e entity) checkDeclared(check func(entity)) {
	d := e.declaration()
	if d.Destruction != "" {
		e.fail(Finding{
			Code:    CodeDestroyed,
			Problem: "the service needs it, and applying this would delete it with what it holds: it is " + d.Destruction,
			Fix:     "keep the resource, and the values that force a replacement, as they are; or drain it first",
		})
	}
	unknown := e.unknownEvidence(d)
	if len(unknown) > 0 && d.Destruction == "" {
		e.warn(Finding{
			Code:    CodeUnverified,
			Problem: "sensitive or not known until apply, and so not checked: " + list(unknown),
			Fix:     "write the values out, or check again after the apply",
		})
	}
	assumed, isAssumed := e.assumed[d.Location]
	if isAssumed {
		e.warn(Finding{
			Code:    CodeUnverified,
			Problem: "it is checked as a consumer of this stream, which it may not be: " + assumed.Reason,
			Fix:     "write the names out, or check again after the apply",
		})
	}
	gap, mayBeDeclared := e.gap()
	if mayBeDeclared && !e.exists() && e.Action == plan.Bound {
		e.warn(Finding{
			Code: CodeUnverified, Location: gap.Location,
			Problem: "cannot tell whether it is declared: " + gap.Reason,
			Fix:     "write the names out, or check again after the apply",
		})
		return
	}
	e.Drift = slices.DeleteFunc(slices.Clone(e.Drift), func(f plan.Field) bool { return slices.Contains(d.Unknown, f.Name) })
	check(e)
}

// checkFaults reports what keeps the code from taking effect. That includes resources
// which the service does not need, since they fail the same apply.
func (c *checker) checkFaults() {
	for _, fault := range c.snapshot.Faults {
		f := Finding{
			Code: CodeNotApplied, Stream: fault.Stream, Consumer: fault.Consumer,
			Location: fault.Location, Problem: fault.Problem, Fix: fault.Fix,
		}
		if fault.Mend != nil {
			f.Fix = "write the server's value in the code, or: " + c.adviseCommand(*fault.Mend)
		}
		severity := SeverityError
		switch fault.Cause {
		case plan.Refused:
			f.Code = CodeRefused
		case plan.Pending:
			severity = SeverityWarning
		case plan.Ignored:
		}
		c.add(severity, f)
	}
}

// withLikelyConsumers puts a consumer whose stream is not known yet on the stream where
// the service needs one of that name, so that its own settings are checked. It returns
// the gaps that it filled in this way.
func withLikelyConsumers(c plan.Connection, snapshot plan.Snapshot) (plan.Snapshot, map[string]plan.Gap) {
	if len(snapshot.Gaps) == 0 {
		return snapshot, nil
	}
	assumed := map[string]plan.Gap{}
	snapshot.Consumers = maps.Collect(maps.All(snapshot.Consumers))
	for _, s := range c.Subscriptions {
		gap, found := likelyGap(s, snapshot)
		if !found {
			continue
		}
		assumed[gap.Location] = gap
		snapshot.Consumers[s.Stream] = append(slices.Clone(snapshot.Consumers[s.Stream]), *gap.Declared)
	}
	return snapshot, assumed
}

// likelyGap finds the one gap that can be the subscription's missing consumer. Among
// several of that name, the filters decide.
func likelyGap(s plan.Subscription, snapshot plan.Snapshot) (plan.Gap, bool) {
	if s.Consumer == nil || s.Consumer.Management == plan.Auto {
		return plan.Gap{}, false
	}
	_, exists := snapshot.Consumer(s.Stream, s.Consumer.Name())
	candidates := slices.DeleteFunc(slices.Clone(snapshot.Gaps), func(gap plan.Gap) bool {
		return gap.Declared == nil || gap.Consumer != s.Consumer.Name()
	})
	if len(candidates) > 1 {
		candidates = slices.DeleteFunc(candidates, func(gap plan.Gap) bool {
			return !subject.AnyOverlap(natsconfig.Filters(gap.Declared.Config), s.Subjects()...)
		})
	}
	if exists || len(candidates) != 1 {
		return plan.Gap{}, false
	}
	return candidates[0], true
}

// unknownEvidence leaves out unknown fields that no check would have looked at.
func (e entity) unknownEvidence(d plan.Declaration) []string {
	if len(d.Unknown) == 0 {
		return nil
	}
	matters := e.planned.Stated
	if e.Consumer != nil {
		matters = e.subscription.Consumer.Stated
	}
	for _, t := range traits {
		matters = slices.Concat(matters, t.evidence)
	}
	return slices.DeleteFunc(slices.Sorted(slices.Values(d.Unknown)), func(name string) bool { return !slices.Contains(matters, name) })
}

// gap finds something declared that may turn out to be the entity.
func (e entity) gap() (plan.Gap, bool) {
	for _, gap := range e.snapshot.Gaps {
		stream := gap.Stream == "" || gap.Stream == e.Stream.Name
		if stream && (!gap.IsConsumer || e.Consumer != nil && (gap.Consumer == "" || gap.Consumer == e.Consumer.Durable)) {
			return gap, true
		}
	}
	return plan.Gap{}, false
}

// dependsOnUnknown reports whether a finding may be an artefact of a missing value.
func (e entity) dependsOnUnknown(f Finding) bool {
	unknown := e.declaration().Unknown
	if e.Consumer != nil {
		unknown = slices.Concat(unknown, e.snapshot.Streams[e.Stream.Name].Unknown)
	}
	return hasAny(unknown, traits[f.Code].evidence)
}

// hasUnknownFilter reports whether a consumer only seems to have no filter.
func hasUnknownFilter(c plan.FoundConsumer) bool {
	return hasAny(c.Unknown, filterFields)
}

func hasAny(names, wanted []string) bool {
	return slices.ContainsFunc(wanted, func(name string) bool { return slices.Contains(names, name) })
}
