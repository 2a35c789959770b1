package iac

import (
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// dropDefaultExpiry takes out each limit that would delete a needed message and
// that no config states. The plan files of the first release have such defaults.
func dropDefaultExpiry(s *plan.Stream) {
	if s.Role == plan.Bucket {
		return
	}
	if !s.States("max_age") {
		s.Config.MaxAge = 0
	}
	// A desk's record, such as the status of a case, is meant to replace the last one.
	if !s.States("max_msgs_per_subject") && s.Role != plan.Records {
		s.Config.MaxMsgsPerSubject, s.Config.DiscardNewPerSubject = -1, false
	}
	// The server allows schedules only with discard: old.
	if !s.States("discard") && !s.Scheduling() {
		s.Config.Discard = natsjs.DiscardNew
	}
}

// freeSpace gives interest retention to a stream that handled messages would
// otherwise fill. Where that cannot work, it asks for a limit.
func (s *Stream) freeSpace() error {
	if !s.fillsWithHandledMessages() {
		return nil
	}
	obstacle := s.obstacleToInterest()
	switch {
	case obstacle == "":
		s.Config.Retention = natsjs.InterestPolicy
		return nil
	case s.States("max_age"): // It is stated as 0, which is the decision to keep everything.
		return nil
	}
	return fmt.Errorf("nothing would free its space: no service trims an exported stream, and %s; "+
		"set %s.max_age to the time after which a message may be deleted, handled or not (0 keeps them all)",
		obstacle, s.ConfigKey)
}

// fillsWithHandledMessages reports whether the stream would keep, for good, messages
// that are of no more use to any service.
func (s Stream) fillsWithHandledMessages() bool {
	if natsconfig.FreesItself(s.Config) || natsconfig.EvictsBySubject(s.Config) || slices.ContainsFunc(s.subscriptions, replaysHistory) {
		return false
	}
	// A queue that has limits retention only because it is also a DLQ keeps it.
	return s.Serves(plan.Log) || s.Serves(plan.Queue) && s.States("retention")
}

// replaysHistory reports whether each start of the service reads old messages again.
func replaysHistory(s plan.Subscription) bool {
	if s.Reader == nil {
		return false
	}
	start := s.Reader.Config.DeliverPolicy
	return start != natsjs.DeliverNewPolicy && start != natsjs.DeliverLastPolicy
}

// obstacleToInterest says why the stream cannot have interest retention, which
// keeps only what a durable consumer waits for. It is empty if the stream can.
func (s Stream) obstacleToInterest() string {
	switch {
	case s.States("retention"):
		return "its config states limits retention"
	case s.Scheduling():
		return "interest retention would drop its schedules"
	case s.Serves(plan.DeadLetters):
		return "interest retention would drop its dead letters"
	}
	for _, subscription := range s.subscriptions {
		if subscription.Consumer == nil {
			return fmt.Sprintf("interest retention would drop its %s messages, which have no durable consumer", subscription.Name)
		}
	}
	return ""
}

// checkAgeIsAgreed refuses a max_age that only some of the services that share a
// log state. The others would find it at boot, and warn or fail.
func (s Stream) checkAgeIsAgreed() error {
	matters := s.Config.MaxAge > 0 || s.Config.Retention == natsjs.LimitsPolicy
	for _, sharer := range s.sharers {
		if matters && sharer.Shared && sharer.Serves(plan.Log) && s.States("max_age") && !sharer.States("max_age") {
			return fmt.Errorf("its max_age of %v holds for every service that shares it, and only some state it; set %s.max_age in each",
				s.Config.MaxAge, sharer.ConfigKey)
		}
	}
	return nil
}
