package binder

import (
	"slices"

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
			Problem: "not known until apply, and so not checked: " + list(unknown),
			Fix:     "write the values out, or check again after the apply",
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
