// Package terraform reads the JetStream resources of a Terraform plan or state,
// and writes those that a service needs. It speaks the terms of the provider
// nats-io/jetstream, and runs neither it nor Terraform.
package terraform

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/text/textfile"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Read takes the output of `terraform show -json`, for a plan or a state, and
// returns the streams, buckets and consumers as they will be after the apply.
// What the apply deletes is there too, with its Destruction. A plan that the
// server would refuse is an error.
func Read(r io.Reader) (plan.Snapshot, error) {
	data, err := textfile.ReadAll(r)
	if err != nil {
		return plan.Snapshot{}, err
	}
	doc, err := parse(data)
	if err != nil {
		return plan.Snapshot{}, err
	}
	inv := inventory{placed: map[iac.Entity]*resource{}}
	err = inv.declare(doc.resources())
	if err != nil {
		return plan.Snapshot{}, err
	}
	err = inv.destroy(doc.ResourceChanges)
	if err != nil {
		return plan.Snapshot{}, err
	}
	err = inv.refusals()
	if err != nil {
		return plan.Snapshot{}, fmt.Errorf("the server would refuse this plan: %w", err)
	}
	snapshot := inv.snapshot()
	if doc.Complete != nil && !*doc.Complete {
		snapshot.Gaps = append(snapshot.Gaps, plan.Gap{Reason: "the plan is incomplete: it was made with -target, or defers some changes"})
	}
	return snapshot, nil
}

// inventory holds the resources of a document.
type inventory struct {
	all []*resource
	// placed has the resources that alone declare an entity, whose name is known.
	placed map[iac.Entity]*resource
}

func (inv *inventory) declare(resources []*resource) error {
	inv.all = resources
	for _, r := range resources {
		err := r.decode()
		if err != nil {
			return err
		}
		if r.Tainted {
			r.Destruction = "replaced by the next apply, because it is tainted"
		}
	}
	tracer, first := newTracer(resources), map[iac.Entity]*resource{}
	for _, r := range resources {
		if r.Entity.IsConsumer && r.Entity.Stream == "" {
			r.findStream(tracer)
		}
		if r.Doubt != "" {
			continue
		}
		twin := first[r.Entity]
		if twin != nil {
			r.Doubt = fmt.Sprintf("both %s and %s declare it, perhaps for different servers", twin.Address, r.Address)
			twin.Doubt = r.Doubt
			delete(inv.placed, r.Entity)
		} else {
			first[r.Entity], inv.placed[r.Entity] = r, r
		}
	}
	return nil
}

// destroy marks what the changes delete. It goes by the names on the server,
// since a name can move to another address, and an address to another name.
func (inv *inventory) destroy(changes []*change) error {
	for _, c := range changes {
		if !c.does("delete") || !c.isJetStream() {
			continue
		}
		old, err := c.former()
		if err != nil {
			return err
		}
		heir := inv.placed[old.Entity] // It is what has that name after the apply.
		switch {
		case old.Doubt != "" || old.Entity.Stream == "":
			return fmt.Errorf("%s is deleted, but the plan does not give its name", c.Address)
		case heir == nil:
			old.Destruction = c.destruction()
			old.vacate()
			inv.all = append(inv.all, old)
			inv.placed[old.Entity] = old
		case heir.Address != c.Address && heir.change.does("create"):
			heir.Destruction = fmt.Sprintf("destroyed as %s and created anew; a moved block would keep it", c.Address)
		case heir.Address != c.Address:
			heir.Destruction = "destroyed as " + c.Address
		default:
			heir.Destruction = c.destruction()
		}
	}
	for _, r := range inv.all {
		stream := inv.placed[iac.Entity{Stream: r.Entity.Stream}]
		if r.Destruction == "" && !r.change.does("create") && stream != nil && stream.Destruction != "" {
			r.Destruction = "deleted with its stream, " + stream.Address
		}
	}
	return nil
}

// vacate keeps a deleted entity from taking subjects or competing for them.
func (r *resource) vacate() {
	r.Stream.Subjects, r.Unknown = nil, []string{"subjects"}
	if r.Entity.IsConsumer {
		r.Unknown = []string{"filter_subjects"}
	}
}

var reasons = map[string]string{
	"replace_because_tainted":           "it is tainted",
	"replace_by_request":                "-replace asks for that",
	"replace_by_triggers":               "of replace_triggered_by",
	"delete_because_no_resource_config": "its resource block is gone",
	"delete_because_no_module":          "its module is gone",
	"delete_because_count_index":        "count no longer includes it",
	"delete_because_each_key":           "for_each no longer includes it",
	"delete_because_wrong_repetition":   "count or for_each was added or removed",
	"delete_because_no_move_target":     "it is moved to an address that has no resource block",
}

func (c *change) destruction() string {
	fate, reason := "destroyed", reasons[c.Reason]
	if c.does("create") {
		fate = "replaced"
	}
	var causes []string
	for _, path := range c.Change.ReplacePaths {
		if len(path) > 0 {
			causes = append(causes, fmt.Sprint(path[0]))
		}
	}
	causes = slices.Compact(causes)
	if len(causes) == 1 {
		reason = causes[0] + " changes"
	} else if len(causes) > 1 {
		reason = strings.Join(causes, " and ") + " change"
	}
	if reason == "" {
		return fate
	}
	return fate + ", because " + reason
}

// refusals lists what plans cleanly and then fails on apply.
func (inv *inventory) refusals() error {
	var all []error
	for _, r := range inv.all {
		if !r.change.does("create") && !r.change.does("update") {
			continue
		}
		rules := streamRules(r.Stream)
		if r.Entity.IsConsumer {
			var limits natsjs.StreamConsumerLimits
			stream := inv.placed[iac.Entity{Stream: r.Entity.Stream}]
			if stream != nil {
				limits = stream.Stream.ConsumerLimits
			}
			rules = consumerRules(r.Consumer, limits)
		}
		if r.change.does("update") {
			old, err := r.change.former()
			if err != nil {
				return err
			}
			rules = append(rules, updateRules(old, r)...)
		}
		err := firstBroken(rules, r.Unknown)
		if err != nil {
			all = append(all, fmt.Errorf("%s: %w", r.Address, err))
		}
	}
	return errors.Join(all...)
}

func (inv *inventory) snapshot() plan.Snapshot {
	s := iac.NewSnapshot(inv.advise)
	for _, r := range inv.all {
		r.AddTo(&s)
	}
	for _, list := range s.Consumers {
		slices.SortFunc(list, func(a, b plan.FoundConsumer) int { return cmp.Compare(a.Name, b.Name) })
	}
	return s
}
