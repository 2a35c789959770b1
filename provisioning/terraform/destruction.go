package terraform

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
)

// destroy marks what a plan deletes. It goes by the names on the server, since a
// name can move to another address, and an address to another name.
func (inv *inventory) destroy(doc *document) error {
	for _, c := range doc.ResourceChanges {
		if !c.does("delete") || !c.isJetStream() {
			continue
		}
		old, err := c.former(doc.prefix+c.Address, inv.secrets)
		if err != nil {
			return err
		}
		isNameless := old.Doubt != "" || old.Entity.Stream == ""
		heir := inv.placed[old.Entity] // It is what has that name after the apply.
		switch {
		case isNameless && len(old.hidden) > 0:
			old.Doubt = old.Location + " is deleted, and its name is sensitive"
			old.Entity = iac.Entity{}
			inv.all = append(inv.all, old)
		case isNameless:
			return fmt.Errorf("%s is deleted, but the plan does not give its name", old.Location)
		case heir == nil:
			old.Destruction = c.destruction()
			old.vacate()
			inv.all = append(inv.all, old)
			inv.placed[old.Entity] = old
		case heir.Location != old.Location && heir.change.does("create"):
			heir.Destruction = "destroyed as " + old.Location + " and created anew; " +
				"a moved block would keep it, and `jetbind export terraform --moved-from` writes those"
		case heir.Location != old.Location:
			heir.Destruction = "destroyed as " + old.Location
		default:
			heir.Destruction = c.destruction()
		}
	}
	return nil
}

func (inv *inventory) destroyWithStreams() {
	for _, r := range inv.all {
		stream := inv.placed[iac.Entity{Stream: r.Entity.Stream}]
		if r.Destruction == "" && !r.change.does("create") && stream != nil && stream.Destruction != "" {
			r.Destruction = "deleted with its stream, " + stream.Location
		}
	}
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
