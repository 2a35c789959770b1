package console_test

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
)

// openShop starts a log with three subscriptions: one in two partitions that keeps up,
// one behind a shut valve, and one that is paused on the server.
func (s *site) openShop() {
	const placed jetstream.Topic[int] = "orders.placed"
	ignore := func(context.Context, *jetstream.Message[int]) error { return nil }
	orders := s.world.Module("name: orders\ntopics: {orders: {keep: 1ms}}")
	orders.Publishes(placed)
	s.Start(orders)
	var valve jetstream.Valve
	valve.Pause()
	payments := s.world.Module("name: payments\nsubscriptions: {ledger: {partitions: 2}}")
	placed.Subscribe(payments, "ledger", ignore, jetstream.OrderBy(func(msg *jetstream.Message[int]) string { return msg.Subject }))
	placed.Subscribe(payments, "charge", ignore, jetstream.WithValve(&valve))
	placed.Subscribe(payments, "refund", ignore)
	s.Start(payments)
	_, err := placed.Publish(s.t.Context(), orders.Self(), 1)
	require.NoError(s.t, err)
	require.NoError(s.t, payments.WaitCaughtUp(s.t.Context(), "refund"))
	_, err = s.world.JS.PauseConsumer(s.t.Context(), "orders", "payments_refund", time.Now().Add(time.Hour))
	require.NoError(s.t, err)
}

func TestLagShowsGatesHoldersAndWhoHoldsALogBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.world.Needs(11)
	s.openShop()
	markup := regexp.MustCompile(`<[^>]*>`)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		_, page := s.request("lag", nil)
		var rows []string
		for row := range strings.SplitSeq(page, "<tr>") {
			rows = append(rows, strings.Join(strings.Fields(markup.ReplaceAllString(row, " ")), " "))
		}
		text := strings.Join(rows, "\n")
		for _, want := range []string{
			`payments · charge .* not-pulling .* holds the log back`,
			`payments · ledger , partition 1 of 2 .* Held by \S+/.*\n.*payments · ledger , partition 2 of 2 .* Held by \S+/`,
			`payments · refund .* paused on the server until`,
			`orders held back by payments_charge`,
		} {
			assert.Regexp(t, want, text)
		}
		assert.Equal(t, 1, strings.Count(text, "holds the log back"))
	}, e2e.Patience, 50*time.Millisecond)
}
