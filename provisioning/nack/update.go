package nack

import (
	"reflect"
	"slices"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// NACK updates an entity by applying a manifest's values over those of the server, and
// skips some keys. These lists have them by the API's names. Legacy mode is the
// exception for streams, whose config it replaces as a whole.
var (
	// keptIfOff are skipped if they are false, empty or without a limit.
	keptIfOff = []string{
		"no_ack", "max_msgs_per_subject", "discard_new_per_subject", "subject_transform", "republish", "sources",
		"allow_rollup_hdrs", "allow_direct", "allow_atomic", "mirror_direct", "headers_only",
		"backoff", "priority_policy", "priority_groups", "priority_timeout",
	}
	// keptIfAbsent are skipped unless the manifest has a value for them.
	keptIfAbsent = []string{
		"max_age", "duplicate_window", "compression", "subject_delete_marker_ttl", "consumer_limits",
		"inactive_threshold", "max_expires", "max_deliver", "sample_freq", "filter_subject", "filter_subjects",
	}
)

// keeps reports whether an update leaves the server's value of a field as it is.
// written says that the manifest has its key or, for a filter, either of the two keys.
func (r *resource) keeps(mode Mode, f plan.Field, written bool) bool {
	switch {
	case r.target.PreventUpdate, f.Name == "pause_until": // The server ignores a pause in an update.
		return true
	case r.object.Kind == bucketKind, mode == Legacy && (r.object.Kind == streamKind || f.Name == "headers_only"):
		return false
	case slices.Contains(keptIfAbsent, f.Name):
		return !written
	}
	isOff := reflect.ValueOf(f.Wanted).IsZero() || natsconfig.Format(f.Name, f.Wanted) == "unlimited"
	return isOff && slices.Contains(keptIfOff, f.Name)
}

// keptInAnyMode picks the fields that an update would leave as they are.
func (inv *inventory) keptInAnyMode(r *resource, fields plan.Fields, isWritten func(field string) bool) plan.Fields {
	return slices.DeleteFunc(slices.Clone(fields), func(f plan.Field) bool {
		return !slices.ContainsFunc(inv.modes(), func(mode Mode) bool { return r.keeps(mode, f, isWritten(f.Name)) })
	})
}
