package binder

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// The flags of the nats CLI, by the API's names for the fields.
var (
	streamFlags = map[string]string{
		"subjects": "subjects", "description": "description", "retention": "retention", "storage": "storage",
		"num_replicas": "replicas", "discard": "discard", "discard_new_per_subject": "discard-per-subject",
		"max_msgs": "max-msgs", "max_bytes": "max-bytes", "max_age": "max-age", "max_msg_size": "max-msg-size",
		"max_msgs_per_subject": "max-msgs-per-subject", "max_consumers": "max-consumers", "duplicate_window": "dupe-window",
		"compression": "compression", "allow_rollup_hdrs": "allow-rollup", "allow_direct": "allow-direct",
		"deny_delete": "deny-delete", "deny_purge": "deny-purge", "allow_msg_ttl": "allow-msg-ttl",
		"allow_msg_schedules": "allow-schedules", "allow_atomic": "allow-batch", "metadata": "metadata",
		"persist_mode": "persist-mode", "no_ack": "no-ack",
	}
	consumerFlags = map[string]string{
		"filter_subject": "filter", "filter_subjects": "filter", "description": "description", "ack_wait": "wait",
		"max_deliver": "max-deliver", "max_ack_pending": "max-pending", "max_waiting": "max-waiting",
		"headers_only": "headers-only", "inactive_threshold": "inactive-threshold", "max_batch": "max-pull-batch",
		"max_expires": "max-pull-expire", "max_bytes": "max-pull-bytes", "replay_policy": "replay",
		"mem_storage": "memory", "num_replicas": "replicas", "metadata": "metadata", "deliver_policy": "deliver",
		"priority_groups": "pinned-groups", "priority_timeout": "pinned-ttl",
	}
)

// removalFlags are for the fields that the CLI can take away, but not set to any value.
var removalFlags = map[string]string{"subject_transform": "--no-transform", "backoff": "--backoff=none"}

// flagsFor reports false if the CLI cannot set all the fields.
func flagsFor(change plan.Change, changed plan.Fields) (flags []string, complete bool) {
	names := streamFlags
	if change.Consumer != nil {
		names = consumerFlags
	}
	complete = true
	for _, f := range changed {
		if removalFlags[f.Name] != "" && reflect.ValueOf(f.Wanted).IsNil() {
			flags = append(flags, removalFlags[f.Name])
			continue
		}
		name, ok := names[f.Name]
		if !ok || change.Action != plan.Created && ignoredByEdit(change, f) {
			complete = false
			continue
		}
		on, isSwitch := f.Wanted.(bool)
		if isSwitch {
			if !on {
				name = strings.TrimPrefix("no-"+name, "no-no-")
			}
			flags = append(flags, "--"+name)
			continue
		}
		for _, value := range flagValues(change, f) {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	return flags, complete
}

// ignoredByEdit reports whether the CLI takes the value for "leave it as it is".
func ignoredByEdit(change plan.Change, f plan.Field) bool {
	switch f.Name {
	case "filter_subject", "filter_subjects", "headers_only":
		return false
	case "priority_groups", "priority_timeout": // Only the command that adds a consumer has these.
		return true
	case "description":
		return f.Wanted == ""
	case "max_ack_pending":
		return natsconfig.Format(f.Name, f.Wanted) == "unlimited"
	}
	return change.Consumer != nil && reflect.ValueOf(f.Wanted).IsZero()
}

func flagValues(change plan.Change, f plan.Field) []string {
	switch v := f.Wanted.(type) {
	case []string:
		return v
	case map[string]string:
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(natsconfig.WithoutServerKeys(v))) {
			pairs = append(pairs, key+"="+v[key])
		}
		return pairs
	case string:
		return slices.DeleteFunc([]string{v}, func(s string) bool { return s == "" })
	case natsjs.RetentionPolicy:
		return []string{strings.TrimSuffix(natsconfig.Format(f.Name, v), "queue")} // the CLI says "work"
	case natsjs.DeliverPolicy:
		return []string{startOf(*change.Consumer)}
	case int, int32, int64:
		text := natsconfig.Format(f.Name, v)
		if text == "unlimited" {
			text = "-1"
		} else if change.Consumer != nil || strings.Contains(text, ".") { // only streams take units, and only whole ones
			text = natsconfig.Format("", v)
		}
		return []string{text}
	}
	return []string{natsconfig.Format(f.Name, f.Wanted)}
}

func startOf(c natsjs.ConsumerConfig) string {
	switch c.DeliverPolicy {
	case natsjs.DeliverByStartSequencePolicy:
		return strconv.FormatUint(c.OptStartSeq, 10)
	case natsjs.DeliverByStartTimePolicy:
		return natsconfig.Format("opt_start_time", c.OptStartTime)
	case natsjs.DeliverLastPerSubjectPolicy:
		return "subject"
	}
	return natsconfig.Format("deliver_policy", c.DeliverPolicy)
}

// command writes a line for a POSIX shell, in which a name or subject stays text.
func (c *checker) command(verb string, names []string, flags ...string) string {
	if c.connection.Domain != "" {
		flags = append(flags, "--js-domain="+c.connection.Domain)
	}
	for i, flag := range flags {
		name, value, hasValue := strings.Cut(flag, "=")
		if hasValue {
			flags[i] = name + "=" + quote(value)
		}
	}
	var arguments []string
	for _, name := range names {
		arguments = append(arguments, quote(name))
	}
	words := slices.Concat(arguments, flags)
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "-") }) {
		words = slices.Concat(flags, []string{"--"}, arguments)
	}
	return "nats " + verb + " " + strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w.,:/@=+-]+$`)

func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
