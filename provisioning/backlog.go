package provisioning

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// maxCountedSubjects keeps the answer that lists a stream's subjects small.
	maxCountedSubjects = 2000
	// maxImmortals bounds the search for the oldest message that can expire.
	maxImmortals = 100
	// storedOverhead is more than a store adds to a message for its subject and framing.
	storedOverhead = 4096
)

// Backlog is the part of a stream that somebody still needs: from the first
// message that a consumer has yet to handle, to the end. Where the server cannot
// tell, it errs towards more.
type Backlog struct {
	Msgs, Bytes uint64
	// MostOnASubject is the largest number of them that share a subject.
	MostOnASubject uint64
	// Age is that of the oldest one which max_age applies to.
	Age time.Duration
	// Unclaimed says that some match the filters of no consumer.
	Unclaimed bool
}

// wholeBacklog takes all that a stream holds to be needed.
func wholeBacklog(info natsjs.StreamInfo) Backlog {
	state := info.State
	if state.Msgs == 0 {
		return Backlog{}
	}
	others := min(max(state.NumSubjects, 1)-1, state.Msgs) // each other subject has at least one
	return Backlog{
		Msgs: state.Msgs, Bytes: state.Bytes, MostOnASubject: state.Msgs - others,
		Age: info.TimeStamp.Sub(state.FirstTime), Unclaimed: true,
	}
}

// deletions lists what a change to a stream would delete of its backlog. The
// server applies a new limit at once, whatever the discard policy.
func deletions(change Change, found FoundStream) (conflicts []Conflict) {
	backlog := wholeBacklog(found.StreamInfo)
	if found.Backlog != nil {
		backlog = *found.Backlog
	}
	was, is := found.Config, change.Stream
	for _, limit := range []struct {
		name          string
		was, is, held int64
		found         string
	}{
		{"max_msgs", was.MaxMsgs, is.MaxMsgs, int64(backlog.Msgs), fmt.Sprint(backlog.Msgs, " held")},
		{"max_bytes", was.MaxBytes, is.MaxBytes, int64(backlog.Bytes), fmt.Sprint("up to ", backlog.Bytes, " bytes held")},
		{"max_msgs_per_subject", was.MaxMsgsPerSubject, is.MaxMsgsPerSubject, int64(backlog.MostOnASubject),
			fmt.Sprint("up to ", backlog.MostOnASubject, " held on one subject")},
		{"max_age", int64(was.MaxAge), int64(is.MaxAge), int64(backlog.Age), fmt.Sprint("the oldest has waited ", backlog.Age.Round(time.Second))},
	} {
		lowered := limit.is > 0 && (limit.was <= 0 || limit.is < limit.was)
		if lowered && limit.held > limit.is {
			conflicts = append(conflicts, Conflict{limit.name, fmt.Sprintf("lowering %s to %s would delete messages that are still needed (%s)",
				limit.name, natsconfig.Format(limit.name, natsconfig.Get(is, limit.name)), limit.found)})
		}
	}
	if was.Retention != natsjs.InterestPolicy && is.Retention == natsjs.InterestPolicy && backlog.Unclaimed {
		conflicts = append(conflicts, Conflict{"retention", "interest retention would delete the messages that no consumer receives"})
	}
	return conflicts
}

// readBacklog finds out how much of a stream is still needed. What it may not
// read, it takes to be needed.
func readBacklog(ctx context.Context, api link.API, s Stream, info natsjs.StreamInfo) (*Backlog, error) {
	backlog := wholeBacklog(info)
	consumers, err := api.Consumers(ctx, s.Name())
	if errors.Is(err, link.ErrDenied) || errors.Is(err, link.ErrIncomplete) {
		consumers = nil
	} else if err != nil {
		return nil, err
	}
	first := info.State.FirstSeq
	if err == nil {
		first = max(first, firstNeeded(s, info.Config, consumers))
	}
	backlog.Msgs = min(backlog.Msgs, info.State.LastSeq+1-min(first, info.State.LastSeq+1))
	if size := info.Config.MaxMsgSize; size > 0 || backlog.Msgs == 0 {
		backlog.Bytes = min(backlog.Bytes, backlog.Msgs*uint64(size+storedOverhead))
	}

	counts, err := countSubjects(ctx, api, info)
	if err != nil {
		return nil, err
	}
	held := info.Config.Subjects
	if counts != nil {
		held, backlog.MostOnASubject = nil, 0
		for name, count := range counts {
			held, backlog.MostOnASubject = append(held, name), max(backlog.MostOnASubject, count)
		}
	}
	backlog.MostOnASubject = min(backlog.MostOnASubject, backlog.Msgs)
	var filters []string
	for _, c := range consumers {
		filters = append(filters, natsconfig.Filters(c.Config)...)
	}
	backlog.Unclaimed = len(subject.SetOf(filters...).Uncovered(held)) > 0

	backlog.Age, err = ageFrom(ctx, api, info, first, backlog.Age)
	return &backlog, err
}

// firstNeeded is the sequence before which every reader of a log is done with it.
// It is 0 for any other stream, and for a log that is read again at each start.
func firstNeeded(s Stream, live natsjs.StreamConfig, consumers []*natsjs.ConsumerInfo) uint64 {
	if live.Retention != natsjs.LimitsPolicy || live.AllowMsgSchedules {
		return 0
	}
	if s.Consumer == nil && s.Config.Metadata[wire.Keep] == "" {
		return 0
	}
	if s.Consumer != nil && !slices.ContainsFunc(consumers, func(c *natsjs.ConsumerInfo) bool { return receivesAll(c, s) }) {
		return 0 // the consumer is about to be created, or widened
	}
	first := uint64(math.MaxUint64)
	for _, c := range consumers {
		if c.NumPending > 0 || c.NumAckPending > 0 {
			first = min(first, c.AckFloor.Stream+1)
		}
	}
	return first
}

func receivesAll(c *natsjs.ConsumerInfo, s Stream) bool {
	return c.Name == s.Consumer.Name() && len(subject.SetOf(natsconfig.Filters(c.Config)...).Uncovered(s.Handled)) == 0
}

// countSubjects returns nil if the stream has too many subjects to list.
func countSubjects(ctx context.Context, api link.API, info natsjs.StreamInfo) (map[string]uint64, error) {
	if info.State.NumSubjects > maxCountedSubjects {
		return nil, nil
	}
	var listed natsjs.StreamInfo
	err := api.Call(ctx, "STREAM.INFO."+info.Config.Name, map[string]string{"subjects_filter": ">"}, &listed)
	return listed.State.Subjects, err
}

// ageFrom returns the age of the first message from sequence on that can expire,
// or atWorst if it cannot be read. Holders of schedules are exempt from max_age.
func ageFrom(ctx context.Context, api link.API, info natsjs.StreamInfo, sequence uint64, atWorst time.Duration) (time.Duration, error) {
	for range maxImmortals {
		if sequence > info.State.LastSeq {
			return 0, nil
		}
		stored, err := api.Get(ctx, info.Config.Name, link.Query{Sequence: sequence, Next: ">"})
		switch {
		case errors.Is(err, link.ErrDenied):
			return atWorst, nil
		case err != nil || stored == nil:
			return 0, err
		case !info.Config.AllowMsgTTL || stored.Header.Get(wire.TTL) != "never":
			return info.TimeStamp.Sub(stored.Time), nil
		}
		sequence = stored.Sequence + 1
	}
	return atWorst, nil
}

// measure adds the backlog of each stream that a change seems to cut into.
func (snapshot Snapshot) measure(ctx context.Context, api link.API, c Connection) error {
	for _, s := range fit(c, snapshot) {
		found := snapshot.Streams[s.Name()]
		if len(deletions(diffStream(s, snapshot), found)) == 0 {
			continue
		}
		var err error
		if found.Backlog, err = readBacklog(ctx, api, s, found.StreamInfo); err != nil {
			return fmt.Errorf("find out what is unhandled in stream %s: %w", s.Name(), err)
		}
		snapshot.Streams[s.Name()] = found
	}
	return nil
}
