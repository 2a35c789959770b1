package nack

import (
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/provisioning/plan"
)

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
