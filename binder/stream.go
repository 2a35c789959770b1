package binder

import (
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func (e entity) checkStream() {
	e.checkFeatures()
	if e.denied(e.Stream.Name, "") {
		return
	}
	_, exists := e.streams[e.Stream.Name]
	if !exists {
		e.checkMissing()
		return
	}
	e.checkChange()
	e.checkCoverage()
	e.checkOwnership()
	e.checkReplicas()
	e.checkRole(e.planned.Role)
	for _, role := range e.planned.OtherRoles {
		e.checkRole(role)
	}
	if e.planned.Scheduling() {
		e.checkScheduling()
	}
}

// checkRole looks for what would lose the messages that a stream with that role must keep.
func (e entity) checkRole(role plan.Role) {
	switch role {
	case plan.Queue:
		e.checkQueue()
		e.checkWritable(SeverityWarning, CodeStreamUnwritable)
	case plan.Log:
		e.checkLog()
		e.checkWritable(SeverityWarning, CodeStreamUnwritable)
	case plan.Bucket:
		if e.Stream.Retention == natsjs.WorkQueuePolicy {
			e.checkEviction()
		}
		e.checkTakesNewValues()
		if e.planned.Retention > 0 {
			e.checkKeepsKeys()
		} else {
			e.checkWritable(SeverityWarning, CodeStreamUnwritable)
		}
	case plan.DeadLetters:
		e.checkEviction()
		e.checkAge("dead letters whose cases are still open")
		e.checkWritable(SeverityError, CodeDLQUnusable)
		e.checkKeepsLetters()
	case plan.Records:
		e.checkKeepsRecords()
		// no_ack is harmless where only the server publishes, since it awaits no ack.
		if e.Stream.Sealed || len(e.connection.SentTo(e.Stream.Name)) > 0 {
			e.checkWritable(SeverityError, CodeDLQUnusable)
		}
	}
}

// recurs reports whether the stream holds recurring schedules.
func (e entity) recurs() bool {
	return slices.ContainsFunc(e.planned.Subscriptions, func(s plan.Subscription) bool { return s.Policy.Ticks })
}

// checkFeatures reports the planned features that the server is too old for.
func (e entity) checkFeatures() {
	wanted := e.planned.Config
	switch {
	case e.recurs():
		e.needsServer(14, "recurring schedules")
	case wanted.AllowMsgSchedules:
		e.needsServer(12, "allow_msg_schedules")
	case wanted.AllowMsgTTL:
		e.needsServer(11, "allow_msg_ttl")
	}
	if wanted.AllowAtomicPublish {
		e.needsServer(12, "allow_atomic")
	}
	if wanted.PersistMode != natsjs.DefaultPersistMode {
		e.needsServer(12, "persist_mode")
	}
}

// checkOwnership looks for others that lay claim to an Auto stream, or to its subjects.
func (e entity) checkOwnership() {
	if e.planned.Management == plan.Manual {
		return
	}
	name := e.Stream.Name
	service, other, _ := strings.Cut(e.snapshot.Streams[name].Config.Metadata[wire.Owner], ":")
	plansItToo := func(c plan.Connection) bool {
		_, hasStream := c.Stream(name)
		return c.Name == other && hasStream
	}
	if service == e.plan.Service && other != e.connection.Name && slices.ContainsFunc(e.plan.Connections, plansItToo) {
		e.fail(sameClusterAs(other, "the stream has that connection's owner stamp"))
	}
	for _, pattern := range e.Stream.Subjects {
		takers, _ := e.snapshot.TakersOf(pattern)
		for _, taker := range takers {
			if taker != name {
				e.fail(Finding{
					Code:    CodeSubjectsClaimed,
					Problem: fmt.Sprintf("stream %s already takes subjects of %s, and only one stream can", taker, pattern),
					Fix:     e.bindInstead(taker, pattern),
				})
			}
		}
	}
}

func (e entity) checkQueue() {
	if e.Stream.Retention == natsjs.WorkQueuePolicy {
		e.checkEviction()
		return
	}
	e.warn(Finding{
		Code:    CodeRetention,
		Problem: "it is not a workqueue, so it can drop a message that nobody has handled",
		Wanted:  "workqueue", Found: natsconfig.Format("retention", e.Stream.Retention),
		Fix: e.setRetention(natsjs.WorkQueuePolicy),
	})
}

// checkEviction is for a stream that holds nothing but what is still needed.
func (e entity) checkEviction() {
	if natsconfig.EvictsBySize(e.Stream) || natsconfig.EvictsBySubject(e.Stream) {
		e.warn(Finding{
			Code:    CodeEvictsUnhandled,
			Problem: "at its limit it deletes unhandled messages, where it should refuse new ones",
			Found:   e.show("discard", "discard_new_per_subject", "max_bytes", "max_msgs", "max_msgs_per_subject"),
			Fix: e.editStream(func(s *natsjs.StreamConfig) {
				if s.AllowMsgSchedules { // the server refuses discard: new with schedules
					s.MaxBytes, s.MaxMsgs, s.MaxMsgsPerSubject = -1, -1, -1
				} else {
					s.Discard, s.DiscardNewPerSubject = natsjs.DiscardNew, s.MaxMsgsPerSubject > 0
				}
			}),
		})
	}
}

func (e entity) checkWritable(severity Severity, code Code) {
	if e.Stream.Sealed || e.Stream.NoAck {
		e.report(severity, Finding{
			Code:    code,
			Problem: "it confirms no publish",
			Found:   e.show("sealed", "no_ack"),
			Fix:     e.editStream(func(s *natsjs.StreamConfig) { s.Sealed, s.NoAck = false, false }),
		})
	}
}

func (e entity) checkKeepsLetters() {
	if e.Stream.Retention == natsjs.InterestPolicy {
		e.fail(Finding{
			Code:    CodeDLQUnusable,
			Problem: "without a consumer, an interest stream confirms a dead letter and drops it",
			Wanted:  "limits", Found: "interest",
			Fix: e.setRetention(natsjs.LimitsPolicy),
		})
	}
}

func (e entity) checkTakesNewValues() {
	if e.Stream.DiscardNewPerSubject {
		e.fail(Finding{
			Code:    CodeBucketUnusable,
			Problem: "it refuses a new value for a key that it has",
			Found:   e.show("discard_new_per_subject"),
			Fix:     e.editStream(func(s *natsjs.StreamConfig) { s.DiscardNewPerSubject = false }),
		})
	}
}

// checkKeepsKeys is for a bucket whose keys the service reads back, to decide what it does.
func (e entity) checkKeepsKeys() {
	e.checkWritable(SeverityError, CodeBucketUnusable)
	s, needed := e.Stream, e.planned.Retention
	if s.MaxAge > 0 && s.MaxAge < needed {
		e.fail(Finding{
			Code:    CodeBucketUnusable,
			Problem: "it forgets a key while the service still needs it",
			Wanted:  "at least " + needed.String(), Found: e.show("max_age"),
			Fix: e.editStream(func(s *natsjs.StreamConfig) { s.MaxAge = needed }),
		})
	}
	if s.MaxMsgSize > 0 && s.MaxMsgSize < natsconfig.MinBucketValue || s.MaxBytes > 0 && s.MaxBytes < natsconfig.MinBucketBytes {
		e.fail(Finding{
			Code:    CodeBucketUnusable,
			Problem: "it is too small for any key",
			Found:   e.show("max_msg_size", "max_bytes"),
			Fix:     e.editStream(func(s *natsjs.StreamConfig) { natsconfig.Copy(s, e.planned.Config, "max_msg_size", "max_bytes") }),
		})
	}
}

func (e entity) checkKeepsRecords() {
	if e.Stream.Retention != natsjs.LimitsPolicy {
		e.fail(Finding{
			Code:    CodeDLQUnusable,
			Problem: "it would let go of what a desk has yet to read",
			Wanted:  "limits", Found: natsconfig.Format("retention", e.Stream.Retention),
			Fix: e.setRetention(natsjs.LimitsPolicy),
		})
	}
}

// checkScheduling looks for what would lose a holder: the stored message that makes
// the server publish a scheduled one.
func (e entity) checkScheduling() {
	s, recurring := e.Stream, e.recurs()
	if !s.AllowMsgSchedules {
		e.warn(Finding{
			Code:    CodeSchedulesDisabled,
			Problem: "the service schedules messages, but the stream lacks allow_msg_schedules",
			Fix: e.editStream(func(s *natsjs.StreamConfig) {
				s.AllowMsgSchedules, s.AllowRollup, s.Discard, s.DiscardNewPerSubject = true, true, natsjs.DiscardOld, false
				if s.Retention == natsjs.WorkQueuePolicy { // a limit would now evict
					s.MaxBytes, s.MaxMsgs, s.MaxMsgsPerSubject = -1, -1, -1
				}
			}),
		})
	}
	if s.Retention == natsjs.InterestPolicy {
		e.fail(Finding{
			Code:    CodeHoldersDropped,
			Problem: "an interest stream confirms a schedule and drops it, since no consumer matches its holder",
			Wanted:  "workqueue or limits", Found: "interest",
			Fix: e.setRetention(natsjs.LimitsPolicy),
		})
	}
	allowTTL := e.editStream(func(s *natsjs.StreamConfig) { s.AllowMsgTTL = true })
	if recurring && !s.AllowMsgTTL {
		e.warn(Finding{
			Code:    CodeTTLDisabled,
			Problem: "the stream lacks allow_msg_ttl, so a TickTTL is ignored, and a schedule that stalls while the storage is full may go unnoticed",
			Fix:     allowTTL,
		})
	}
	if s.MaxAge > 0 && (recurring || !s.AllowMsgTTL) {
		f := Finding{Code: CodeHoldersExpire, Problem: "max_age would delete schedules", Found: e.show("max_age", "allow_msg_ttl"), Fix: allowTTL}
		if recurring {
			f.Fix = e.editStream(func(s *natsjs.StreamConfig) { s.MaxAge = 0 })
		}
		e.warn(f)
	} else if s.MaxAge > 0 && s.Storage == natsjs.FileStorage && s.SubjectDeleteMarkerTTL == 0 {
		e.warn(Finding{
			Code:    CodeHoldersLostOnRestart,
			Problem: "without delete markers, a server restart deletes the schedules that are older than max_age, whatever their TTL",
			Found:   e.show("max_age", "subject_delete_marker_ttl"),
			Fix:     e.editStream(func(s *natsjs.StreamConfig) { s.SubjectDeleteMarkerTTL = time.Second }),
		})
	}
}

// show gives the entity's values of some fields.
func (e entity) show(names ...string) string {
	shown := make([]string, len(names))
	for i, name := range names {
		value := natsconfig.Get(e.Stream, name)
		if e.Consumer != nil {
			value = natsconfig.Get(*e.Consumer, name)
		}
		shown[i] = name + " " + natsconfig.Format(name, value)
	}
	return strings.Join(shown, ", ")
}
