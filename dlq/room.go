package dlq

import (
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// nearlyFull is the share of a limit from which every list warns.
const nearlyFull = 0.9

// How to make room in each of the desk's streams.
const (
	captureFix = `run "jetbind dlq tidy", purge closed cases, or raise its limit with "jetbind dlq capture --max-bytes"`
	casesFix   = "purge closed cases, or raise its max_bytes (--cases-max-bytes)"
	auditFix   = "raise its max_bytes (--audit-max-bytes)"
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

// roomWarnings tells of the desk's streams that are about to refuse, or to forget.
// A server whose advisory is refused tells nobody.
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
