package binder_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// site is a bind-only service and infrastructure that fits it, for a case to spoil.
type site struct {
	plan         plan.Plan
	connection   *plan.Connection
	planned      *plan.Stream
	subscription *plan.Subscription

	snapshot    plan.Snapshot
	stream, dlq *natsjs.StreamConfig
	consumer    *natsjs.ConsumerConfig
	others      []natsjs.StreamConfig
	rivals      []natsjs.ConsumerConfig
	state       natsjs.StreamState
	paused      bool
	unreadable  bool
	declared    plan.Declaration // of the event stream
	// twin is the identity of a second connection's servers, if there is one.
	twin string
}

func newSite(t *testing.T) *site {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(`
name: orders
servers: [127.0.0.1]
provisioning: {management: manual}
events: {subject_prefix: ext, stream: {name: ORDERS}, consumer: {durable_name: worker}}
dlq: {stream: {name: DLQ}}`))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	for _, event := range []jetstream.Event[int]{"order.created", "user.*"} {
		event.Handle(m, func(context.Context, *jetstream.Message[int]) error { return nil })
	}
	p, err := m.Plan()
	require.NoError(t, err)
	c := &p.Connections[0]
	return &site{
		plan: p, connection: c, planned: &c.Streams[0], subscription: &c.Subscriptions[0],
		snapshot: plan.Snapshot{ServerMinor: 15, Identity: []string{"here"}},
		stream:   new(c.Streams[0].Config), dlq: new(c.Streams[1].Config), consumer: new(c.Subscriptions[0].Consumer.Config),
	}
}

func (s *site) streams() []natsjs.StreamConfig {
	all := slices.Clone(s.others)
	for _, own := range []*natsjs.StreamConfig{s.dlq, s.stream} {
		if own != nil {
			all = append(all, *own)
		}
	}
	return all
}

func (s *site) check() binder.Report {
	p, snapshot := s.plan, s.snapshot
	snapshot.Streams, snapshot.Consumers = map[string]plan.FoundStream{}, map[string][]plan.FoundConsumer{}
	for _, config := range s.streams() {
		snapshot.Streams[config.Name] = plan.FoundStream{StreamInfo: natsjs.StreamInfo{Config: config, State: s.state}, Unreadable: s.unreadable}
	}
	found, ok := snapshot.Streams["ORDERS"]
	if ok {
		found.Declaration = s.declared
		snapshot.Streams["ORDERS"] = found
	}
	consumers := slices.Clone(s.rivals)
	if s.consumer != nil {
		consumers = append(consumers, *s.consumer)
	}
	for _, config := range consumers {
		info := natsjs.ConsumerInfo{Name: config.Durable, Config: config, Paused: s.paused, Created: time.Unix(1, 0)}
		snapshot.Consumers["ORDERS"] = append(snapshot.Consumers["ORDERS"], plan.FoundConsumer{ConsumerInfo: info})
	}
	snapshots := map[string]plan.Snapshot{s.connection.Name: snapshot}
	if s.twin != "" {
		p.Connections = append(slices.Clone(p.Connections), plan.Connection{Name: "twin"})
		snapshots["twin"] = plan.Snapshot{Identity: []string{s.twin}}
	}
	return binder.Check(p, snapshots)
}

func verdicts(r binder.Report) (all []string) {
	for _, f := range r.Findings {
		all = append(all, fmt.Sprint(f.Severity, " ", f.Code))
	}
	return all
}

func TestEachFaultIsFoundAndItsNearMissIsNot(t *testing.T) {
	t.Parallel()
	for _, c := range cases {
		t.Run(c.verdict+" "+c.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			c.nearMiss(s)
			assert.NotContains(t, verdicts(s.check()), c.verdict)
			assert.NoError(t, s.check().Err())

			c.fault(s)
			report := s.check()
			i := slices.Index(verdicts(report), c.verdict)
			require.GreaterOrEqual(t, i, 0, report.String())
			f := report.Findings[i]
			assert.Contains(t, f.String(), c.says)
			assert.NotEmpty(t, f.Fix)
			assert.True(t, f.Severity == binder.SeverityError || f.Code.CanWarn())
		})
	}
}

func captures(t *testing.T, file, expression string) []string {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	return capturesIn(t, string(text), expression)
}

func capturesIn(t *testing.T, text, expression string) (all []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(expression).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	require.NotEmpty(t, all)
	return all
}

// documentedCodes returns the codes that the manual lists for Check, and those for Lint.
func documentedCodes(t *testing.T) (findings, advice []string) {
	t.Helper()
	page, err := os.ReadFile("../docs/findings.md")
	require.NoError(t, err)
	checkPart, lintPart, _ := strings.Cut(string(page), "## Lint")
	const row = "(?m)^\\| `([a-z]+(?:-[a-z]+)*)` \\|"
	return capturesIn(t, checkPart, row), capturesIn(t, lintPart, row)
}

func TestEveryCodeHasACaseAndIsDocumented(t *testing.T) {
	t.Parallel()
	documented, advice := documentedCodes(t)
	codes := captures(t, "code.go", `Code = "(.+)"`)
	assert.Subset(t, codes, advice)
	codes = slices.DeleteFunc(codes, func(code string) bool { return slices.Contains(advice, code) && !slices.Contains(documented, code) })
	assert.ElementsMatch(t, codes, slices.Compact(slices.Sorted(slices.Values(documented))))
	// This one takes several plans, so the tests of topics have its case.
	codes = slices.DeleteFunc(codes, func(code string) bool { return code == string(binder.CodeUnpublished) })
	for _, code := range codes {
		raised := func(severity string) bool {
			return slices.ContainsFunc(cases, func(c findingCase) bool { return c.verdict == severity+" "+code })
		}
		assert.True(t, raised("error") || raised("warning"), "%s has no case", code)
		assert.Equal(t, raised("warning"), binder.Code(code).CanWarn(), code)
	}
}

func TestWhatFitsYieldsNoFinding(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	assert.Equal(t, "no findings", s.check().String())
	s.own()
	s.stream, s.consumer = nil, nil
	assert.Empty(t, s.check().Findings)
}

func TestIgnoreAndStrict(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.consumer.InactiveThreshold, s.stream.Discard = 1, natsjs.DiscardOld
	require.Equal(t, []string{"warning evicts-unhandled", "warning consumer-expires"}, verdicts(s.check()))
	assert.NoError(t, s.check().Err())

	s.connection.IgnoreWarnings = []string{"evicts-unhandled", "subjects-uncovered"}
	s.stream.Subjects = []string{"ext.order.>"}
	assert.Equal(t, []string{"error subjects-uncovered", "warning consumer-expires"}, verdicts(s.check()), "an error cannot be ignored")

	s.connection.Strict = true
	assert.Equal(t, []string{"error subjects-uncovered", "error consumer-expires"}, verdicts(s.check()))
}

func TestErrorsTellTheKindOfFault(t *testing.T) {
	t.Parallel()
	sentinels := map[string]error{
		"error stream-missing": binder.ErrMissing, "error consumer-missing": binder.ErrMissing,
		"error filter-uncovered": binder.ErrUncovered, "error subjects-uncovered": binder.ErrUncovered,
		"error holders-uncovered": binder.ErrUncovered, "error dlq-subject-uncovered": binder.ErrUncovered,
		"error permission-denied": jetstream.ErrPermissionDenied,
	}
	for _, c := range cases {
		s := newSite(t)
		c.nearMiss(s)
		c.fault(s)
		report := s.check()
		for _, target := range []error{binder.ErrMissing, binder.ErrUncovered, jetstream.ErrPermissionDenied} {
			want := slices.ContainsFunc(verdicts(report), func(v string) bool { return errors.Is(sentinels[v], target) })
			assert.Equal(t, want, errors.Is(fmt.Errorf("boot: %w", report.Err()), target), "%s: %v", c.verdict, target)
		}
	}
}

func TestNamesStayTextInAFix(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"it's$(x)": `nats consumer edit 'it'\''s$(x)' worker --filter=ext.order.created --filter='ext.user.*' --force --js-domain=hub`,
		"-f":       `nats consumer edit --filter=ext.order.created --filter='ext.user.*' --force --js-domain=hub -- -f worker`,
	} {
		s := newSite(t)
		s.connection.Domain, s.planned.Config.Name, s.consumer.FilterSubjects = "hub", name, []string{"ext.user.*"}
		s.subscription.Stream = name
		report := binder.Check(s.plan, map[string]plan.Snapshot{"default": {Consumers: map[string][]plan.FoundConsumer{
			name: {{ConsumerInfo: natsjs.ConsumerInfo{Name: "worker", Config: *s.consumer}}},
		}}})
		i := slices.IndexFunc(report.Findings, func(f binder.Finding) bool { return f.Consumer != "" })
		assert.Equal(t, want, report.Findings[i].Fix)
	}
}
