package planfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// maxFaults is how many of a plan file's faults are told.
const maxFaults = 20

// checker finds what no Module would have planned. Names and subjects end up in API
// subjects and in permissions, where a stray wildcard would widen a grant.
type checker struct {
	// heading goes before the list of faults.
	heading string
	faults  []string
}

// check returns an error that lists the faults of p, and any that were found before.
func (v *checker) check(p plan.Plan) error {
	v.require("service", p.Service, wire.ValidateName)
	if len(p.Connections) == 0 {
		v.fault("connections", "there are none")
	}
	names := map[string]bool{}
	for i, c := range p.Connections {
		key := fmt.Sprintf("connections[%d].", i)
		v.unique(key+"name", c.Name, names)
		v.connection(key, c)
	}
	v.schemas(p)
	if len(v.faults) == 0 {
		return nil
	}
	return fmt.Errorf("%w%s:\n  %s", ErrInvalid, v.heading, strings.Join(v.faults, "\n  "))
}

func (v *checker) connection(key string, c plan.Connection) {
	v.require(key+"management", string(c.Management), validateMode)
	v.allow(key+"domain", c.Domain, wire.ValidateName)
	v.allow(key+"inbox_prefix", c.InboxPrefix, subject.ValidateLiteral)
	if c.Leftovers != nil {
		v.require(key+"leftovers.stream", c.Leftovers.Stream, wire.ValidateName)
		v.require(key+"leftovers.holders", c.Leftovers.Holders, validateWildcard)
	}
	for _, name := range c.Purges {
		v.require(key+"purges", name, wire.ValidateName)
	}
	for _, stream := range slices.Sorted(maps.Keys(c.Replays)) {
		for _, name := range append([]string{stream}, c.Replays[stream]...) {
			v.require(key+"replays", name, wire.ValidateName)
		}
	}
	streams, subscriptions, consumers := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, s := range c.Streams {
		key := fmt.Sprintf("%sstreams[%d].", key, i)
		v.unique(key+"config.name", s.Name(), streams)
		v.stream(key, s)
	}
	for i, s := range c.Subscriptions {
		key := fmt.Sprintf("%ssubscriptions[%d].", key, i)
		if !s.IsFurtherPartition() {
			v.unique(key+"name", s.Name, subscriptions)
		}
		if s.Consumer != nil {
			v.unique(key+"consumer.config.durable_name", s.Stream+"/"+s.Consumer.Name(), consumers)
		}
		v.subscription(key, s)
		v.source(key, s, streams)
	}
	for i, p := range c.Publications {
		v.publication(fmt.Sprintf("%spublications[%d].", key, i), p, streams)
	}
}

func (v *checker) stream(key string, s plan.Stream) {
	v.require(key+"kind", string(s.Kind), wire.ValidateName)
	v.require(key+"role", string(s.Role), validateRole)
	for _, role := range s.OtherRoles {
		v.require(key+"other_roles", string(role), validateRole)
	}
	v.require(key+"management", string(s.Management), validateMode)
	v.require(key+"config.name", s.Name(), wire.ValidateName)
	if len(s.Config.Subjects) == 0 {
		v.fault(key+"config.subjects", "there are none")
	}
	v.patterns(key+"config.subjects", s.Config.Subjects, "")
	for _, holders := range s.Holders {
		v.require(key+"holders", holders, validateWildcard)
	}
}

func (v *checker) subscription(key string, s plan.Subscription) {
	v.require(key+"name", s.Name, wire.ValidateName)
	v.require(key+"kind", string(s.Kind), wire.ValidateName)
	v.allow(key+"prefix", s.Prefix, validatePrefix)
	v.allow(key+"holders", s.Holders, validateWildcard)
	order := s.Policy.Order
	if order != nil && (s.Consumer == nil || order.Partition < 0 || order.Partition >= order.Partitions) {
		v.fault(key+"policy.order", "it takes a consumer, and a partition from 0 to below the number of partitions")
	}
	if len(s.Routes) == 0 {
		v.fault(key+"routes", "there are none")
	}
	for i, route := range s.Routes {
		key := fmt.Sprintf("%sroutes[%d].", key, i)
		v.require(key+"pattern", route.Pattern, subject.ValidatePattern)
		v.allow(key+"announcement", route.Announcement, subject.ValidateLiteral)
	}
}

// source checks how a subscription's messages arrive. streams holds the connection's.
func (v *checker) source(key string, s plan.Subscription, streams map[string]bool) {
	switch {
	case s.Consumer != nil && s.Reader == nil && s.Group == nil:
		v.listed(key+"stream", s.Stream, streams)
		v.require(key+"consumer.management", string(s.Consumer.Management), validateMode)
		v.require(key+"consumer.config.durable_name", s.Consumer.Name(), wire.ValidateName)
		v.filters(key+"consumer.config", s.Consumer.Config, "")
	case s.Consumer == nil && s.Reader != nil && s.Group == nil:
		v.listed(key+"stream", s.Stream, streams)
		v.allow(key+"reader.config.name", s.Reader.Config.Name, wire.ValidateName)
		v.filters(key+"reader.config", s.Reader.Config, s.Prefix)
	case s.Consumer == nil && s.Reader == nil && s.Group != nil:
		v.require(key+"group.subject", s.Group.Subject, validateWildcard)
		v.require(key+"group.name", s.Group.Name, subject.ValidateLiteral)
		if s.Stream != "" {
			v.fault(key+"stream", "a subscription with a group reads no stream")
		}
	default:
		v.fault(strings.TrimSuffix(key, "."), "it must have exactly one of consumer, reader and group")
	}
}

func (v *checker) filters(key string, c natsjs.ConsumerConfig, prefix string) {
	v.patterns(key+".filter_subjects", natsconfig.Filters(c), prefix)
	if c.FilterSubject != "" && len(c.FilterSubjects) > 0 {
		v.fault(key, "it has both filter_subject and filter_subjects")
	}
}

func (v *checker) publication(key string, p plan.Publication, streams map[string]bool) {
	v.require(key+"kind", string(p.Kind), wire.ValidateName)
	v.allow(key+"prefix", p.Prefix, validatePrefix)
	v.patterns(key+"subject", []string{p.Subject}, p.Prefix)
	if p.Service != "" || !p.Own && !p.Shared {
		v.require(key+"service", p.Service, wire.ValidateName)
	}
	if p.Holders != "" || p.Ticks {
		v.require(key+"holders", p.Holders, validateWildcard)
	}
	if p.Own {
		v.listed(key+"stream", p.Stream, streams)
	} else if p.Stream != "" || p.Holders != "" {
		v.require(key+"stream", p.Stream, wire.ValidateName)
	}
}

// unique adds name to seen, where it must not be yet.
func (v *checker) unique(key, name string, seen map[string]bool) {
	if name == "" || seen[name] {
		v.fault(key, "it is empty or used twice")
	}
	seen[name] = true
}

func (v *checker) listed(key, stream string, streams map[string]bool) {
	if !streams[stream] {
		v.fault(key, fmt.Sprintf("%.80q is not among the connection's streams", stream))
	}
}

func (v *checker) patterns(key string, patterns []string, prefix string) {
	for _, pattern := range patterns {
		v.require(key, pattern, subject.ValidatePattern)
		if !strings.HasPrefix(pattern, prefix) {
			v.fault(key, fmt.Sprintf("%q does not start with the prefix", pattern))
		}
	}
}

func (v *checker) require(key, value string, validate func(string) error) {
	err := validate(value)
	if err != nil {
		v.fault(key, fmt.Sprintf("%.80q is not valid: %v", value, err))
	}
}

// allow is require for a value that may be empty.
func (v *checker) allow(key, value string, validate func(string) error) {
	if value != "" {
		v.require(key, value, validate)
	}
}

func (v *checker) fault(key, text string) {
	switch n := len(v.faults); {
	case n < maxFaults:
		v.faults = append(v.faults, key+": "+wire.Line(text, 256))
	case n == maxFaults:
		v.faults = append(v.faults, "and more")
	}
}

func validateMode(mode string) error {
	if !slices.Contains([]plan.ManagementMode{plan.Auto, plan.Manual}, plan.ManagementMode(mode)) {
		return errors.New("it must be auto or manual")
	}
	return nil
}

func validateRole(role string) error {
	roles := []plan.Role{plan.Queue, plan.Log, plan.DeadLetters, plan.Bucket, plan.Records}
	if !slices.Contains(roles, plan.Role(role)) {
		return fmt.Errorf("it must be one of %v", roles)
	}
	return nil
}

func validatePrefix(prefix string) error    { return validateEnding(prefix, ".") }
func validateWildcard(pattern string) error { return validateEnding(pattern, ".>") }

func validateEnding(text, ending string) error {
	literal, ok := strings.CutSuffix(text, ending)
	if !ok {
		return fmt.Errorf("it must end with %q", ending)
	}
	return subject.ValidateLiteral(literal)
}
