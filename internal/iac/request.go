package iac

import (
	"cmp"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Request is what a tool sends to a server to create or update a resource.
type Request struct {
	*Resource
	// One of SentStream and SentConsumer is set. It lacks the server's defaults.
	SentStream   natsjs.StreamConfig
	SentConsumer natsjs.ConsumerConfig
	Manner       refusal.Manner
	// System is the same for the requests that go to one account.
	System string
	// IsApplied says that the server has the resource already, as it is declared.
	// It is not judged again, but may stand in the way of others.
	IsApplied bool
	// FieldName gives the format's name for a field, as [refusal.Reason.In] needs it.
	FieldName func(field string) string
}

// Refusals lists the requests that a server would refuse. A refusal that depends on
// a value which is not known yet is left out.
func Refusals(requests []Request) []plan.Fault {
	slices.SortStableFunc(requests, func(a, b Request) int { return cmp.Compare(a.turn(), b.turn()) })
	type streamKey struct{ system, name string }
	unknownOf := map[streamKey][]string{}
	systems := map[string]*refusal.System{}
	var faults []plan.Fault
	for _, r := range requests {
		key := streamKey{r.System, r.Entity.Stream}
		unknown := slices.Clone(r.Unknown)
		if r.Entity.IsConsumer {
			for _, field := range unknownOf[key] {
				unknown = append(unknown, refusal.StreamField+field)
			}
		} else {
			unknownOf[key] = r.Unknown
		}
		if systems[r.System] == nil {
			systems[r.System] = &refusal.System{}
		}
		for _, reason := range r.sendTo(systems[r.System]) {
			if !r.IsApplied && !reason.DependsOn(unknown) {
				faults = append(faults, r.fault(reason))
			}
		}
	}
	return faults
}

// turn orders the requests so that each comes after those that it is judged by.
func (r Request) turn() int {
	// Streams come first, and those that copy others after their origins. What is applied
	// already comes before what is new, so that the new one is blamed for a clash.
	hasUnknownFilter := slices.Contains(r.Unknown, "filter_subject") || slices.Contains(r.Unknown, "filter_subjects")
	switch {
	case !r.Entity.IsConsumer && r.IsApplied:
		return 0
	case !r.Entity.IsConsumer && r.SentStream.Mirror == nil && len(r.SentStream.Sources) == 0:
		return 1
	case !r.Entity.IsConsumer:
		return 2
	case hasUnknownFilter: // It seems to take every subject, which no other consumer may be blamed for.
		return 5
	case r.IsApplied:
		return 3
	}
	return 4
}

// sendTo judges a resource in doubt by itself, since it may be meant for another server.
func (r Request) sendTo(system *refusal.System) []refusal.Reason {
	switch {
	case r.Doubt != "" && r.Entity.IsConsumer:
		return refusal.Consumer(r.SentConsumer, nil, r.Manner)
	case r.Doubt != "":
		return refusal.Stream(r.SentStream, r.Manner)
	case r.Entity.IsConsumer:
		return system.AddConsumer(r.Entity.Stream, r.SentConsumer, r.Manner)
	}
	return system.AddStream(r.SentStream, r.Manner)
}

func (r Request) fault(reason refusal.Reason) plan.Fault {
	field := reason.Fields()[0]
	fix := "in " + r.Location + ", change " + r.FieldName(field)
	if strings.HasPrefix(field, refusal.StreamField) {
		fix = "change " + r.FieldName(field) + " of stream " + r.Entity.Stream
	}
	return r.Fault(plan.Refused, "the server would refuse it: "+reason.In(r.FieldName), fix)
}
