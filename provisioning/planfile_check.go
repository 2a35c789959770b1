package provisioning

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// maxFaults is how many of a plan file's faults are told.
const maxFaults = 20

// planChecker finds what no Module would have planned. Names and subjects end up
// in API subjects and in permissions, where a stray wildcard would widen a grant.
type planChecker struct{ faults []string }

func (p Plan) validate() error {
	var v planChecker
	v.require("service", p.Service, wire.ValidateName)
	if len(p.Connections) == 0 {
		v.fault("connections", "there are none")
	}
	seen := map[string]bool{}
	for i, c := range p.Connections {
		key := fmt.Sprintf("connections[%d].", i)
		if c.Name == "" || seen[c.Name] {
			v.fault(key+"name", "it is empty or used twice")
		}
		seen[c.Name] = true
		v.connection(key, c)
	}
	if len(v.faults) == 0 {
		return nil
	}
	return fmt.Errorf("%w:\n  %s", ErrInvalidPlan, strings.Join(v.faults, "\n  "))
}

func (v *planChecker) connection(key string, c Connection) {
	v.require(key+"management", string(c.Management), validateMode)
	v.allow(key+"domain", c.Domain, wire.ValidateName)
	v.allow(key+"inbox_prefix", c.InboxPrefix, subject.ValidateLiteral)
	v.patterns(key+"commands", c.Commands, "")
	if len(c.Commands) > 0 {
		v.require(key+"command_subject", c.CommandSubject, validateWildcard)
		v.require(key+"command_queue", c.CommandQueue, subject.ValidateLiteral)
	}
	if c.Leftovers != nil {
		v.require(key+"leftovers.stream", c.Leftovers.Stream, wire.ValidateName)
		v.require(key+"leftovers.holders", c.Leftovers.Holders, validateWildcard)
	}
	for i, s := range c.Streams {
		v.stream(fmt.Sprintf("%sstreams[%d].", key, i), s)
	}
	for i, t := range c.Targets {
		v.target(fmt.Sprintf("%stargets[%d].", key, i), t)
	}
}

func (v *planChecker) stream(key string, s Stream) {
	v.require(key+"kind", string(s.Kind), wire.ValidateName)
	v.require(key+"management", string(s.Management), validateMode)
	v.require(key+"config.name", s.Name(), wire.ValidateName)
	v.allow(key+"prefix", s.Prefix, validatePrefix)
	if len(s.Config.Subjects) == 0 {
		v.fault(key+"config.subjects", "there are none")
	}
	v.patterns(key+"config.subjects", s.Config.Subjects, "")
	v.patterns(key+"handled", s.Handled, s.Prefix)
	v.patterns(key+"sent", s.Sent, s.Prefix)
	v.patterns(key+"ordered_filters", s.OrderedFilters, s.Prefix)
	if s.Scheduling || s.Holders != "" {
		v.require(key+"holders", s.Holders, validateWildcard)
	}
	if c := s.Consumer; c != nil {
		v.require(key+"consumer.management", string(c.Management), validateMode)
		v.require(key+"consumer.config.durable_name", c.Name(), wire.ValidateName)
		v.patterns(key+"consumer.config.filter_subjects", natsconfig.Filters(c.Config), "")
		if c.Config.FilterSubject != "" && len(c.Config.FilterSubjects) > 0 {
			v.fault(key+"consumer.config", "it has both filter_subject and filter_subjects")
		}
	}
}

func (v *planChecker) target(key string, t Target) {
	v.require(key+"service", t.Service, wire.ValidateName)
	v.require(key+"kind", string(t.Kind), wire.ValidateName)
	v.allow(key+"prefix", t.Prefix, validatePrefix)
	v.patterns(key+"subjects", t.Subjects, t.Prefix)
	if t.Holders == "" {
		v.allow(key+"stream", t.Stream, wire.ValidateName)
		return
	}
	v.require(key+"holders", t.Holders, validateWildcard)
	v.require(key+"stream", t.Stream, wire.ValidateName)
}

func (v *planChecker) patterns(key string, patterns []string, prefix string) {
	for _, pattern := range patterns {
		v.require(key, pattern, subject.ValidatePattern)
		if !strings.HasPrefix(pattern, prefix) {
			v.fault(key, fmt.Sprintf("%q does not start with the prefix", pattern))
		}
	}
}

func (v *planChecker) require(key, value string, validate func(string) error) {
	if err := validate(value); err != nil {
		v.fault(key, fmt.Sprintf("%.80q is not valid: %v", value, err))
	}
}

func (v *planChecker) allow(key, value string, validate func(string) error) {
	if value != "" {
		v.require(key, value, validate)
	}
}

func (v *planChecker) fault(key, text string) {
	switch n := len(v.faults); {
	case n < maxFaults:
		v.faults = append(v.faults, key+": "+wire.Line(text, 256))
	case n == maxFaults:
		v.faults = append(v.faults, "and more")
	}
}

func validateMode(mode string) error {
	if !slices.Contains([]ManagementMode{Auto, Manual}, ManagementMode(mode)) {
		return errors.New("it must be auto or manual")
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
