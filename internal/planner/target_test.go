package planner_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func TestATargetHasItsDeclaredSettingsOrElseTheDefaults(t *testing.T) {
	t.Parallel()
	p := plannerFor(t, `
name: orders
events: {subject_prefix: ext, stream: {name: ORDERS}}
connections: {default: {servers: [a]}, eu: {servers: [b], rpc: {timeout: 2s}}}
targets:
  payments: {connection: eu, events: {subject_prefix: pay}}
  stock: {rpc: {mode: jetstream}}`)
	assert.Equal(t, &planner.Destination{Codec: jsoncodec.Codec{}, Kind: plan.KindEvent, Prefix: "ext.", HolderPrefix: "ext._sch.", Stream: "ORDERS"},
		p.Target("orders", "").Destination(plan.KindEvent, "a"))
	assert.Equal(t, "pay.", p.Target("payments", "").Destination(plan.KindEvent, "a").Prefix)
	assert.Equal(t, "stock__microservice.ev.", p.Target("stock", "").Destination(plan.KindEvent, "a").Prefix)
	assert.False(t, p.Target("stock", "").Destination(plan.KindCommand, "a").Core)

	assert.Equal(t, 2*time.Second, p.Target("payments", "").CallTimeout)
	assert.Equal(t, 30*time.Second, p.Target("payments", "default").CallTimeout)
	assert.Equal(t, 3*time.Minute, p.Target("stock", "").CallTimeout)

	assert.ErrorIs(t, p.Target("a.b", "").Err, planner.ErrInvalidSubject)
	assert.ErrorIs(t, p.Target("stock", "nowhere").Err, planner.ErrInvalidConfig)
}

// It is not parallel, since allocations are counted for the whole process.
func TestARepeatedTargetDoesNotAllocate(t *testing.T) {
	p := plannerFor(t, bareService)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		p.Target("orders", "").Destination(plan.KindSchedule, "a")
		p.Target("payments", "default").Destination(plan.KindEvent, "a")
	}))
}

func TestTargetsAreNotKeptWithoutBound(t *testing.T) {
	t.Parallel()
	p := plannerFor(t, bareService)
	first := p.Target("payments", "")
	for i := range 2000 {
		p.Target("tenant"+strconv.Itoa(i), "")
	}
	assert.NotSame(t, first, p.Target("payments", ""))
	assert.Equal(t, first, p.Target("payments", ""))
}

func TestATemplateIsAPatternThatIsHandledOrDeclared(t *testing.T) {
	t.Parallel()
	p := plannerFor(t, bareService+"targets: {payments: {events: {patterns: [due.*]}, broadcast: {patterns: [rate.*]}}}")
	templates := handle(p, event("order.*")).Templates()
	assert.Equal(t, "order.*", templates.Find("orders", plan.KindEvent, "order.1"))
	assert.Equal(t, "due.*", templates.Find("payments", plan.KindEvent, "due.1"))
	assert.Equal(t, "rate.*", templates.Find("stock", plan.KindBroadcast, "rate.1"))
	assert.Empty(t, templates.Find("stock", plan.KindEvent, "due.1"))
}
