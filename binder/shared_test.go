package binder_test

import (
	"testing"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// subscribe adds a second subscription to the site's stream, and returns it.
func (s *site) subscribe(name, pattern string) *plan.Subscription {
	added := *s.subscription
	added.Name, added.ConfigKey, added.Routes = name, "subscriptions."+name, []plan.Route{{Pattern: pattern}}
	added.Consumer = new(*added.Consumer)
	added.Consumer.Config.Durable, added.Consumer.Config.FilterSubjects = name, added.Subjects()
	s.connection.Subscriptions = append(s.connection.Subscriptions, added)
	s.subscription = &s.connection.Subscriptions[0]
	return &s.connection.Subscriptions[1]
}

func (s *site) onlyFinding(t *testing.T) binder.Finding {
	t.Helper()
	report := s.check()
	require.Len(t, report.Findings, 1, report.String())
	return report.Findings[0]
}

func TestEachSubscriptionOnAStreamIsJudgedByItsOwnRoutes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	billing := s.subscribe("billing", "invoice.*")
	f := s.onlyFinding(t)
	assert.Equal(t, binder.CodeConsumerMissing, f.Code)
	assert.Contains(t, f.Fix, "nats consumer add ORDERS billing")

	s.rivals = []natsjs.ConsumerConfig{billing.Consumer.Config}
	assert.Empty(t, s.check().Findings)

	s.rivals[0].FilterSubjects = []string{"ext.invoice.paid"}
	f = s.onlyFinding(t)
	assert.Equal(t, binder.CodeFilterUncovered, f.Code)
	assert.Equal(t, "billing", f.Consumer)
	assert.Equal(t, "ext.invoice.*", f.Wanted)
}

func TestAStreamMustCarryTheSubjectsOfAllItsSubscriptions(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.rivals = []natsjs.ConsumerConfig{s.subscribe("billing", "invoice.*").Consumer.Config}
	s.stream.Subjects = []string{"ext.order.>"}
	f := s.onlyFinding(t)
	assert.Equal(t, binder.CodeSubjectsUncovered, f.Code)
	assert.Equal(t, "ext.invoice.*, ext.user.*", f.Wanted)
}

func TestSubscriptionsMayOverlapOnALogButNotOnAWorkqueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.own()
	s.consumer = nil
	s.subscribe("audit", "order.*")
	f := s.onlyFinding(t)
	assert.Equal(t, binder.CodeFilterClaimed, f.Code)
	assert.Equal(t, "audit", f.Consumer)

	s.broadcast()
	s.stream.Metadata = s.planned.Config.Metadata
	assert.Empty(t, s.check().Findings)
}

func TestAStreamNeedsRoomForAllTheConsumersThatAreToCome(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.own()
	s.consumer, s.stream.MaxConsumers, s.state.Consumers = nil, 7, 6
	require.Empty(t, s.check().Findings)

	s.subscribe("billing", "invoice.*")
	f := s.onlyFinding(t)
	assert.Equal(t, binder.CodeLimitExceeded, f.Code)
	assert.Contains(t, f.Problem, "needs 2 more")
}

func TestAFixNamesTheSubscriptionsOwnConfigKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.own()
	s.stream.ConsumerLimits.MaxAckPending = 10
	s.subscribe("billing", "invoice.*").Consumer.Stated = []string{"max_ack_pending"}
	assert.Contains(t, s.onlyFinding(t).Fix, "subscriptions.billing.consumer.max_ack_pending")
}
