package binder

import (
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

func (e entity) checkStream() {
	e.checkFeatures()
	if e.denied(e.Stream.Name, "") {
		return
	}
	if _, exists := e.streams[e.Stream.Name]; !exists {
		e.fail(Finding{
			Code:    streamMissing,
			Problem: fmt.Sprintf("the %s stream is externally managed and does not exist", e.Kind),
			Fix:     e.create(),
		})
		return
	}
	e.checkChange()
	e.checkCoverage()
	e.checkOwnership()
	e.checkReplicas()
	if isDesks(e.Kind) {
		e.checkDeskStream()
		return
	}
	if isLog(e.Kind) {
		e.checkLog()
	} else {
		e.checkRetention()
	}
	if e.Kind == provisioning.KindDLQ {
		e.checkAge("dead letters whose cases are still open")
	}
	e.checkWritable()
	if e.planned.Scheduling {
		e.checkScheduling()
	}
}

func (e entity) checkFeatures() {
	wanted := e.planned.Config
	switch {
	case e.Kind == provisioning.KindSchedule:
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

func (e entity) checkOwnership() {
	name := e.Stream.Name
	if e.planned.Management == provisioning.Manual {
		if _, ok := e.snapshot.Streams[wire.Backup(name)]; ok {
			e.warn(Finding{
				Code:    migrationBackup,
				Problem: wire.Backup(name) + " stands beside it and may hold undelivered messages",
				Fix:     "move what it holds, then: " + e.command("stream rm", []string{wire.Backup(name)}),
			})
		}
		return
	}
	service, other, _ := strings.Cut(e.snapshot.Streams[name].Config.Metadata[wire.Owner], ":")
	if service == e.plan.Service && other != e.connection.Name &&
		slices.ContainsFunc(e.plan.Connections, func(c provisioning.Connection) bool {
			return c.Name == other && slices.ContainsFunc(c.Streams, func(s provisioning.Stream) bool { return s.Name() == name })
		}) {
		e.fail(sameClusterAs(other, "the stream has that connection's owner stamp"))
	}
	for _, pattern := range e.Stream.Subjects {
		takers, _ := e.snapshot.TakersOf(pattern)
		for _, taker := range takers {
			if taker != name {
				e.fail(Finding{
					Code:    subjectsClaimed,
					Problem: fmt.Sprintf("stream %s already takes subjects of %s, and only one stream can", taker, pattern),
					Fix:     fmt.Sprintf("choose another subject_prefix, or bind to it with stream.name: %s and management.stream: manual", taker),
				})
			}
		}
	}
}

func (e entity) checkRetention() {
	s := e.Stream
	queue := e.Kind == provisioning.KindEvent || e.Kind == provisioning.KindCommand || e.Kind == provisioning.KindSchedule
	if s.Retention != natsjs.WorkQueuePolicy {
		if queue {
			e.warn(Finding{
				Code:    retention,
				Problem: "it is not a workqueue, so it can drop a message that nobody has handled",
				Wanted:  "workqueue", Found: natsconfig.Format("retention", s.Retention),
				Fix: e.editStream(func(s *natsjs.StreamConfig) { s.Retention = natsjs.WorkQueuePolicy }),
			})
		}
		if e.Kind != provisioning.KindDLQ {
			return
		}
	}
	if evictsBySize(s) || evictsBySubject(s) {
		e.warn(Finding{
			Code:    evictsUnhandled,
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

func (e entity) checkWritable() {
	s, isDLQ := e.Stream, e.Kind == provisioning.KindDLQ
	if s.Sealed || s.NoAck {
		f := Finding{
			Code:    streamUnwritable,
			Problem: "it confirms no publish",
			Found:   e.show("sealed", "no_ack"),
			Fix:     e.editStream(func(s *natsjs.StreamConfig) { s.Sealed, s.NoAck = false, false }),
		}
		if isDLQ {
			f.Code = dlqUnusable
			e.fail(f)
		} else {
			e.warn(f)
		}
	}
	if isDLQ && s.Retention == natsjs.InterestPolicy {
		e.fail(Finding{
			Code:    dlqUnusable,
			Problem: "without a consumer, an interest stream confirms a dead letter and drops it",
			Wanted:  "limits", Found: "interest",
			Fix: e.editStream(func(s *natsjs.StreamConfig) { s.Retention = natsjs.LimitsPolicy }),
		})
	}
}

func (e entity) checkScheduling() {
	s, recurring := e.Stream, e.Kind == provisioning.KindSchedule
	if !s.AllowMsgSchedules {
		e.warn(Finding{
			Code:    schedulesDisabled,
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
			Code:    holdersDropped,
			Problem: "an interest stream confirms a schedule and drops it, since no consumer matches its holder",
			Wanted:  "workqueue or limits", Found: "interest",
			Fix: e.editStream(func(s *natsjs.StreamConfig) { s.Retention = natsjs.LimitsPolicy }),
		})
	}
	allowTTL := e.editStream(func(s *natsjs.StreamConfig) { s.AllowMsgTTL = true })
	if recurring && !s.AllowMsgTTL {
		e.warn(Finding{
			Code:    ttlDisabled,
			Problem: "the stream lacks allow_msg_ttl, so a TickTTL is ignored, and a schedule that stalls while the storage is full may go unnoticed",
			Fix:     allowTTL,
		})
	}
	if s.MaxAge > 0 && (recurring || !s.AllowMsgTTL) {
		f := Finding{Code: holdersExpire, Problem: "max_age would delete schedules", Found: e.show("max_age", "allow_msg_ttl"), Fix: allowTTL}
		if recurring {
			f.Fix = e.editStream(func(s *natsjs.StreamConfig) { s.MaxAge = 0 })
		}
		e.warn(f)
	} else if s.MaxAge > 0 && s.Storage == natsjs.FileStorage && s.SubjectDeleteMarkerTTL == 0 {
		e.warn(Finding{
			Code:    holdersLostOnRestart,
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
