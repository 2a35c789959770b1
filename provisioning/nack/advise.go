package nack

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// advise words a change as an edit of the manifest that declares the entity.
func (inv *inventory) advise(c plan.Change) string {
	e := iac.EntityOf(c)
	what := fmt.Sprintf("%s with spec.name %q", streamKind, e.Stream)
	if e.IsConsumer {
		what = fmt.Sprintf("%s with spec.streamName %q and spec.durableName %q", consumerKind, e.Stream, e.Consumer)
	}
	if c.Action == plan.Created {
		return "add a " + what + "; `jetbind export nack` writes the whole manifest"
	}
	r := inv.placed[e]
	if r == nil {
		return ""
	}
	edits := r.edits(c.Fields)
	if len(edits) == 0 {
		return "no edit of " + r.Location + " does that: NACK has no key for " + c.Fields[0].Name
	}
	advice := "in " + r.Location + ", " + strings.Join(edits, ", ")
	if len(c.Fields.Immutable()) > 0 {
		advice += "; the server cannot change that in place, so if it exists, drain it and have it made anew"
	}
	return advice
}

// byHand picks the fields of a change that NACK would not carry to the server.
func (inv *inventory) byHand(c plan.Change) plan.Fields {
	r := inv.placed[iac.EntityOf(c)]
	if r == nil || len(c.Fields.Immutable()) > 0 {
		return nil
	}
	// The advice writes each value out, even one of 0.
	return inv.keptInAnyMode(r, c.Fields, func(string) bool { return true })
}

func (r *resource) edits(changed []plan.Field) (edits []string) {
	var wanted spec
	switch s := r.spec.(type) {
	case *streamSpec:
		wanted = streamOf(iac.Edited(r.Stream, changed))
	case *bucketSpec:
		wanted = bucketOf(s.bucket, iac.Edited(r.Stream, changed))
	case *consumerSpec:
		wanted = consumerOf(s.stream, iac.Edited(r.Consumer, changed))
	}
	for _, a := range wanted.attributes() {
		if !slices.ContainsFunc(changed, func(f plan.Field) bool { return f.Name == a.field }) {
			continue
		}
		text, err := inline(a.value)
		switch {
		case err != nil:
		case slices.Contains([]string{`""`, "[]", "{}", "null"}, text):
			edits = append(edits, "remove spec."+a.key)
		default:
			edits = append(edits, "set spec."+a.key+" to "+text)
		}
	}
	return edits
}
