package terraform

import (
	"errors"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// rule is something that the server demands. The provider's requests are
// pedantic, so the server refuses what it would adjust for another client.
type rule struct {
	broken bool
	// fields, between spaces, are those that it is judged by.
	fields, demand string
}

func firstBroken(rules []rule, unknown []string) error {
	isUnknown := func(field string) bool { return slices.Contains(unknown, field) }
	for _, r := range rules {
		if r.broken && !slices.ContainsFunc(strings.Fields(r.fields), isUnknown) {
			return errors.New(r.demand)
		}
	}
	return nil
}

func streamRules(c natsjs.StreamConfig) []rule {
	return []rule{
		{
			c.MaxAge > 0 && c.Duplicates > c.MaxAge,
			"max_age duplicate_window", "duplicate_window, which is 120 unless it is written, must not exceed max_age",
		},
		{
			c.AllowMsgSchedules && !c.AllowRollup,
			"allow_rollup_hdrs", "allow_msg_schedules needs allow_rollup_hdrs = true",
		},
		{
			c.AllowMsgSchedules && c.Discard == natsjs.DiscardNew,
			"discard", `allow_msg_schedules needs discard = "old"`,
		},
	}
}

func consumerRules(c natsjs.ConsumerConfig, limits natsjs.StreamConsumerLimits) []rule {
	return []rule{
		{
			len(c.BackOff) > 0 && c.AckWait != c.BackOff[0],
			"ack_wait", "ack_wait, which is 30 unless it is written, must equal the first step of backoff",
		},
		{
			c.MaxDeliver > 0 && len(c.BackOff) > c.MaxDeliver,
			"max_deliver", "backoff must not have more steps than max_delivery",
		},
		{
			limits.MaxAckPending > 0 && c.MaxAckPending > limits.MaxAckPending,
			"max_ack_pending", "max_ack_pending, which is 20000 unless it is written, must not exceed the stream's",
		},
		{
			limits.InactiveThreshold > 0 && (c.InactiveThreshold == 0 || c.InactiveThreshold > limits.InactiveThreshold),
			"inactive_threshold", "inactive_threshold must be written, and must not exceed the stream's",
		},
	}
}

// updateRules covers what the provider tries in place and the server does not allow.
func updateRules(old, next *resource) []rule {
	var rules []rule
	for _, d := range slices.Concat(natsconfig.Compare(old.Stream, next.Stream), natsconfig.Compare(old.Consumer, next.Consumer)) {
		staysPush := d.Name == "deliver_subject" && d.Found != "" && d.Wanted != ""
		rules = append(rules, rule{
			d.Immutable && !staysPush, d.Name,
			d.Name + " cannot change from " + natsconfig.Format(d.Name, d.Found) + " to " + natsconfig.Format(d.Name, d.Wanted) +
				" in place; keep it, or drain the resource and plan with " + replaceFlag(next.Address),
		})
	}
	return rules
}

// replaceFlag is written for a POSIX shell.
func replaceFlag(address string) string {
	return "-replace='" + strings.ReplaceAll(address, "'", `'\''`) + "'"
}
