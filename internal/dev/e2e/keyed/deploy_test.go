//go:build unix

package keyed_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// handlers are those of one version of a subscription, each with its OrderBy or with none.
type handlers map[jetstream.Topic[step]]jetstream.HandleOption

const (
	ran     jetstream.Topic[step] = "steps.ran"
	anyStep jetstream.Topic[step] = "steps.>"
)

func version(w *e2e.World, yaml string, of handlers, handle stepHandler) *jetstream.Module {
	m := w.Module(yaml)
	for topic, order := range of {
		topic.Subscribe(m, "ledger", handle, order)
	}
	return m
}

func TestADeployThatWouldMoveMessagesBetweenPartitionsIsRefused(t *testing.T) {
	w := newWorld(t)
	startWalker(w)
	var unordered jetstream.HandleOption
	byNumber := jetstream.OrderBy(func(msg *jetstream.Message[step]) string { return fmt.Sprint(msg.Data.N) })
	for name, deploy := range map[string]struct{ before, after handlers }{
		"changes":            {handlers{walked: byKey}, handlers{walked: byNumber}},
		"gains":              {handlers{walked: byKey, ran: unordered}, handlers{walked: byKey, ran: byKey}},
		"loses":              {handlers{anyStep: byKey, ran: byKey}, handlers{anyStep: byKey, ran: unordered}},
		"takes-from-another": {handlers{anyStep: byKey}, handlers{anyStep: byKey, ran: byNumber}},
		"leaves-to-another":  {handlers{anyStep: byKey, ran: byNumber}, handlers{anyStep: byKey}},
	} {
		yaml := "name: " + name + "\nsubscriptions: {ledger: {partitions: 2}}"
		old := version(w, yaml, deploy.before, new(trail).then(nil))
		w.Start(old)
		require.NoError(t, old.Stop(t.Context()))
		assert.Contains(t, refusal(t, version(w, yaml, deploy.after, new(trail).then(nil)), binder.CodeRepartition).Problem, "would move", name)
	}
}

func TestAnAddedHandlerMayHaveAnyKeyAndThenKeepsIt(t *testing.T) {
	w := newWorld(t)
	startWalker(w)
	var unordered jetstream.HandleOption
	for _, accepted := range []handlers{{walked: byKey}, {walked: byKey, ran: unordered}, {walked: byKey}} {
		w.Start(version(w, ledgerYAML, accepted, new(trail).then(nil)))
	}
	refusal(t, version(w, ledgerYAML, handlers{walked: byKey, ran: byKey}, new(trail).then(nil)), binder.CodeRepartition)
}

func byHeader(name string) jetstream.HandleOption {
	return jetstream.OrderBy(func(msg *jetstream.Message[step]) string { return msg.Header.Get(name) })
}

func TestAReplicaThatGivesStoredMessagesOtherKeysThanARunningOneIsRefused(t *testing.T) {
	w := newWorld(t)
	startWalker(w)
	var calls trail
	keyedBy := func(header string) *jetstream.Module {
		return version(w, ledgerYAML, handlers{walked: byHeader(header)}, calls.then(nil))
	}
	w.Start(keyedBy("tenant"))
	w.PublishRaw(string(walked), `{"Key":"a","N":1}`, nats.Header{"tenant": {"north"}, "account": {"42"}})
	calls.await(t, "a1#1")

	w.Start(keyedBy("tenant"))
	err := keyedBy("account").Start(t.Context())
	require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
	assert.ErrorContains(t, err, "gives message 1 on steps.walked another key")
}

func TestABootWaitsForTheKeysOfARunningReplicaThatIsSlowToAnswer(t *testing.T) {
	w := newWorld(t)
	startWalker(w)
	var calls trail
	slowLink := w.NewSeverableLink()
	old := w.Module(ledgerYAML, slowLink.Use)
	walked.Subscribe(old, "ledger", calls.then(nil), byHeader("tenant"))
	w.Start(old)
	w.PublishRaw(string(walked), `{"Key":"a","N":1}`, nats.Header{"tenant": {"north"}, "account": {"42"}})
	calls.await(t, "a1#1")
	_, err := slowLink.Toxics.AddToxicJson(strings.NewReader(`{"name": "slow", "type": "latency", "attributes": {"latency": 400}}`))
	require.NoError(t, err)

	err = version(w, ledgerYAML, handlers{walked: byHeader("account")}, calls.then(nil)).Start(t.Context())
	assert.ErrorContains(t, err, "gives message 1 on steps.walked another key")
}

func TestAReplicaWithoutTheHandlerMakesWayForOneThatHasIt(t *testing.T) {
	const added jetstream.Event[step] = "added"
	w := newWorld(t)
	var calls trail
	old := serve(w, "", calls.then(nil))
	sendEvents(w, "a1")
	calls.await(t, "a1#1")
	m := w.Module("")
	stepped.Handle(m, calls.then(nil), byKey)
	added.Handle(m, calls.then(nil), byKey)
	w.Start(m)
	e2e.AwaitLoopState(t, m, jetstream.LoopStandingBy)

	send(w, e2e.EventPrefix+string(added), "a2")
	sendEvents(w, "a3")
	w.WaitDrained(m)
	assert.Equal(t, "a1#1 a2#1 a3#1", calls.of("a"))

	require.NoError(t, m.Stop(t.Context()))
	sendEvents(w, "a4")
	w.WaitDrained(old)
	assert.Equal(t, "a1#1 a2#1 a3#1 a4#1", calls.of("a"), "the old one goes on after a rollback")
}

func TestAReplicaWaitsForTheOneThatHasWidenedItsConsumer(t *testing.T) {
	const yaml = "name: accounting"
	w := newWorld(t)
	startWalker(w)
	var calls trail
	old := version(w, yaml, handlers{walked: byKey}, calls.then(nil))
	w.Start(old)
	send(w, string(walked), "a1")
	calls.await(t, "a1#1")

	m := version(w, yaml, handlers{walked: byKey, ran: byKey}, calls.then(nil))
	needs, err := m.Plan()
	require.NoError(t, err)
	w.Provide(needs.Connections[0]) // as its boot does, some time before it can work
	send(w, string(ran), "a2")
	send(w, string(walked), "a3")
	e2e.Eventually(t, "the old replica says that it waits", func() bool {
		return slices.ContainsFunc(loops(old), func(l jetstream.LoopHealth) bool { return strings.Contains(l.Reason, "waits for a newer replica") })
	})
	w.Start(m)
	catchUp(t, m)
	assert.Equal(t, "a1#1 a2#1 a3#1", calls.of("a"))
}
