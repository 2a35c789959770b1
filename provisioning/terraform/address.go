package terraform

import (
	"regexp"
	"strings"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// address is where an export declares an entity.
type address struct{ resourceType, label string }

func (a address) String() string { return a.resourceType + "." + a.label }

func streamAddress(s plan.Stream) address {
	entity := iac.Entity{Stream: s.Name()}
	if s.Role == plan.Bucket {
		return address{bucketType, label(entity, strings.TrimPrefix(s.Name(), natsconfig.BucketPrefix))}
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
