package iac

import (
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// formerlyExpiring are the kinds to which the plan files of earlier releases give
// a default limit that deletes.
var formerlyExpiring = []provisioning.Kind{
	provisioning.KindCommand, provisioning.KindBroadcast, provisioning.KindOrdered,
	provisioning.KindDLQ, provisioning.KindCapture, provisioning.KindCases,
}

// dropDefaultExpiry takes out each limit that would delete a needed message and
// that no config states.
func dropDefaultExpiry(s *provisioning.Stream) {
	if !slices.Contains(formerlyExpiring, s.Kind) {
		return
	}
	if !slices.Contains(s.Stated, "max_age") {
		s.Config.MaxAge = 0
	}
	// A case has one status, which the next replaces.
	if !slices.Contains(s.Stated, "max_msgs_per_subject") && s.Kind != provisioning.KindCases {
		s.Config.MaxMsgsPerSubject, s.Config.DiscardNewPerSubject = -1, false
	}
	// The server allows schedules only with discard: old.
	if !slices.Contains(s.Stated, "discard") && !s.Scheduling {
		s.Config.Discard = natsjs.DiscardNew
	}
}

// freeSpace gives interest retention to a stream that handled messages would
// otherwise fill. Where that cannot work, it asks for a limit.
func freeSpace(config *natsjs.StreamConfig, users users) error {
	needy := slices.IndexFunc(users, needsTrimming)
	switch {
	case needy < 0, config.Retention != natsjs.LimitsPolicy, deletesByItself(*config):
		return nil
	case slices.ContainsFunc(users, replaysHistory):
		return nil
	}
	obstacle := obstacleToInterest(users)
	switch {
	case obstacle == "":
		config.Retention = natsjs.InterestPolicy
		return nil
	case users.state("max_age"): // as 0, which is the decision to keep everything
		return nil
	}
	return fmt.Errorf("nothing would free its space: no service trims an exported stream, and %s; "+
		"set %s.stream.max_age to the time after which a message may be deleted, handled or not (0 keeps them all)",
		obstacle, configKey(users[needy].Kind))
}

// checkAgeIsAgreed refuses a max_age that one service states for the stream of
// all, since the others would find it at boot, and warn or fail.
func checkAgeIsAgreed(config natsjs.StreamConfig, users users) error {
	matters := config.MaxAge > 0 || config.Retention == natsjs.LimitsPolicy
	isUnaware := func(s provisioning.Stream) bool {
		return s.Kind == provisioning.KindBroadcast && !slices.Contains(s.Stated, "max_age")
	}
	if matters && users.state("max_age") && slices.ContainsFunc(users, isUnaware) {
		return fmt.Errorf("its max_age of %v holds for every service that shares it, and only some state it; set broadcast.stream.max_age in each", config.MaxAge)
	}
	return nil
}

// needsTrimming reports whether handled messages are of no use to the service,
// although limits retention keeps them.
func needsTrimming(s provisioning.Stream) bool {
	switch s.Kind {
	case provisioning.KindBroadcast:
		return true
	case provisioning.KindOrdered:
		return !replaysHistory(s)
	}
	// The other kinds with a consumer are workqueues unless their config says otherwise.
	return s.Consumer != nil && slices.Contains(s.Stated, "retention")
}

// replaysHistory tells an ordered log that each start reads again from one that
// starts at "new" or "last", which the plan marks for trimming.
func replaysHistory(s provisioning.Stream) bool {
	return s.Kind == provisioning.KindOrdered && s.Config.Metadata[wire.Keep] == ""
}

// deletesByItself reports whether a limit makes room, rather than refusing publishers.
func deletesByItself(c natsjs.StreamConfig) bool {
	bySize := c.Discard == natsjs.DiscardOld && (c.MaxBytes > 0 || c.MaxMsgs > 0)
	bySubject := c.MaxMsgsPerSubject > 0 && !c.DiscardNewPerSubject
	return c.MaxAge > 0 || bySize || bySubject
}

// obstacleToInterest says why the stream cannot have interest retention, which
// keeps only what a durable consumer waits for. It is empty if the stream can.
func obstacleToInterest(users users) string {
	if users.state("retention") {
		return "its config states limits retention"
	}
	for _, s := range users {
		switch {
		case s.Scheduling:
			return "interest retention would drop its schedules"
		case s.Consumer == nil && s.Kind != provisioning.KindBroadcast: // whose subscribers may be other services
			return fmt.Sprintf("interest retention would drop its %s messages, which have no durable consumer", s.Kind)
		}
	}
	return ""
}
