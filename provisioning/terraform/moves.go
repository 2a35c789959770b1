package terraform

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// bucketIDPrefix stands before a bucket's name in its id.
const bucketIDPrefix = "JETSTREAM_KV_"

// addMovesFrom adds the blocks that take each entity of c from its address in a state
// to the one that an export gives it.
func addMovesFrom(file *hclwrite.Body, c plan.Connection, state io.Reader) error {
	inv, err := readInventory([]Input{{Reader: state}})
	if err != nil {
		return err
	}
	if inv.docs[0].PlannedValues != nil {
		return errors.New("this is a plan, and only a state says where each resource is now; " + showState)
	}
	wanted := addresses(c)
	for _, r := range inv.all {
		to, isExported := wanted[r.Entity]
		switch {
		case r.Doubt != "" && (isExported || r.Entity.Stream == ""):
			return fmt.Errorf("cannot tell what to move: %s", r.Doubt)
		case isExported:
			err = errors.Join(err, addMove(file, r, to))
		}
	}
	return err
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
		addMoved(file, from, to)
		return nil
	}
	// A resource cannot move to another type. Terraform has to forget it and take it up again.
	id := streamIDPrefix + r.Entity.Stream
	if to.resourceType == bucketType {
		id = bucketIDPrefix + strings.TrimPrefix(r.Entity.Stream, natsconfig.BucketPrefix)
	}
	if r.scope.prefix != "" || from != r.Type+"."+r.Name {
		return fmt.Errorf("%s has to become a %s, and blocks can do that only for a single resource of the root module; "+
			"run `terraform state rm` on it, export again, and then `terraform import` %s%s with the id %s",
			r.Address, to.resourceType, r.scope.prefix, to, id)
	}
	addForgotten(file, from)
	imported := addBlock(file, "import")
	imported.SetAttributeRaw("to", reference(to.String()))
	imported.SetAttributeValue("id", cty.StringVal(id))
	return nil
}

func addMoved(file *hclwrite.Body, from string, to address) {
	moved := addBlock(file, "moved")
	moved.SetAttributeRaw("from", reference(from))
	moved.SetAttributeRaw("to", reference(to.String()))
}

// addForgotten has Terraform drop a resource from its state, and leave it on the server.
func addForgotten(file *hclwrite.Body, from string) {
	removed := addBlock(file, "removed")
	removed.SetAttributeRaw("from", reference(from))
	removed.AppendNewBlock("lifecycle", nil).Body().SetAttributeValue("destroy", cty.False)
}
