package binder

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/fields"
	"github.com/jetbind/jetbind/provisioning"
)

// create words the making of the entity as the plan wants it.
func (e entity) create() string {
	change := e.Change
	change.Action = provisioning.Created
	return e.advise(change)
}

// editStream words the change that edit makes to the stream.
func (e entity) editStream(edit func(*natsjs.StreamConfig)) string {
	change := provisioning.Change{Kind: e.Kind, Action: provisioning.Updated, Stream: e.Stream}
	edit(&change.Stream)
	change.Fields = changed(e.Stream, change.Stream)
	return e.advise(change)
}

// editConsumer words the change that edit makes to the consumer.
func (e entity) editConsumer(edit func(*natsjs.ConsumerConfig)) string {
	change := provisioning.Change{Kind: e.Kind, Action: provisioning.Updated, Stream: e.Stream, Consumer: new(*e.Consumer)}
	edit(change.Consumer)
	change.Fields = changed(*e.Consumer, *change.Consumer)
	return e.advise(change)
}

func changed[C fields.Config](from, to C) []provisioning.Field {
	var list []provisioning.Field
	for _, f := range fields.Compare(from, to) {
		list = append(list, provisioning.Field(f))
	}
	return list
}

// advise words a change as a command of the nats CLI.
func (c *checker) advise(change provisioning.Change) string {
	words := []string{"stream", "edit", change.Stream.Name}
	if change.Consumer != nil {
		words = []string{"consumer", "edit", change.Stream.Name, change.Consumer.Durable}
	}
	if change.Action == provisioning.Created {
		words[1] = "add"
		if change.Consumer != nil {
			words = append(words, "--pull", "--ack=explicit")
			change.Fields = changed(natsjs.ConsumerConfig{}, *change.Consumer)
		} else {
			change.Fields = changed(natsjs.StreamConfig{Replicas: 1, Duplicates: 2 * time.Minute, AllowDirect: true}, change.Stream)
		}
		change.Fields = slices.DeleteFunc(change.Fields, func(f provisioning.Field) bool {
			return slices.Contains([]string{"name", "durable_name", "description", "metadata"}, f.Name)
		})
	}
	var settings []string
	inPlace, hasFlags := true, true
	for _, f := range change.Fields {
		flags := flagsFor(f)
		words = append(words, flags...)
		settings = append(settings, f.Name+" "+fields.Format(f.Name, f.Wanted))
		inPlace = inPlace && !f.Immutable
		hasFlags = hasFlags && (len(flags) > 0 || strings.HasPrefix(f.Name, "filter_subject"))
	}
	if c.connection.Domain != "" {
		words = append(words, "--js-domain="+c.connection.Domain)
	}
	switch {
	case change.Action == provisioning.Created:
		return command(append(words, "--defaults")...)
	case !inPlace:
		return fmt.Sprintf("recreate the %s with %s; the server cannot change that in place", words[0], list(settings))
	case !hasFlags:
		return fmt.Sprintf("set %s on the %s", list(settings), words[0])
	}
	return command(words...)
}

var cliFlags = map[string]string{
	"subjects": "subjects", "description": "description", "retention": "retention", "storage": "storage",
	"num_replicas": "replicas", "discard": "discard", "discard_new_per_subject": "discard-per-subject",
	"max_msgs": "max-msgs", "max_bytes": "max-bytes", "max_age": "max-age", "max_msg_size": "max-msg-size",
	"max_msgs_per_subject": "max-msgs-per-subject", "max_consumers": "max-consumers", "duplicate_window": "dupe-window",
	"compression": "compression", "allow_rollup_hdrs": "allow-rollup", "allow_direct": "allow-direct",
	"deny_delete": "deny-delete", "deny_purge": "deny-purge", "allow_msg_ttl": "allow-msg-ttl",
	"allow_msg_schedules": "allow-schedules", "allow_atomic": "allow-batch", "metadata": "metadata",

	"filter_subject": "filter", "filter_subjects": "filter", "ack_wait": "wait", "max_deliver": "max-deliver",
	"max_ack_pending": "max-pending", "max_waiting": "max-waiting", "headers_only": "headers-only",
	"inactive_threshold": "inactive-threshold", "max_batch": "max-pull-batch", "max_expires": "max-pull-expire",
	"replay_policy": "replay", "mem_storage": "memory",
}

func flagsFor(f provisioning.Field) []string {
	name, ok := cliFlags[f.Name]
	if !ok {
		return nil
	}
	var values []string
	switch v := f.Wanted.(type) {
	case bool:
		if !v {
			name = "no-" + name
		}
		return []string{"--" + name}
	case []string:
		values = v
	case map[string]string:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			values = append(values, key+"="+v[key])
		}
	case string:
		values = slices.DeleteFunc([]string{v}, func(s string) bool { return s == "" })
	default:
		values = []string{strings.Replace(fields.Format(f.Name, v), "unlimited", "-1", 1)}
	}
	flags := make([]string, len(values))
	for i, value := range values {
		flags[i] = "--" + name + "=" + value
	}
	return flags
}

var plainWord = regexp.MustCompile(`^[\w.,:/@=+-]+$`)

// command quotes for a POSIX shell, so that a name or subject stays text.
func command(words ...string) string {
	line := []string{"nats"}
	for _, word := range words {
		if !plainWord.MatchString(word) {
			flag, value, isFlag := strings.Cut(word, "=")
			if isFlag && strings.HasPrefix(flag, "--") && plainWord.MatchString(flag) {
				flag += "="
			} else {
				flag, value = "", word
			}
			word = flag + "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
		line = append(line, word)
	}
	return strings.Join(line, " ")
}
