// Package expiry finds the messages that a stream's limit deleted before a
// consumer got them, and records each such loss once.
package expiry

import (
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// firstElection is how long a new consumer takes to get its first leader.
const firstElection = time.Second

// span is a run of sequences. Both ends are included.
type span struct{ first, last uint64 }

func (s span) isEmpty() bool { return s.first > s.last }

// prove returns the messages that a limit deleted before the consumer got them, and
// a reason that names the limit. The reason is "" if there is no proof.
//
// The evidence is a gap between the last message that the consumer was given and
// the first that the stream holds. A limit leaves the consumer where it was,
// whereas a purge moves it forward and a new consumer starts at the first message.
// The stream must have been read before the consumer, or the gap may be made of
// messages that were delivered in between.
func prove(stream *natsjs.StreamInfo, consumer *natsjs.ConsumerInfo) (gap span, reason string) {
	if stream.State.FirstSeq == 0 || !holdsOnlyMessages(stream.Config) || !wantsEverything(stream.Config, consumer.Config) {
		return span{}, ""
	}
	widenedAt, _ := strconv.ParseUint(consumer.Config.Metadata[wire.WidenedAt], 10, 64)
	gap = span{
		first: max(consumer.Delivered.Stream+1, consumer.Config.OptStartSeq, stream.Config.FirstSeq, widenedAt),
		last:  stream.State.FirstSeq - 1,
	}
	if gap.isEmpty() {
		return span{}, ""
	}
	reason = limitAtWork(stream)
	if reason != "" || stream.Config.AllowMsgTTL || mayHaveSlippedBack(stream.Config, consumer) {
		return gap, reason
	}
	reason = limitWithinReach(stream)
	if reason != "" && !stream.Config.DenyDelete {
		// The messages are certainly gone, but `nats stream rmm` leaves the same gap.
		reason += ", unless somebody deleted them by hand"
	}
	return gap, reason
}

// hasDeletingLimit reports whether there could ever be something to prove.
func hasDeletingLimit(stream natsjs.StreamConfig) bool {
	return stream.MaxAge > 0 || natsconfig.EvictsBySubject(stream) ||
		stream.Discard == natsjs.DiscardOld && (stream.MaxMsgs > 0 || stream.MaxBytes > 0)
}

// holdsOnlyMessages reports whether each sequence was a message for a handler.
// Schedules, their cancellations and delete markers take sequences too, a mirror
// skips some, and a migration moves the stream under its consumers.
func holdsOnlyMessages(stream natsjs.StreamConfig) bool {
	return !stream.AllowMsgSchedules && stream.SubjectDeleteMarkerTTL == 0 && stream.Mirror == nil && !migrate.IsHeld(stream)
}

// wantsEverything reports whether every message of the stream is for the consumer.
// Otherwise a gap proves nothing, since the subject of a deleted message is unknown.
func wantsEverything(stream natsjs.StreamConfig, consumer natsjs.ConsumerConfig) bool {
	subjects := stream.Subjects
	if len(subjects) == 0 || len(stream.Sources) > 0 || stream.SubjectTransform != nil {
		subjects = []string{">"}
	}
	return consumer.DeliverPolicy != natsjs.DeliverLastPerSubjectPolicy &&
		len(subject.SetOf(natsconfig.Filters(consumer)...).Uncovered(subjects)) == 0
}

// limitAtWork blames a limit that the stream has reached, so that it would have
// deleted whatever came before the first message. A stream within a tenth of
// max_bytes or max_age counts as having reached it. It returns "" if there is none.
func limitAtWork(stream *natsjs.StreamInfo) string {
	config, state := stream.Config, stream.State
	// The gap's messages were stored no later than this.
	stored := state.FirstTime
	if state.Msgs == 0 {
		stored = state.LastTime
	}
	evicts := config.Discard == natsjs.DiscardOld && state.Msgs > 0
	switch {
	case evicts && config.MaxMsgs > 0 && state.Msgs >= uint64(config.MaxMsgs):
		return blame("max_msgs", config.MaxMsgs)
	case evicts && config.MaxBytes > 0 && state.Bytes+max(2*state.Bytes/state.Msgs, uint64(config.MaxBytes)/10) > uint64(config.MaxBytes):
		return blame("max_bytes", config.MaxBytes)
	case config.MaxAge > 0 && stored.Unix() > 0 && stream.TimeStamp.Sub(stored) >= config.MaxAge-config.MaxAge/10:
		return blame("max_age", config.MaxAge)
	}
	return ""
}

// limitWithinReach blames a limit that the stream may have reached earlier, or
// returns "". That is proof only where nothing else could have left a gap.
func limitWithinReach(stream *natsjs.StreamInfo) string {
	config, state := stream.Config, stream.State
	// In an empty stream the gap ends with the last message, whose age is known.
	ageIsUnknown := state.Msgs > 0 || state.LastTime.Unix() <= 0
	switch {
	case config.MaxAge > 0 && ageIsUnknown && stream.TimeStamp.Sub(stream.Created) >= config.MaxAge:
		return blame("max_age", config.MaxAge)
	case natsconfig.EvictsBySubject(config) && state.Msgs >= uint64(config.MaxMsgsPerSubject):
		return blame("max_msgs_per_subject", config.MaxMsgsPerSubject)
	}
	return ""
}

func blame(field string, value any) string {
	return "the stream's limit " + field + " " + natsconfig.Format(field, value) + " deleted messages that the consumer never got"
}

// mayHaveSlippedBack reports whether the server may have forgotten how far the
// consumer had come, which leaves a gap without any limit.
func mayHaveSlippedBack(stream natsjs.StreamConfig, consumer *natsjs.ConsumerInfo) bool {
	lastDelivery := consumer.Delivered.Last
	if consumer.Cluster != nil && len(consumer.Cluster.Replicas) > 0 {
		// A purge moves only the leader's copy of the position, so a leader that was
		// elected since the last delivery may not know of it.
		known := consumer.Created.Add(firstElection)
		if lastDelivery != nil {
			known = *lastDelivery
		}
		elected := consumer.Cluster.LeaderSince
		return elected == nil || elected.After(known)
	}
	// A server that is killed may have removed an acked message without having
	// saved the position. A restart makes it forget the time of the last delivery.
	return stream.Retention != natsjs.LimitsPolicy && consumer.Delivered.Consumer > 0 && lastDelivery == nil
}
