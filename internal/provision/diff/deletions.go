package diff

import (
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// WholeBacklog takes all that a stream holds to be needed.
func WholeBacklog(info natsjs.StreamInfo) plan.Backlog {
	state := info.State
	if state.Msgs == 0 {
		return plan.Backlog{}
	}
	// At worst, every subject but one has a single message.
	onOtherSubjects := min(max(state.NumSubjects, 1)-1, state.Msgs)
	return plan.Backlog{
		Msgs: state.Msgs, Bytes: state.Bytes, MostOnASubject: state.Msgs - onOtherSubjects,
		Age: info.TimeStamp.Sub(state.FirstTime), Unclaimed: true,
	}
}

// Deletions lists what a change to a stream would delete of its backlog. The
// server applies a new limit at once, whatever the discard policy. It has no
// conditional update, so what is published after found was read is not protected.
func Deletions(change plan.Change, found plan.FoundStream) []plan.Conflict {
	backlog := WholeBacklog(found.StreamInfo)
	if found.Backlog != nil {
		backlog = *found.Backlog
	}
	was, is := found.Config, change.Stream
	limits := []struct {
		name          string
		was, is, held int64
		found         string
	}{
		{"max_msgs", was.MaxMsgs, is.MaxMsgs, int64(backlog.Msgs), fmt.Sprint(backlog.Msgs, " held")},
		{"max_bytes", was.MaxBytes, is.MaxBytes, int64(backlog.Bytes), fmt.Sprint("up to ", backlog.Bytes, " bytes held")},
		{"max_msgs_per_subject", was.MaxMsgsPerSubject, is.MaxMsgsPerSubject, int64(backlog.MostOnASubject),
			fmt.Sprint("up to ", backlog.MostOnASubject, " held on one subject")},
		{"max_age", int64(was.MaxAge), int64(is.MaxAge), int64(backlog.Age), fmt.Sprint("the oldest has waited ", backlog.Age.Round(time.Second))},
	}
	var conflicts []plan.Conflict
	for _, limit := range limits {
		lowered := limit.is > 0 && (limit.was <= 0 || limit.is < limit.was)
		if lowered && limit.held > limit.is {
			value := natsconfig.Format(limit.name, natsconfig.Get(is, limit.name))
			conflicts = append(conflicts, conflict(limit.name, "lowering %s to %s would delete messages that are still needed (%s)", limit.name, value, limit.found))
		}
	}
	if was.Retention != natsjs.InterestPolicy && is.Retention == natsjs.InterestPolicy && backlog.Unclaimed {
		conflicts = append(conflicts, conflict("retention", "interest retention would delete the messages that no consumer receives"))
	}
	return conflicts
}

func conflict(field, format string, args ...any) plan.Conflict {
	return plan.Conflict{Field: field, Problem: fmt.Sprintf(format, args...)}
}
