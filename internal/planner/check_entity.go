package planner

import (
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	maxConcurrency = 100_000
	maxReplicas    = 5
)

// rule is something that the server would refuse obscurely, or only later.
type rule struct {
	isBroken bool
	// key is relative to the block in the config.
	key     string
	problem string
}

func report(problems *configfile.Problems, path string, rules []rule) {
	for _, r := range rules {
		if r.isBroken {
			problems.Add(path+r.key, "%s", r.problem)
		}
	}
}

// check takes the path of the subscription's block in the config, ending with a dot.
func (s *subscription) check(problems *configfile.Problems, path string) {
	checkPrefix(problems, path+"subject_prefix", s.config.SubjectPrefix)
	checkName(problems, path+"consumer.durable_name", s.given.Durable)
	c := s.given
	report(problems, path, []rule{
		{s.config.Concurrency > maxConcurrency, "concurrency", fmt.Sprint("must be at most ", maxConcurrency)},
		// The server would take 0 for no limit, the opposite of what it seems to say.
		{s.stated.has("max_deliver") && c.MaxDeliver == 0, "consumer.max_deliver", "is 0; write 1 for no retries, or -1 for no limit"},
		{(c.DeliverPolicy == natsjs.DeliverByStartSequencePolicy) != (c.OptStartSeq > 0),
			"consumer.opt_start_seq", "goes together with deliver_policy: by_start_sequence"},
		{(c.DeliverPolicy == natsjs.DeliverByStartTimePolicy) != (c.OptStartTime != nil),
			"consumer.opt_start_time", "goes together with deliver_policy: by_start_time"},
	})
}

// check takes the path of the stream's block in the config, ending with a dot.
func (s *stream) check(problems *configfile.Problems, path string) {
	checkName(problems, path+"stream.name", s.given.Name)
	k, c := s.kind, s.plan().Config
	_, setsKeep := s.given.Metadata[wire.Keep]
	report(problems, path+"stream.", []rule{
		{setsKeep, "metadata", wire.Keep + " is jetbind's own key; set keep beside stream instead"},
		{c.Replicas > maxReplicas, "num_replicas", fmt.Sprint("must be at most ", maxReplicas)},
		{c.MaxAge > 0 && c.MaxAge < 100*time.Millisecond, "max_age", "must be 0 or at least 100ms"},
		{c.MaxAge > 0 && c.Duplicates > c.MaxAge, "duplicate_window", "must not be longer than max_age"},
		{c.AllowMsgSchedules && k.holders == "", "allow_msg_schedules", "this kind of message cannot be scheduled"},
		{k.ticks && !c.AllowMsgSchedules, "allow_msg_schedules", "cannot be turned off, since it is what the schedule stream is for"},
		{k.perReplica && c.Retention != natsjs.LimitsPolicy, "retention", "must be limits, since every replica reads the whole stream"},
		{k.shared && c.Retention == natsjs.WorkQueuePolicy, "retention", "a workqueue gives each message to one service only"},
		{c.AllowMsgSchedules && c.Discard == natsjs.DiscardNew, "discard", "the server allows no schedules with discard: new"},
		{c.AllowMsgSchedules && !c.AllowRollup, "allow_rollup_hdrs", "schedules need rollups"},
		{c.AllowRollup && c.DenyPurge, "deny_purge", "rollups, and so schedules, need purges"},
		{c.DiscardNewPerSubject && (c.Discard != natsjs.DiscardNew || c.MaxMsgsPerSubject <= 0),
			"discard_new_per_subject", "needs discard: new and max_msgs_per_subject"},
	})
	if s.keep != nil {
		s.checkKeep(problems, path+"keep")
	}
}

// checkKeep refuses a stated keep that would have no effect.
func (s *stream) checkKeep(problems *configfile.Problems, key string) {
	switch {
	case s.kind.role != plan.Log:
		problems.Add(key, "only topics, broadcast and ordered have it; a queue deletes each message once it is handled")
	case s.replayed:
		problems.Add(key, "a service that replays the stream at each start keeps all of it; "+
			"remove keep, or set consumer.deliver_policy to new or last")
	case s.management == plan.Manual:
		problems.Add(key, "a Manual stream is never trimmed; remove keep, and let the stream's owner set its limits")
	case s.given.Retention == natsjs.InterestPolicy:
		problems.Add(key, "an interest stream deletes each message once it is handled; remove keep or stream.retention")
	case s.given.MaxAge > 0 && s.given.MaxAge < *s.keep:
		problems.Add(key, "is longer than stream.max_age, at which the server deletes every message")
	}
}
