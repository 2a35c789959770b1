// Package natsconfig reads and writes the stream and consumer configs of nats.go by
// the names that the JetStream API gives their fields.
package natsconfig

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Config is a stream's or a consumer's.
type Config interface {
	natsjs.StreamConfig | natsjs.ConsumerConfig
}

// Name returns the API's name for a struct field.
func Name(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// Get returns the value of a field, or nil if there is no such field.
func Get[C Config](c C, name string) any {
	for field, value := range reflect.ValueOf(c).Fields() {
		if Name(field) == name {
			return value.Interface()
		}
	}
	return nil
}

// Copy sets the named fields of to from those of from.
func Copy[C Config](to *C, from C, names ...string) {
	for field, value := range reflect.ValueOf(to).Elem().Fields() {
		if slices.Contains(names, Name(field)) {
			value.Set(reflect.ValueOf(from).Field(field.Index[0]))
		}
	}
}

// Differing names the fields that mean something else in a than in b.
func Differing[C Config](a, b C) []string {
	var names []string
	other := reflect.ValueOf(b)
	for field, value := range reflect.ValueOf(a).Fields() {
		inA, inB := value.Interface(), other.Field(field.Index[0]).Interface()
		if reflect.DeepEqual(inA, inB) {
			continue // most fields are, and formatting them is slow
		}
		name := Name(field)
		if Format(name, inA) != Format(name, inB) {
			names = append(names, name)
		}
	}
	return names
}

// Difference is a field with its value in two configs.
type Difference struct {
	Name          string
	Found, Wanted any
	Immutable     bool
}

// Compare lists what it takes to get from one config to another.
func Compare[C Config](found, wanted C) []Difference {
	var list []Difference
	for _, name := range Differing(found, wanted) {
		from, to := Get(found, name), Get(wanted, name)
		list = append(list, Difference{name, from, to, immutable(name, from, to)})
	}
	return list
}

// Format writes a value as a config file would, the same for equal meanings.
func Format(name string, value any) string {
	switch v := value.(type) {
	case time.Duration:
		return v.String()
	case *time.Time:
		if v != nil {
			return v.UTC().Format(time.RFC3339Nano)
		}
	case []time.Duration:
		return strings.ReplaceAll(fmt.Sprint(v), " ", ", ")
	case []string:
		return "[" + strings.Join(slices.Sorted(slices.Values(v)), ", ") + "]"
	case map[string]string:
		value = WithoutServerKeys(v)
	case string:
		return fmt.Sprintf("%q", v)
	case int, int32, int64:
		return formatNumber(name, reflect.ValueOf(v).Int())
	}
	text, _ := json.Marshal(value)
	if string(text) == "null" {
		return "none"
	}
	return strings.Trim(string(text), `"`)
}

func formatNumber(name string, n int64) string {
	switch {
	case strings.HasPrefix(name, "max_") && n <= 0:
		return "unlimited"
	case name == "max_bytes" || name == "max_msg_size":
		text := strings.ReplaceAll(humanize.IBytes(uint64(n)), " ", "")
		exact, _ := humanize.ParseBytes(text)
		if exact == uint64(n) {
			return strings.Replace(text, ".0", "", 1)
		}
	}
	return fmt.Sprint(n)
}

// WithoutServerKeys returns a copy of metadata without what the server put there.
func WithoutServerKeys(metadata map[string]string) map[string]string {
	own := map[string]string{}
	maps.Copy(own, metadata)
	maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
	return own
}

// immutable reports whether the server refuses to change the field from one
// value to the other. Servers before 2.12 also refuse max_consumers.
func immutable(name string, from, to any) bool {
	switch name {
	case "retention":
		return from == natsjs.WorkQueuePolicy || to == natsjs.WorkQueuePolicy
	case "deny_delete", "deny_purge", "allow_msg_ttl", "allow_msg_schedules", "sealed":
		return from == true
	case "storage", "persist_mode", "allow_msg_counter", "mirror",
		"deliver_policy", "opt_start_seq", "opt_start_time", "ack_policy", "replay_policy",
		"max_waiting", "mem_storage", "deliver_subject", "idle_heartbeat", "flow_control":
		return true
	}
	return false
}
