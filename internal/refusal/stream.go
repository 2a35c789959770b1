package refusal

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
)

const (
	maxReplicas     = 5
	shortestWindow  = 100 * time.Millisecond
	duplicateWindow = 2 * time.Minute
)

// Stream says why the server would refuse c, whatever other streams it has.
func Stream(c natsjs.StreamConfig, manner Manner) []Reason {
	v := verdict{manner: manner}
	v.texts("name", c.Name, c.Description, c.Metadata)
	v.refuseIf(c.Sealed, "{sealed} cannot be set when a stream is created")
	v.limits(c)
	v.ages(c)
	v.features(c)
	v.subjects(c)
	v.mirror(c)
	v.sources(c)
	v.transforms(c)
	return v.reasons
}

func (v *verdict) limits(c natsjs.StreamConfig) {
	v.refuseIf(c.Replicas < 0 || c.Replicas > maxReplicas, "{num_replicas} must be from 1 to %d", maxReplicas)
	const unlimited = " must be -1 for no limit, not less"
	v.adjustIf(c.MaxMsgs < -1, "{max_msgs}"+unlimited)
	v.adjustIf(c.MaxMsgsPerSubject < -1, "{max_msgs_per_subject}"+unlimited)
	v.adjustIf(c.MaxBytes < -1, "{max_bytes}"+unlimited)
	v.adjustIf(c.MaxMsgSize < -1, "{max_msg_size}"+unlimited)
	v.adjustIf(c.MaxConsumers < -1, "{max_consumers}"+unlimited)
	v.refuseIf(c.DiscardNewPerSubject && (c.Discard != natsjs.DiscardNew || c.MaxMsgsPerSubject <= 0),
		"{discard_new_per_subject} needs {discard} new and a limit in {max_msgs_per_subject}")
}

func (v *verdict) ages(c natsjs.StreamConfig) {
	v.refuseIf(c.MaxAge != 0 && c.MaxAge < shortestWindow, "{max_age} must be 0 or at least %v", shortestWindow)
	v.refuseIf(c.Duplicates != 0 && c.Duplicates < shortestWindow, "{duplicate_window} must be at least %v", shortestWindow)
	v.refuseIf(c.MaxAge > 0 && c.Duplicates > c.MaxAge, "{duplicate_window}, which is %v, must not be longer than {max_age}", c.Duplicates)
	getsDefaultWindow := c.Duplicates == 0 && c.Mirror == nil && len(c.Sources) == 0
	v.adjustIf(getsDefaultWindow && c.MaxAge > 0 && c.MaxAge < duplicateWindow,
		"{duplicate_window} must be set, since its default of %v is longer than {max_age}", duplicateWindow)
}

func (v *verdict) features(c natsjs.StreamConfig) {
	v.refuseIf(c.DenyPurge && c.AllowRollup, "{deny_purge} cannot be combined with {allow_rollup_hdrs}, since a rollup is a purge")

	markers := c.SubjectDeleteMarkerTTL
	v.refuseIf(markers != 0 && markers < time.Second, "{subject_delete_marker_ttl} must be 0 or at least 1s")
	v.adjustIf(markers > 0 && !c.AllowMsgTTL, "{allow_msg_ttl} must be on for {subject_delete_marker_ttl}")
	v.adjustIf(markers > 0 && !c.AllowRollup, "{allow_rollup_hdrs} must be on for {subject_delete_marker_ttl}")

	v.refuseIf(c.AllowMsgSchedules && c.Discard == natsjs.DiscardNew, "{discard} must be old for {allow_msg_schedules}")
	v.adjustIf(c.AllowMsgSchedules && !c.AllowRollup, "{allow_rollup_hdrs} must be on for {allow_msg_schedules}")

	if c.AllowMsgCounter {
		v.refuseIf(c.Discard == natsjs.DiscardNew, "{allow_msg_counter} needs {discard} old")
		v.refuseIf(c.Retention != natsjs.LimitsPolicy, "{allow_msg_counter} needs {retention} limits")
		v.refuseIf(c.AllowMsgTTL, "{allow_msg_counter} cannot be combined with {allow_msg_ttl}")
		v.refuseIf(c.AllowMsgSchedules, "{allow_msg_counter} cannot be combined with {allow_msg_schedules}")
	}
	if c.PersistMode == natsjs.AsyncPersistMode {
		v.refuseIf(c.Storage != natsjs.FileStorage, "{persist_mode} async needs {storage} file")
		v.refuseIf(c.Replicas > 1, "{persist_mode} async needs {num_replicas} 1")
		v.refuseIf(c.AllowAtomicPublish, "{persist_mode} async cannot be combined with {allow_atomic}")
	}
}

func (v *verdict) subjects(c natsjs.StreamConfig) {
	for i, pattern := range c.Subjects {
		if !isPattern(pattern) {
			v.refuseIf(true, "{subjects} has %q, which is no subject", pattern)
			continue
		}
		_, other, overlaps := subject.FirstOverlap([]string{pattern}, c.Subjects[i+1:])
		v.refuseIf(overlaps, "{subjects} must not overlap each other, as %s and %s do", pattern, other)
		v.refuseIf(!c.NoAck && takesServerRequests(pattern),
			"{subjects} has %s, which takes requests meant for the server; that needs acks turned off, with {no_ack}", pattern)
		v.refuseIf(pattern == ">" && c.Replicas > 1, "{subjects} can be > only with {num_replicas} 1")
	}
}

// takesServerRequests reports whether a stream's acks would pass for the server's replies.
func takesServerRequests(pattern string) bool {
	isReserved := subject.AnyOverlap([]string{"$JS.>", "$JSC.>", "$NRG.>", "$SYS.>"}, pattern)
	return isReserved && !subject.Contains("$JS.EVENT.>", pattern) && !subject.Contains("$SYS.ACCOUNT.>", pattern)
}

// subjectsOf returns what a stream listens to. Without any other input, that is its name.
func subjectsOf(c natsjs.StreamConfig) []string {
	if len(c.Subjects) == 0 && c.Mirror == nil && len(c.Sources) == 0 {
		return []string{c.Name}
	}
	return c.Subjects
}

func (v *verdict) mirror(c natsjs.StreamConfig) {
	if c.Mirror == nil {
		return
	}
	const excludes = " cannot be combined with {mirror}"
	v.refuseIf(len(c.Subjects) > 0, "{subjects}"+excludes)
	v.refuseIf(len(c.Sources) > 0, "{sources}"+excludes)
	v.refuseIf(c.FirstSeq > 0, "{first_seq}"+excludes)
	v.refuseIf(c.AllowMsgCounter, "{allow_msg_counter}"+excludes)
	v.refuseIf(c.AllowAtomicPublish, "{allow_atomic}"+excludes)
	v.refuseIf(c.AllowBatchPublish, "{allow_batched}"+excludes)
	v.refuseIf(c.AllowMsgSchedules, "{allow_msg_schedules}"+excludes)
	v.refuseIf(c.SubjectDeleteMarkerTTL > 0, "{subject_delete_marker_ttl}"+excludes)
	v.origin("{mirror}", c.Mirror, subject.Overlaps)
}

func (v *verdict) sources(c natsjs.StreamConfig) {
	v.refuseIf(len(c.Sources) > 0 && c.AllowMsgSchedules, "{allow_msg_schedules} cannot be combined with {sources}")
	for i, source := range c.Sources {
		v.origin("{sources}", source, subject.Contains)
		isRepeated := slices.ContainsFunc(c.Sources[:i], func(earlier *natsjs.StreamSource) bool {
			return earlier.Name == source.Name && apiPrefix(earlier) == apiPrefix(source) &&
				earlier.FilterSubject == source.FilterSubject && slices.Equal(earlier.SubjectTransforms, source.SubjectTransforms)
		})
		v.refuseIf(isRepeated, "{sources} has %s twice, with the same filter", source.Name)
	}
}

func apiPrefix(s *natsjs.StreamSource) string {
	if s.External == nil {
		return ""
	}
	return s.External.APIPrefix
}

// origin checks a mirror or a source. They differ in which two transforms clash.
func (v *verdict) origin(field string, s *natsjs.StreamSource, clash func(a, b string) bool) {
	v.refuseIf(!isName(s.Name), field+" has %q, which is no stream's name", s.Name)
	v.refuseIf(s.FilterSubject != "" && len(s.SubjectTransforms) > 0, field+" can have a filter or transforms for %s, but not both", s.Name)
	prefix := apiPrefix(s)
	v.refuseIf(prefix != "" && (!isPattern(prefix) || !subject.IsLiteral(prefix) || prefix == "$JS.API"),
		field+" has the API prefix %q, which must be a subject without wildcards, other than $JS.API", prefix)
	for i, t := range s.SubjectTransforms {
		v.transform(field, t.Source, t.Destination)
		for _, earlier := range s.SubjectTransforms[:i] {
			v.refuseIf(clash(earlier.Source, t.Source) || clash(t.Source, earlier.Source),
				field+" must not have transforms that overlap, as those of %s and %s do", earlier.Source, t.Source)
		}
	}
}
