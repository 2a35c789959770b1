package planner

import (
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	maxConcurrency = 100_000
	maxReplicas    = 5
)

// rule is a demand of jetbind's own. Those of the server are in package refusal.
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
	})
	// The handlers are not known yet, so any subject stands in for theirs.
	config := s.consumer([]string{s.stream.prefix + ">"}).Config
	reportRefusals(problems, path+"consumer.", refusal.Consumer(config, s.stream.expected(config), refusal.Pedantic))
}

// expected returns the stream that a consumer will meet, as far as the config decides that.
func (s *stream) expected(consumer natsjs.ConsumerConfig) *natsjs.StreamConfig {
	config := s.plan().Config
	if s.management == plan.Manual && !s.stated.has("retention") {
		config.Retention = natsjs.LimitsPolicy // Its owner may have chosen this one, which allows every consumer.
	}
	if !s.stated.has("num_replicas") {
		config.Replicas = consumer.Replicas
	}
	return &config
}

// checkedElsewhere has the fields that come from names and prefixes, whose own checks say more.
var checkedElsewhere = []string{"name", "durable_name", "subjects", "filter_subject", "filter_subjects"}

// reportRefusals puts each reason under the key of the field to change. Asking what a
// pedantic request would meet keeps a config fit for Terraform and NACK too.
func reportRefusals(problems *configfile.Problems, path string, reasons []refusal.Reason) {
	for _, reason := range reasons {
		field := reason.Fields()[0]
		if !slices.Contains(checkedElsewhere, field) {
			problems.Add(path+field, "the server would refuse it: %v", reason)
		}
	}
}

// check takes the path of the stream's block in the config, ending with a dot.
func (s *stream) check(problems *configfile.Problems, path string) {
	checkName(problems, path+"stream.name", s.given.Name)
	k, c := s.kind, s.plan().Config
	_, setsKeep := s.given.Metadata[wire.Keep]
	report(problems, path+"stream.", []rule{
		{setsKeep, "metadata", wire.Keep + " is jetbind's own key; set keep beside stream instead"},
		{c.AllowMsgSchedules && k.holders == "", "allow_msg_schedules", "this kind of message cannot be scheduled"},
		{k.ticks && !c.AllowMsgSchedules, "allow_msg_schedules", "cannot be turned off, since it is what the schedule stream is for"},
		{k.perReplica && c.Retention != natsjs.LimitsPolicy, "retention", "must be limits, since every replica reads the whole stream"},
		{k.shared && c.Retention == natsjs.WorkQueuePolicy, "retention", "a workqueue gives each message to one service only"},
	})
	reportRefusals(problems, path+"stream.", refusal.Stream(c, refusal.Pedantic))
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
