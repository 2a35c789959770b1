package terraform

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// advise words a change as an edit of the resource that declares the entity.
func (inv *inventory) advise(c plan.Change) string {
	r := inv.placed[iac.EntityOf(c)]
	if r == nil {
		r = inv.adrift(c)
	}
	switch {
	case c.Action == plan.Created:
		return adviseCreation(c)
	case r == nil:
		return ""
	case r.Entity.IsConsumer:
		return adviseEdit(r, consumers, iac.Edited(r.Consumer, c.Fields), c.Fields, "the consumer, which loses its position")
	default:
		return adviseEdit(r, streamSchema(r.Type), iac.Edited(r.Stream, c.Fields), c.Fields, "the stream, which deletes its messages")
	}
}

// adrift finds the consumer that a change is meant for among those whose stream is not
// known. Their names may be the same, so it goes by the whole config.
func (inv *inventory) adrift(c plan.Change) *resource {
	for _, r := range inv.all {
		isAdrift := r.Entity.IsConsumer && r.Entity.Stream == ""
		if isAdrift && c.Consumer != nil && r.Entity.Consumer == c.Consumer.Durable &&
			len(natsconfig.Differing(iac.Edited(r.Consumer, c.Fields), iac.Edited(*c.Consumer, c.Fields))) == 0 {
			return r
		}
	}
	return nil
}

func adviseCreation(c plan.Change) string {
	what := fmt.Sprintf("%s with name = %s", streamType, inline(cty.StringVal(c.Stream.Name)))
	if c.Consumer != nil {
		what = fmt.Sprintf("%s with durable_name = %s", consumerType, inline(cty.StringVal(c.Consumer.Durable)))
	} else if strings.HasPrefix(c.Stream.Name, natsconfig.BucketPrefix) {
		what = fmt.Sprintf("%s with name = %s", bucketType, inline(cty.StringVal(strings.TrimPrefix(c.Stream.Name, natsconfig.BucketPrefix))))
	}
	return "add a " + what + "; `jetbind export terraform` writes the whole resource"
}

func adviseEdit[C natsconfig.Config](r *resource, s schema[C], wanted C, changed []plan.Field, loss string) string {
	written, _ := s.decode(r.Values, r.change) // Read has decoded it before, without an error.
	before, _ := s.settings(written)
	after, err := s.express(s.of(wanted), iac.Edited(s.config(s.of(wanted)), changed))
	if err != nil {
		return "no edit of " + r.Location + " does that: " + strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	var edits []string
	var replaces bool
	for i, a := range after {
		concerns := func(f plan.Field) bool { return choice(f.Name) == choice(a.field) }
		if bytes.Equal(a.raw, before[i].raw) || a.isDefault && before[i].isDefault || !slices.ContainsFunc(changed, concerns) {
			continue
		}
		edits = append(edits, a.edit())
		replaces = replaces || a.is(forcesNew)
	}
	if len(edits) == 0 {
		return ""
	}
	advice := "in " + r.Location + ", " + strings.Join(edits, ", ")
	switch {
	case r.change.does("create"): // There is nothing to lose yet, or it is lost already.
	case replaces:
		advice += "; Terraform then replaces " + loss
	case slices.ContainsFunc(changed, func(f plan.Field) bool { return f.Immutable }):
		advice += "; the server cannot change that in place, so plan with " + replaceFlag(r.Address) + " to replace " + loss
	}
	return advice
}

func (s setting) edit() string {
	switch {
	case !isSet(s.raw) || s.isDefault && s.is(exclusive):
		return "remove " + s.name
	case s.is(block):
		return "make the " + s.name + " blocks " + inline(s.Value)
	}
	return "set " + s.name + " = " + inline(s.Value)
}

// inline writes a value as HCL on one line.
func inline(v cty.Value) string {
	if !v.Type().IsObjectType() && !v.Type().IsTupleType() {
		return string(hclwrite.TokensForValue(v).Bytes())
	}
	var items []string
	for elements := v.ElementIterator(); elements.Next(); {
		key, item := elements.Element()
		if v.Type().IsObjectType() {
			items = append(items, inline(key)+" = "+inline(item))
		} else {
			items = append(items, inline(item))
		}
	}
	if v.Type().IsObjectType() {
		return "{ " + strings.Join(items, ", ") + " }"
	}
	return "[" + strings.Join(items, ", ") + "]"
}
