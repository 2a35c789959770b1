package binder

import (
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// checkLog looks for limits that delete what a reader still needs, and for the
// lack of anything that frees space. A limit that the config states is a choice.
func (e entity) checkLog() {
	s := e.Stream
	if s.Retention == natsjs.WorkQueuePolicy || s.Retention == natsjs.InterestPolicy && e.planned.HasReader() {
		e.warn(Finding{
			Code:    CodeRetention,
			Problem: "it lets go of a message that another reader has yet to see",
			Wanted:  "limits", Found: natsconfig.Format("retention", s.Retention),
			Fix: e.setRetention(natsjs.LimitsPolicy),
		})
	}
	replayed := e.planned.HasReader() && e.planned.Config.Metadata[wire.Keep] == ""
	if replayed {
		e.checkLogLimits("history that a new replica has to replay")
		return
	}
	if e.hasSubscribers() {
		e.checkLogLimits("messages that a subscriber has not handled")
	}
	// A reader cannot tell whether the stream's owner trims it.
	if !e.planned.Foreign {
		e.checkTrimming()
	}
}

// hasSubscribers reports whether durable consumers, of this service or of others, read the log.
func (e entity) hasSubscribers() bool { return e.planned.Shared || len(e.planned.Durables) > 0 }

// couldUseInterest reports whether the log could free its own space with interest
// retention. That would drop what a reader replays, and every schedule.
func (e entity) couldUseInterest() bool {
	return e.planned.Role == plan.Log && !e.planned.HasReader() && !e.Stream.AllowMsgSchedules
}

func (e entity) checkLogLimits(needed string) {
	e.checkAge(needed)
	// With schedules the server insists on discard: old, so stating a size is choosing to evict.
	statesSize := e.planned.States("max_bytes") || e.planned.States("max_msgs")
	isChosen := e.planned.States("discard") || e.Stream.AllowMsgSchedules && statesSize
	bySize := natsconfig.EvictsBySize(e.Stream) && !isChosen
	bySubject := natsconfig.EvictsBySubject(e.Stream) && !e.planned.States("max_msgs_per_subject")
	if !bySize && !bySubject {
		return
	}
	e.warn(Finding{
		Code:    CodeEvictsUnhandled,
		Problem: "at its limit it deletes " + needed,
		Found:   e.show("discard", "max_bytes", "max_msgs", "max_msgs_per_subject"),
		Fix: e.editStream(func(s *natsjs.StreamConfig) {
			if bySubject {
				s.MaxMsgsPerSubject = -1
			}
			if bySize && s.AllowMsgSchedules { // the server refuses discard: new with schedules
				s.MaxBytes, s.MaxMsgs = -1, -1
			} else if bySize {
				s.Discard = natsjs.DiscardNew
			}
		}),
	})
}

func (e entity) checkAge(needed string) {
	if e.Stream.MaxAge > 0 && !e.planned.States("max_age") {
		e.warn(Finding{
			Code:    CodeExpiresUnhandled,
			Problem: "its max_age deletes " + needed,
			Found:   e.show("max_age"),
			Fix:     "state that age at " + e.Key("max_age") + " if it is meant, or: " + e.editStream(func(s *natsjs.StreamConfig) { s.MaxAge = 0 }),
		})
	}
}

func (e entity) checkTrimming() {
	s := e.Stream
	trimmed := e.planned.Management == plan.Auto && s.Metadata[wire.Keep] != ""
	freesItself := natsconfig.FreesItself(s) || natsconfig.EvictsBySubject(s)
	if trimmed || freesItself || e.planned.States("max_age") {
		return
	}
	fix := "give it a max_age, and state the same at " + e.Key("max_age")
	switch {
	case e.planned.Management == plan.Auto:
		fix = "set " + strings.TrimSuffix(e.ConfigKey, ".stream") + ".keep, and the service trims it"
	case e.couldUseInterest():
		fix = e.setRetention(natsjs.InterestPolicy)
	}
	e.warn(Finding{
		Code:    CodeNeverTrimmed,
		Problem: "nothing removes its handled messages, so it will fill up and refuse every publisher",
		Found:   e.show("retention", "discard", "max_age"),
		Fix:     fix,
	})
}

// untrimmed returns the planned stream as somebody else should create it. No
// service trims a bound log, so it has to free its own space where it can.
func (e entity) untrimmed() natsjs.StreamConfig {
	s := e.Stream
	s.Metadata = natsconfig.WithoutServerKeys(s.Metadata)
	delete(s.Metadata, wire.Keep)
	if e.couldUseInterest() && !e.planned.States("retention") {
		s.Retention = natsjs.InterestPolicy
	}
	return s
}
