package nack

import (
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const applyOrAsk = "apply the manifest; if it is applied, `kubectl describe` shows why NACK failed"

// serversChoice lists the fields whose default depends on the server's or the stream's limits.
var serversChoice = []string{"duplicate_window", "mirror_direct", "max_ack_pending", "max_batch", "max_waiting"}

// compare lists where a server differs from a manifest.
func (inv *inventory) compare(r *resource, live plan.Snapshot) []plan.Fault {
	stream, exists := live.Streams[r.Entity.Stream]
	change := plan.Change{Action: plan.Updated, Stream: stream.Config}
	if r.Entity.IsConsumer {
		var consumer plan.FoundConsumer
		consumer, exists = live.Consumer(r.Entity.Stream, r.Entity.Consumer)
		change.Consumer = &consumer.Config
	}
	if !exists {
		return []plan.Fault{r.Fault(plan.Pending, "the server does not have it", applyOrAsk)}
	}
	var faults []plan.Fault
	for _, f := range inv.differences(r, change) {
		problem := fmt.Sprintf("the server has %s for %s, and the manifest means %s",
			natsconfig.Format(f.Name, f.Found), r.keyFor(f.Name), natsconfig.Format(f.Name, f.Wanted))
		fault := r.Fault(plan.Pending, problem, applyOrAsk)
		if f.Immutable || len(inv.keptInAnyMode(r, plan.Fields{f}, r.states)) > 0 {
			change.Fields = plan.Fields{f}
			fault = inv.stuck(r, change, problem)
		}
		faults = append(faults, fault)
	}
	return faults
}

// stuck describes a difference that applying the manifest would not mend. Where NACK
// only skips a key that is absent, writing the key out does.
func (inv *inventory) stuck(r *resource, mend plan.Change, problem string) plan.Fault {
	fault := r.Fault(plan.Ignored, problem+"; applying it does not change that", "")
	edits := r.edits(mend.Fields)
	isWrittenOut := len(edits) == 1 && strings.HasPrefix(edits[0], "set ")
	if isWrittenOut && !mend.Fields[0].Immutable && len(inv.byHand(mend)) == 0 {
		fault.Fix = "in " + r.Location + ", " + edits[0]
	} else {
		fault.Mend = &mend
	}
	return fault
}

// states reports whether the manifest has a value for the field. The two kinds of
// filter count as one, since NACK clears the one when it sets the other.
func (r *resource) states(field string) bool {
	if strings.HasPrefix(field, "filter_subject") {
		return r.Consumer.FilterSubject != "" || len(r.Consumer.FilterSubjects) > 0
	}
	return slices.Contains(r.Written, field)
}

// differences lists the live values that no possible mode would have made of the manifest.
func (inv *inventory) differences(r *resource, live plan.Change) plan.Fields {
	var fields plan.Fields
	for i, mode := range inv.modes() {
		stream, consumer := r.held(mode)
		found := natsconfig.Compare(iac.FillStream(live.Stream), stream)
		if live.Consumer != nil {
			found = natsconfig.Compare(inEffect(*live.Consumer, live.Stream), inEffect(consumer, live.Stream))
		}
		for _, difference := range found {
			if i == 0 {
				fields = append(fields, plan.Field(difference))
			}
		}
		fields = slices.DeleteFunc(fields, func(f plan.Field) bool {
			return !slices.ContainsFunc(found, func(d natsconfig.Difference) bool { return d.Name == f.Name })
		})
	}
	return slices.DeleteFunc(fields, func(f plan.Field) bool { return slices.Contains(serversChoice, f.Name) && !r.states(f.Name) })
}

// inEffect takes out the ways in which two consumers can differ and yet behave the same.
func inEffect(c natsjs.ConsumerConfig, stream natsjs.StreamConfig) natsjs.ConsumerConfig {
	c = iac.FillConsumer(c)
	if !iac.IsPaused(c) {
		c.PauseUntil = nil
	}
	if c.InactiveThreshold == 0 {
		c.InactiveThreshold = stream.ConsumerLimits.InactiveThreshold
	}
	if c.SampleFrequency == "0%" {
		c.SampleFrequency = ""
	}
	return c
}
