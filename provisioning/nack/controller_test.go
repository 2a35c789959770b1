package nack_test

import (
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/plantest"
	"github.com/jetbind/jetbind/provisioning/nack"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func readIn(t *testing.T, mode nack.Mode, documents ...string) plan.Snapshot {
	t.Helper()
	return readWith(t, []nack.Option{nack.InMode(mode)}, documents...)
}

func TestAManifestMustWorkInEachPossibleMode(t *testing.T) {
	t.Parallel()
	const both = ""
	evicting := strings.Replace(stream, "discard: new", "discard: old", 1)
	second := strings.NewReplacer("orders", "second", "ORDERS", "SECOND").Replace(stream)
	for _, c := range []struct {
		failsIn   nack.Mode
		says      string
		documents []string
	}{
		{both, "spec.deliverPolicy skips messages", []string{stream, worker + "  deliverPolicy: new\n"}},
		{both, "must not overlap those of stream ORDERS", []string{stream, second}},
		{both, "spec.filterSubject cannot be combined", []string{stream, worker + "  filterSubject: a\n"}},
		{both, "spec.duplicateWindow, which is 2m0s", []string{ageless + "  maxAge: 1m\n  duplicateWindow: 2m\n"}},
		{both, "spec.replicas must not exceed its stream's spec.replicas", []string{stream, worker + "  replicas: 3\n"}},
		{both, "ignored without a pinnedTtl", []string{stream, worker + "  priorityPolicy: pinned_client\n  priorityGroups: [a]\n"}},
		{nack.ControlLoop, "spec.duplicateWindow must be set", []string{ageless + "  maxAge: 1m\n"}},
		{nack.ControlLoop, "must equal the first step of spec.backoff", []string{stream, worker + "  backoff: [1s]\n"}},
		{nack.ControlLoop, "spec.allowRollup must be on for spec.allowMsgSchedules", []string{evicting + "  allowMsgSchedules: true\n"}},
		{nack.ControlLoop, "spec.inactiveThreshold must be set", []string{stream + "  consumerLimits: {inactiveThreshold: 1h}\n", worker}},
		{nack.ControlLoop, "spec.allowMsgTtl must be on", []string{stream + "  subjectDeleteMarkerTtl: 1s\n"}},
		{nack.Legacy, "a KeyValue is never created", []string{bucket + "  limitMarkerTtl: 60000000000\n"}},
		{nack.Legacy, "spec.jsDomain is ignored", []string{stream, second + "  jsDomain: hub\n"}},
		{nack.Legacy, "a percent sign", []string{stream, worker + "  sampleFreq: 50%\n"}},
	} {
		for _, mode := range []nack.Mode{both, nack.Legacy, nack.ControlLoop} {
			report := binder.Lint(readIn(t, mode, c.documents...))
			if mode != both && c.failsIn != both && mode != c.failsIn {
				assert.NoError(t, report.Err(), "%s in %s", c.says, mode)
				continue
			}
			require.Error(t, report.Err(), "%s in %q", c.says, mode)
			assert.Equal(t, 1, strings.Count(report.String(), c.says), "%s in %q: %v", c.says, mode, report)
			namesMode := strings.Contains(report.Findings[0].Problem, "NACK's")
			assert.Equal(t, mode != both || c.failsIn != both, namesMode, report.Findings[0].Problem)
		}
	}
	_, err := nack.Read("all.yaml", strings.NewReader(stream), nack.InMode("loop"))
	assert.ErrorContains(t, err, "it has legacy and control-loop")
}

func TestOnlyTheControlLoopGivesAStreamAnAge(t *testing.T) {
	t.Parallel()
	assert.Zero(t, readIn(t, nack.Legacy, ageless).Streams["ORDERS"].Config.MaxAge)
	assert.Equal(t, 365*24*time.Hour, read(t, ageless).Streams["ORDERS"].Config.MaxAge)
}

func TestADomainIsExportedAsTheModeAllows(t *testing.T) {
	t.Parallel()
	c := plantest.Orders(t).Connections[0]
	c.Domain = "hub"
	assert.ErrorContains(t, nack.Export(&strings.Builder{}, c), "--nack-mode control-loop or legacy")
	for mode, line := range map[nack.Mode]string{nack.ControlLoop: "jsDomain: hub", nack.Legacy: `a server of domain "hub"`} {
		var manifests strings.Builder
		require.NoError(t, nack.Export(&manifests, c, nack.InMode(mode)))
		assert.Contains(t, manifests.String(), line)
		assert.Empty(t, readIn(t, mode, manifests.String()).Faults)
	}
}

func TestAFixNamesTheCommandForWhatNACKWouldKeep(t *testing.T) {
	t.Parallel()
	const byHand = "; applying that may not change one that exists, so then also: "
	for _, c := range []struct {
		mode             nack.Mode
		stream, consumer string
		code             binder.Code
		fix              string
	}{
		{nack.Legacy, "", "headersOnly: true", binder.CodeHeadersOnly, "set spec.headersOnly to false"},
		{"", "", "headersOnly: true", binder.CodeHeadersOnly, byHand + "nats consumer edit ORDERS worker --no-headers-only --force"},
		{nack.Legacy, "noAck: true", "", binder.CodeStreamUnwritable, "set spec.noAck to false"},
		{nack.ControlLoop, "noAck: true", "", binder.CodeStreamUnwritable, byHand + "nats stream edit ORDERS --ack --force"},
		{"", "", "inactiveThreshold: 1h", binder.CodeConsumerExpires, "set spec.inactiveThreshold to 0s"},
		{nack.Legacy, "", "pauseUntil: 2999-01-01T00:00:00Z", binder.CodeConsumerPaused, "remove spec.pauseUntil" + byHand + "nats consumer resume ORDERS worker --force"},
		{nack.Legacy, "noAck: true\n  preventUpdate: true", "", binder.CodeStreamUnwritable, byHand + "nats stream edit ORDERS --ack --force"},
	} {
		fix := plantest.CheckOrders(t, readIn(t, c.mode, stream+"  "+c.stream+"\n", worker+"  "+c.consumer+"\n"))[c.code].Fix
		assert.True(t, strings.HasSuffix(fix, c.fix), "%q should end with %q", fix, c.fix)
	}
	assert.Empty(t, plantest.CheckOrders(t, read(t, stream, worker+"  pauseUntil: 2001-01-01T00:00:00Z\n")))
}

func TestServerIsComparedWithTheManifests(t *testing.T) {
	t.Parallel()
	type edit func(*natsjs.StreamConfig, *natsjs.ConsumerConfig)
	compare := func(mode nack.Mode, onServer edit) binder.Finding {
		live := read(t, stream, worker)
		found := live.Streams["ORDERS"]
		onServer(&found.Config, &live.Consumers["ORDERS"][0].Config)
		live.Streams["ORDERS"] = found
		snapshot := readWith(t, []nack.Option{nack.InMode(mode), nack.ComparedWith(live)}, stream, worker)
		return plantest.CheckOrders(t, snapshot)[binder.CodeNotApplied]
	}
	assert.Zero(t, compare("", func(_ *natsjs.StreamConfig, c *natsjs.ConsumerConfig) { c.MaxAckPending = 50 }), "the account's limit is the default")

	// Legacy mode mends these, and the control loop does not.
	for fix, onServer := range map[string]edit{
		"--no-transform": func(s *natsjs.StreamConfig, _ *natsjs.ConsumerConfig) {
			s.SubjectTransform = &natsjs.SubjectTransformConfig{Destination: "x"}
		},
		"--max-msgs-per-subject=-1": func(s *natsjs.StreamConfig, _ *natsjs.ConsumerConfig) { s.MaxMsgsPerSubject = 5 },
		"--no-headers-only":         func(_ *natsjs.StreamConfig, c *natsjs.ConsumerConfig) { c.HeadersOnly = true },
	} {
		assert.Equal(t, binder.SeverityWarning, compare(nack.Legacy, onServer).Severity, fix)
		assert.Equal(t, binder.SeverityError, compare("", onServer).Severity, fix)
		assert.Contains(t, compare(nack.ControlLoop, onServer).Fix, fix)
	}
	for fix, onServer := range map[string]edit{
		"nats consumer resume":             func(_ *natsjs.StreamConfig, c *natsjs.ConsumerConfig) { c.PauseUntil = new(time.Now().Add(time.Hour)) },
		"set spec.inactiveThreshold to 0s": func(_ *natsjs.StreamConfig, c *natsjs.ConsumerConfig) { c.InactiveThreshold = time.Hour },
		"recreate the stream":              func(s *natsjs.StreamConfig, _ *natsjs.ConsumerConfig) { s.Storage = natsjs.FileStorage },
	} {
		finding := compare(nack.Legacy, onServer)
		assert.Equal(t, binder.SeverityError, finding.Severity, fix)
		assert.Contains(t, finding.Fix, fix)
	}
	absent := readWith(t, []nack.Option{nack.ComparedWith(plan.Snapshot{})}, stream)
	assert.Equal(t, "the server does not have it", absent.Faults[0].Problem)
}
