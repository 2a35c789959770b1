package planner_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/payload"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/schedule"
)

const (
	bareService = "name: orders\nservers: [127.0.0.1]\n"
	bound       = "provisioning: {management: manual}\n"
)

var (
	messageKinds = []plan.Kind{plan.KindCommand, plan.KindEvent, plan.KindBroadcast, plan.KindOrdered, plan.KindSchedule}
	hourly       = schedule.Spec{When: "@every 1h"}
)

func encodeNothing(payload.Codec) ([]byte, error) { return nil, nil }

func event(pattern string) planner.Handler {
	return planner.Handler{Kind: plan.KindEvent, Pattern: pattern}
}

func oneOfEachKind() []planner.Handler {
	var handlers []planner.Handler
	for _, kind := range messageKinds {
		handlers = append(handlers, planner.Handler{Kind: kind, Pattern: "a"})
	}
	return handlers
}

func parse(text string) (*planner.Planner, error) {
	var cfg jetstream.Config
	zeroed, err := planner.Parse(configfile.File([]byte(text)), &cfg, nil)
	if err != nil {
		return nil, err
	}
	return planner.New(cfg, zeroed)
}

func plannerFor(t *testing.T, text string) *planner.Planner {
	t.Helper()
	p, err := parse(text)
	require.NoError(t, err)
	return p
}

func handle(p *planner.Planner, handlers ...planner.Handler) *planner.Planner {
	for _, h := range handlers {
		p.Handle(h)
	}
	return p
}

func planOf(t *testing.T, p *planner.Planner) plan.Plan {
	t.Helper()
	whole, err := p.Plan()
	require.NoError(t, err)
	return whole
}

// planned returns the plan of a service with one connection, and the text in its config.
func planned(t *testing.T, text string, handlers ...planner.Handler) plan.Connection {
	t.Helper()
	return planOf(t, handle(plannerFor(t, bareService+text), handlers...)).Connections[0]
}
