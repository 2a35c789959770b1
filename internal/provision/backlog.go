package provision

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
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	// maxCountedSubjects keeps the answer that lists a stream's subjects small.
	maxCountedSubjects = 2000
	// maxImmortals bounds the search for the oldest message that can expire.
	maxImmortals = 100
	// storedOverhead is more than a store adds to a message for its subject and framing.
	storedOverhead = 4096
)

// addBacklogs measures the backlog of each stream that a change seems to cut into.
func addBacklogs(ctx context.Context, api link.API, c plan.Connection, snapshot plan.Snapshot) error {
	for _, step := range diff.Steps(c, snapshot) {
		if len(step.Change.Deletes) == 0 {
			continue
		}
		name := step.Stream.Name()
		found := snapshot.Streams[name]
		backlog, err := readBacklog(ctx, api, step.Stream, found.StreamInfo)
		if err != nil {
			return fmt.Errorf("find out what is unhandled in stream %s: %w", name, err)
		}
		found.Backlog = backlog
		snapshot.Streams[name] = found
	}
	return nil
}

// readBacklog finds out how much of a stream is still needed. What it may not
// read, it takes to be needed.
func readBacklog(ctx context.Context, api link.API, s diff.Stream, info natsjs.StreamInfo) (*plan.Backlog, error) {
	first := info.State.FirstSeq
	var filters []string
	consumers, err := api.Consumers(ctx, s.Name())
	switch {
	case err == nil:
		first = max(first, firstNeeded(s, info.Config, consumers))
		for _, c := range consumers {
			filters = append(filters, natsconfig.Filters(c.Config)...)
		}
	case !isUnlistable(err):
		return nil, err
	}

	backlog := diff.WholeBacklog(info)
	end := info.State.LastSeq + 1
	backlog.Msgs = min(backlog.Msgs, end-min(first, end))
	size := info.Config.MaxMsgSize
	if size > 0 || backlog.Msgs == 0 {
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
			held = append(held, name)
			backlog.MostOnASubject = max(backlog.MostOnASubject, count)
		}
	}
	backlog.MostOnASubject = min(backlog.MostOnASubject, backlog.Msgs)
	backlog.Unclaimed = !covers(filters, held)

	backlog.Age, err = ageFrom(ctx, api, info, first, backlog.Age)
	return &backlog, err
}

// firstNeeded is the sequence before which every reader of a log is done with it.
// It is 0 for any other stream, and for a log that is read again at each start.
func firstNeeded(s diff.Stream, live natsjs.StreamConfig, consumers []*natsjs.ConsumerInfo) uint64 {
	if live.Retention != natsjs.LimitsPolicy || live.AllowMsgSchedules {
		return 0
	}
	isTrimmed := s.Config.Metadata[wire.Keep] != ""
	if !isTrimmed && (s.HasReader() || len(s.Durables) == 0) {
		return 0
	}
	for _, sub := range s.Durables {
		receivesAll := func(c *natsjs.ConsumerInfo) bool {
			return c.Name == sub.Consumer.Name() && covers(natsconfig.Filters(c.Config), sub.Subjects())
		}
		if !slices.ContainsFunc(consumers, receivesAll) {
			return 0 // the consumer is about to be created, or widened
		}
	}
	first := uint64(math.MaxUint64)
	for _, c := range consumers {
		if c.NumPending > 0 || c.NumAckPending > 0 {
			first = min(first, c.AckFloor.Stream+1)
		}
	}
	return first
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
