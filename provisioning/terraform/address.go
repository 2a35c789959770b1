package terraform

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// address is where an export declares an entity.
type address struct{ resourceType, label string }

func (a address) String() string { return a.resourceType + "." + a.label }

func streamAddress(s plan.Stream) address {
	entity := iac.Entity{Stream: s.Name()}
	if s.Role == plan.Bucket {
		return address{bucketType, label(entity, strings.TrimPrefix(s.Name(), iac.BucketPrefix))}
	}
	return address{streamType, label(entity, s.Name())}
}

var (
	// A plain name can be read back from a label, since it has no hyphen at either
	// end and no two in a row.
	plainName  = regexp.MustCompile(`^[A-Za-z_]\w*(-\w+)*$`)
	notInLabel = regexp.MustCompile(`\W+`)
)

// label joins an entity's names with two hyphens. Unless they are all plain, it
// replaces what a label cannot have, and adds the entity's fingerprint after three.
func label(e iac.Entity, names ...string) string {
	suffix := ""
	for i, name := range names {
		if !plainName.MatchString(name) {
			names[i] = "_" + notInLabel.ReplaceAllString(name, "_")
			suffix = "---" + e.Fingerprint()
		}
	}
	return strings.Join(names, "--") + suffix
}

// bucketIDPrefix stands before a bucket's name in its id.
const bucketIDPrefix = "JETSTREAM_KV_"

// ExportMoves writes the blocks that take the entities of c from their addresses in
// a state to those that [Export] gives them. Without these, Terraform would destroy
// each resource whose label changes. The state is the output of `terraform show -json`.
//
// The blocks belong in the same module as the export, and can go once they are applied.
func ExportMoves(w io.Writer, c plan.Connection, state io.Reader) error {
	inv, err := readInventory([]Input{{Reader: state}})
	if err != nil {
		return err
	}
	if inv.docs[0].PlannedValues != nil {
		return errors.New("this is a plan, and only a state says where each resource is now; " + showState)
	}
	file := hclwrite.NewEmptyFile()
	wanted := addresses(c)
	for _, r := range inv.all {
		to, isExported := wanted[r.Entity]
		switch {
		case r.Doubt != "" && (isExported || r.Entity.Stream == ""):
			return fmt.Errorf("cannot tell what to move: %s", r.Doubt)
		case isExported:
			err = errors.Join(err, addMove(file.Body(), r, to))
		}
	}
	if err != nil {
		return err
	}
	_, err = w.Write(file.Bytes())
	return err
}

// addresses lists what an export of c declares.
func addresses(c plan.Connection) map[iac.Entity]address {
	all := map[iac.Entity]address{}
	for _, s := range c.Streams {
		if !s.Foreign {
			all[iac.Entity{Stream: s.Name()}] = streamAddress(s)
		}
	}
	for _, consumer := range iac.Consumers(c) {
		e := consumer.Entity()
		all[e] = address{consumerType, label(e, e.Stream, e.Consumer)}
	}
	return all
}

func addMove(file *hclwrite.Body, r *resource, to address) error {
	from := strings.TrimPrefix(r.Address, r.scope.prefix)
	_, diagnostics := hclsyntax.ParseTraversalAbs([]byte(r.Address), "", hcl.InitialPos)
	switch {
	case diagnostics.HasErrors():
		return fmt.Errorf("%q is not the address of a resource", r.Address)
	case from == to.String():
		return nil
	case r.Type == to.resourceType:
		moved := addBlock(file, "moved")
		moved.SetAttributeRaw("from", reference(from))
		moved.SetAttributeRaw("to", reference(to.String()))
		return nil
	}
	// A resource cannot move to another type. Terraform has to forget it and take it up again.
	id := streamIDPrefix + r.Entity.Stream
	if to.resourceType == bucketType {
		id = bucketIDPrefix + strings.TrimPrefix(r.Entity.Stream, iac.BucketPrefix)
	}
	if r.scope.prefix != "" || from != r.Type+"."+r.Name {
		return fmt.Errorf("%s has to become a %s, and blocks can do that only for a single resource of the root module; "+
			"run `terraform state rm` on it, export again, and then `terraform import` %s%s with the id %s",
			r.Address, to.resourceType, r.scope.prefix, to, id)
	}
	removed := addBlock(file, "removed")
	removed.SetAttributeRaw("from", reference(from))
	removed.AppendNewBlock("lifecycle", nil).Body().SetAttributeValue("destroy", cty.False)
	imported := addBlock(file, "import")
	imported.SetAttributeRaw("to", reference(to.String()))
	imported.SetAttributeValue("id", cty.StringVal(id))
	return nil
}

func addBlock(file *hclwrite.Body, kind string, labels ...string) *hclwrite.Body {
	file.AppendNewline()
	return file.AppendNewBlock(kind, labels).Body()
}
