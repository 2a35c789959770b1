package binder

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// isLog reports whether a stream of the kind keeps a message for several readers.
func isLog(kind provisioning.Kind) bool {
	return kind == provisioning.KindBroadcast || kind == provisioning.KindOrdered
}

// checkLog looks for limits that delete what a reader still needs, and for the
// lack of anything that frees space. A limit that the config states is a choice.
func (e entity) checkLog() {
	s := e.Stream
	if s.Retention == natsjs.WorkQueuePolicy || s.Retention == natsjs.InterestPolicy && e.Kind == provisioning.KindOrdered {
		e.warn(Finding{
			Code:    retention,
			Problem: "it lets go of a message that another reader has yet to see",
			Wanted:  "limits", Found: natsconfig.Format("retention", s.Retention),
			Fix: e.editStream(func(s *natsjs.StreamConfig) { s.Retention = natsjs.LimitsPolicy }),
		})
	}
	replayed := e.Kind == provisioning.KindOrdered && e.planned.Config.Metadata[wire.Keep] == ""
	switch {
	case replayed:
		e.checkLogLimits("history that a new replica has to replay")
	case e.Kind == provisioning.KindBroadcast:
		e.checkLogLimits("broadcasts that a subscriber has not handled")
	}
	if !replayed {
		e.checkTrimming()
	}
}

func (e entity) states(field string) bool { return slices.Contains(e.planned.Stated, field) }

func (e entity) checkLogLimits(needed string) {
	e.checkAge(needed)
	bySize := evictsBySize(e.Stream) && !e.states("discard") && !(e.Stream.AllowMsgSchedules && (e.states("max_bytes") || e.states("max_msgs")))
	bySubject := evictsBySubject(e.Stream) && !e.states("max_msgs_per_subject")
	if !bySize && !bySubject {
		return
	}
	e.warn(Finding{
		Code:    evictsUnhandled,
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
	if e.Stream.MaxAge > 0 && !e.states("max_age") {
		e.warn(Finding{
			Code:    expiresUnhandled,
			Problem: "its max_age deletes " + needed,
			Found:   e.show("max_age"),
			Fix:     "state that age at " + e.Key("max_age") + " if it is meant, or: " + e.editStream(func(s *natsjs.StreamConfig) { s.MaxAge = 0 }),
		})
	}
}

func (e entity) checkTrimming() {
	s := e.Stream
	trimmed := e.planned.Management == provisioning.Auto && s.Metadata[wire.Keep] != ""
	freesItself := s.Retention != natsjs.LimitsPolicy || s.MaxAge > 0 || evictsBySize(s) || evictsBySubject(s)
	if trimmed || freesItself || e.states("max_age") {
		return
	}
	fix := "give it a max_age, and state the same at " + e.Key("max_age")
	switch {
	case e.planned.Management == provisioning.Auto:
		fix = "set " + string(e.Kind) + ".keep, and the service trims it"
	case e.Kind == provisioning.KindBroadcast && !s.AllowMsgSchedules:
		fix = e.editStream(func(s *natsjs.StreamConfig) { s.Retention = natsjs.InterestPolicy })
	}
	e.warn(Finding{
		Code:    neverTrimmed,
		Problem: "nothing removes its handled messages, so it will fill up and refuse every publisher",
		Found:   e.show("retention", "discard", "max_age"),
		Fix:     fix,
	})
}

func evictsBySize(s natsjs.StreamConfig) bool {
	return s.Discard == natsjs.DiscardOld && (s.MaxBytes > 0 || s.MaxMsgs > 0)
}

func evictsBySubject(s natsjs.StreamConfig) bool {
	return s.MaxMsgsPerSubject > 0 && !s.DiscardNewPerSubject
}

// untrimmed returns the planned stream as somebody else should create it. No
// service trims a bound log, so one of broadcasts has to free its own space.
func (e entity) untrimmed() natsjs.StreamConfig {
	s := e.Stream
	s.Metadata = natsconfig.WithoutServerKeys(s.Metadata)
	delete(s.Metadata, wire.Keep)
	if e.Kind == provisioning.KindBroadcast && !s.AllowMsgSchedules && !e.states("retention") {
		s.Retention = natsjs.InterestPolicy
	}
	return s
}
