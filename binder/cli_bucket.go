package binder

import (
	"strings"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// bucketFlags are those of `nats kv`. A field without one is the same in every bucket,
// and any edit puts it right.
var bucketFlags = map[string]string{
	"max_age": "ttl", "max_bytes": "max-bucket-size", "max_msg_size": "max-value-size", "max_msgs_per_subject": "history",
	"num_replicas": "replicas", "description": "description",
	"discard": "", "discard_new_per_subject": "", "no_ack": "", "deny_delete": "",
}

// adviseBucket words a change to a bucket as a command of `nats kv`, if that can make it.
// `nats stream` would call the change unsupported, and ask whether to go on.
func (c *checker) adviseBucket(change plan.Change) (command string, ok bool) {
	name, isBucket := strings.CutPrefix(change.Stream.Name, natsconfig.BucketPrefix)
	if !isBucket || change.Consumer != nil || len(change.Fields.Immutable()) > 0 {
		return "", false
	}
	verb, changed := "kv edit", change.Fields
	if change.Action == plan.Created {
		verb, changed = "kv add", beyondDefaults(change)
	}
	var flags []string
	for _, f := range changed {
		flag, isKnown := bucketFlags[f.Name]
		if !isKnown && change.Action != plan.Created {
			return "", false
		}
		if flag != "" {
			flags = append(flags, "--"+flag+"="+strings.Join(flagValues(change, f), ""))
		}
	}
	return c.command(verb, []string{name}, flags...), true
}
