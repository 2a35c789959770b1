package terraform

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// defaultProvider is the key of a provider block that has no alias.
const defaultProvider = "jetstream"

// refusals lists what plans cleanly and then fails on apply.
func (inv *inventory) refusals() ([]plan.Fault, error) {
	var requests []iac.Request
	var faults []plan.Fault
	for _, r := range inv.all {
		isDeleted := r.scope == nil
		if isDeleted {
			continue
		}
		requests = append(requests, inv.requestFor(r))
		if r.change.does("create") && r.lacksInput() {
			problem := "the provider would refuse it: a stream needs subjects, a mirror or a source"
			faults = append(faults, r.Fault(plan.Refused, problem, "in "+r.Location+", set subjects"))
		}
		if r.change.does("create") && r.predecessor != nil {
			faults = append(faults, r.refusedCreation()...)
		}
		if r.change.does("update") {
			old, err := r.change.former(r.Location, inv.secrets)
			if err != nil {
				return nil, err
			}
			faults = append(faults, r.refusedUpdates(old)...)
		}
	}
	return append(iac.Refusals(requests), faults...), nil
}

func (inv *inventory) requestFor(r *resource) iac.Request {
	request := r.request
	request.Resource, request.FieldName = &r.Resource, r.attributeFor
	request.IsApplied = !r.change.does("create") && !r.change.does("update")
	request.Manner = refusal.Pedantic
	if r.Type == bucketType {
		request.Manner = refusal.Plain
	}
	// A consumer is where its stream is, whatever another root module calls that provider.
	stream := cmp.Or(inv.placed[iac.Entity{Stream: r.Entity.Stream}], r)
	request.System = defaultProvider
	if stream.block != nil {
		request.System = cmp.Or(stream.block.Provider, defaultProvider)
	}
	return request
}

func (r *resource) lacksInput() bool {
	isUnknown := slices.ContainsFunc(r.Unknown, func(field string) bool { return field == "subjects" || field == "mirror" || field == "sources" })
	return r.Type == streamType && !isUnknown && len(r.Stream.Subjects) == 0 && r.Stream.Mirror == nil && len(r.Stream.Sources) == 0
}

// refusedCreation is for a resource that is created while the server has its entity. For a
// consumer that is an update, and for a stream it works only if nothing differs.
func (r *resource) refusedCreation() []plan.Fault {
	old := r.predecessor
	switch {
	case r.Entity.IsConsumer:
		return r.refusedUpdates(old)
	case r.Type == streamType && len(natsconfig.Differing(old.Stream, r.Stream)) == 0:
		return nil
	}
	problem := "it cannot be created, since the server still has it from " + old.Location + ", which the plan only forgets"
	return []plan.Fault{r.Fault(plan.Refused, problem, "import it; `jetbind export terraform --moved-from` writes the block for that")}
}

// refusedUpdates lists what the provider tries in place and the server does not allow.
func (r *resource) refusedUpdates(old *resource) []plan.Fault {
	var faults []plan.Fault
	for _, d := range slices.Concat(natsconfig.Compare(old.Stream, r.Stream), natsconfig.Compare(old.Consumer, r.Consumer)) {
		staysPush := d.Name == "deliver_subject" && d.Found != "" && d.Wanted != ""
		if !d.Immutable || staysPush || slices.Contains(r.Unknown, d.Name) || slices.Contains(old.Unknown, d.Name) {
			continue
		}
		problem := fmt.Sprintf("the server would refuse it: %s cannot change from %s to %s in place",
			r.attributeFor(d.Name), natsconfig.Format(d.Name, d.Found), natsconfig.Format(d.Name, d.Wanted))
		faults = append(faults, r.Fault(plan.Refused, problem, "keep the old value, or drain the resource and plan with "+replaceFlag(r.Address)))
	}
	return faults
}

// attributeFor names the attribute behind a field of the resource or of its stream.
// Of several, it takes the one that is in use.
func (r *resource) attributeFor(field string) string {
	field, isStreams := strings.CutPrefix(field, refusal.StreamField)
	attributes := streamSchema(r.Type).blank().attributes()
	if r.Type == consumerType && !isStreams {
		attributes = consumers.blank().attributes()
	}
	attributes = slices.DeleteFunc(attributes, func(a attribute) bool { return a.field != field })
	for _, a := range attributes {
		isInUse := !isStreams && isSet(r.Values[a.name]) && string(r.Values[a.name]) != "false"
		if isInUse || len(attributes) == 1 {
			return a.name
		}
	}
	return field
}

// replaceFlag is written for a POSIX shell.
func replaceFlag(address string) string {
	return "-replace='" + strings.ReplaceAll(address, "'", `'\''`) + "'"
}
