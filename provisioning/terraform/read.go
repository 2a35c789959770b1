// Package terraform reads the JetStream resources of a Terraform plan or state,
// and writes those that a service needs. It speaks the terms of the provider
// nats-io/jetstream, and runs neither it nor Terraform.
package terraform

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/text/textfile"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Read takes the output of `terraform show -json`, for a plan or a state, and
// returns the streams, buckets and consumers as they will be after the apply.
// What the apply deletes is there too, with its Destruction, and what the server
// would refuse is among the Faults. A sensitive value counts as unknown.
func Read(r io.Reader) (plan.Snapshot, error) { return ReadAll(Input{Reader: r}) }

// Input is the plan or the state of one root module.
type Input struct {
	// Name stands before its errors and, if there are several inputs, its addresses.
	Name string
	io.Reader
}

// ReadAll is [Read] for several root modules that manage one NATS system.
func ReadAll(inputs ...Input) (plan.Snapshot, error) {
	inv, err := readInventory(inputs)
	if err != nil {
		return plan.Snapshot{}, err
	}
	snapshot := inv.snapshot()
	snapshot.Faults, err = inv.refusals()
	return snapshot, err
}

func (in Input) parse() (*document, error) {
	data, err := textfile.ReadAll(in)
	if err != nil {
		return nil, err
	}
	return parse(data)
}

// inventory holds the resources of some documents.
type inventory struct {
	docs    []*document
	secrets secrets
	all     []*resource
	// placed has the resources that alone declare an entity, whose name is known.
	placed map[iac.Entity]*resource
}

func readInventory(inputs []Input) (*inventory, error) {
	inv := &inventory{}
	for _, in := range inputs {
		doc, err := in.parse()
		if err != nil && in.Name != "" {
			err = fmt.Errorf("%s: %w", in.Name, err)
		}
		if err != nil {
			return nil, err
		}
		if len(inputs) > 1 {
			doc.prefix = in.Name + ": "
		}
		inv.docs = append(inv.docs, doc)
	}
	inv.secrets = findSecrets(inv.docs)
	for _, doc := range inv.docs {
		err := inv.declare(doc.resources())
		if err != nil {
			return nil, err
		}
	}
	inv.dropRedeclared()
	inv.place()
	for _, doc := range inv.docs {
		err := inv.destroy(doc)
		if err != nil {
			return nil, err
		}
	}
	inv.destroyWithStreams()
	return inv, nil
}

// declare adds the resources of one document, within which references are followed.
func (inv *inventory) declare(resources []*resource) error {
	for _, r := range resources {
		inv.secrets.hide(r, r.change)
		err := r.decode()
		if err != nil {
			return err
		}
		if r.Tainted {
			r.Destruction = "replaced by the next apply, because it is tainted"
		}
	}
	tracer := newTracer(resources)
	for _, r := range resources {
		if r.Entity.IsConsumer && r.Entity.Stream == "" {
			r.findStream(tracer)
		}
	}
	inv.all = append(inv.all, resources...)
	return nil
}

// dropRedeclared leaves out a forgotten resource whose entity another one takes over, by
// an import or by creating it.
func (inv *inventory) dropRedeclared() {
	heirs := map[iac.Entity]*resource{}
	for _, r := range inv.all {
		if !r.isForgotten {
			heirs[r.Entity] = r
		}
	}
	var kept []*resource
	for _, r := range inv.all {
		heir := heirs[r.Entity]
		if r.isForgotten && r.Doubt == "" && heir != nil {
			heir.predecessor = r
		} else {
			kept = append(kept, r)
		}
	}
	inv.all = kept
}

// place finds the resource of each entity. Two that declare the same one are in doubt.
func (inv *inventory) place() {
	inv.placed = map[iac.Entity]*resource{}
	first := map[iac.Entity]*resource{}
	for _, r := range inv.all {
		twin := first[r.Entity]
		switch {
		case r.Doubt != "":
		case twin == nil:
			first[r.Entity], inv.placed[r.Entity] = r, r
		default:
			r.Doubt = fmt.Sprintf("both %s and %s declare it, perhaps for different servers", twin.Location, r.Location)
			twin.Doubt = r.Doubt
			delete(inv.placed, r.Entity)
		}
	}
}

func (inv *inventory) snapshot() plan.Snapshot {
	s := iac.NewSnapshot(inv.advise)
	for _, r := range inv.all {
		r.AddTo(&s)
	}
	for _, doc := range inv.docs {
		if doc.Complete != nil && !*doc.Complete {
			s.Gaps = append(s.Gaps, plan.Gap{Reason: doc.prefix + "the plan is incomplete: it was made with -target, or defers some changes"})
		}
	}
	for _, list := range s.Consumers {
		slices.SortFunc(list, func(a, b plan.FoundConsumer) int { return cmp.Compare(a.Name, b.Name) })
	}
	return s
}
