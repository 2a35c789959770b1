package dlq

import (
	"context"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// nearlyFull is the share of a limit from which every list warns.
const nearlyFull = 0.9

// How to make room in each of the desk's streams.
const (
	captureFix = `run "jetbind dlq tidy", purge closed cases, or raise its limit with "jetbind dlq capture --max-bytes"`
	casesFix   = "purge closed cases, or raise its max_bytes (--cases-max-bytes)"
	auditFix   = "raise its limit (--audit-max-bytes)"
)

// usage returns the share of its nearest size limit that the stream would have
// reached with one more message, or 0 if it has none.
func usage(stream *natsjs.StreamInfo) (share float64) {
	config, state := stream.Config, stream.State
	if config.MaxBytes > 0 {
		share = float64(state.Bytes+state.Bytes/max(state.Msgs, 1)) / float64(config.MaxBytes)
	}
	if config.MaxMsgs > 0 {
		share = max(share, float64(state.Msgs+1)/float64(config.MaxMsgs))
	}
	return share
}

// recordOverhead is about what a stored record takes besides its actor, its note and
// its stream's name: the other fields, its headers, and the server's own framing.
const recordOverhead = 340

// checkAuditRoom refuses an action whose records would not all fit, since the
// action could then do what it cannot record.
func (work *job) checkAuditRoom(ctx context.Context, records int) error {
	audit, err := work.api.Stream(ctx, work.audit)
	if err != nil {
		return fmt.Errorf("read the audit stream %s: %w", work.audit, err)
	}
	config, state, room := audit.Config, audit.State, int64(records)
	if config.MaxBytes > 0 {
		size := recordOverhead + len(work.audit) + len(work.Actor) + len(work.Note)
		room = min(room, (config.MaxBytes-int64(state.Bytes))/int64(size))
	}
	if config.MaxMsgs > 0 {
		room = min(room, config.MaxMsgs-int64(state.Msgs))
	}
	if room < int64(records) && config.Discard == natsjs.DiscardNew {
		return fmt.Errorf("the action needs %d records, and the audit stream %s has room for about %d; act on fewer cases, or %s",
			records, work.audit, max(room, 0), auditFix)
	}
	return nil
}

// roomWarnings names the desk's streams that are about to refuse new messages or delete
// old ones. Nothing else would show it: the server drops a refused advisory silently.
func (x *index) roomWarnings(captures []*natsjs.StreamInfo) []string {
	var warnings []string
	warn := func(stream *natsjs.StreamInfo, whenRefusing, whenEvicting, fix string) {
		if stream == nil || usage(stream) < nearlyFull {
			return
		}
		consequence := whenRefusing
		if stream.Config.Discard == natsjs.DiscardOld {
			consequence = whenEvicting
		}
		warnings = append(warnings, fmt.Sprintf("stream %s is full or nearly so, and then %s; %s", stream.Config.Name, consequence, fix))
	}
	for _, capture := range captures {
		warn(capture, "other clients' failures are missed", "the oldest advisories are deleted, open or not", captureFix)
		if hasFormerAge(capture.Config) {
			warnings = append(warnings, "stream "+capture.Config.Name+` deletes the advisories of open cases after 7 days; run "jetbind dlq capture", or have its owner remove max_age`)
		}
	}
	warn(x.streams[x.cases], "no case can be retried or resolved", "the cases that were closed first open again", casesFix)
	warn(x.streams[x.audit], "every action is refused", "the oldest records are deleted", auditFix)
	return warnings
}
