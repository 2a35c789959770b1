package ownership_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

// documentedAccounts returns the manual's block of the server's config.
func documentedAccounts(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/bring-your-own-infrastructure.md")
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(page), "```conf\n")
	require.True(t, found, "the page has no server config")
	block, _, _ := strings.Cut(rest, "```")
	return block
}

func TestEveryKindWorksThroughTheDocumentedAccountImports(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t, "PLATFORM_PASSWORD: p", "ORDERS_PASSWORD: o", "no_auth_user: platform", documentedAccounts(t))
	w.Needs(14)
	e := everyFeature{management: "manual", rpcMode: "jetstream"}
	w.ApplyExport(e.plan(t, "orders").Connections[0])
	want := []string{"later", "broadcast", "ordered", "tick"}
	for i := range 30 { // a backlog, so that one pull has many replies
		want = append(want, strconv.Itoa(i))
		w.PublishRaw(e2e.EventPrefix+string(invoice), strconv.Quote(strconv.Itoa(i)), nil)
	}

	nc, err := nats.Connect(w.URL(), nats.UserInfo("orders", "o"))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	var seen e2e.Journal[string]
	m := e.register(w.Module(e.yaml("orders"), func(cfg *jetstream.Config) {
		cfg.Servers, cfg.Conn = nil, nc
		delete(cfg.Targets, "billing")
	}), &seen)
	w.Start(m)

	ctx, self := t.Context(), m.Target("orders")
	sent := func(_ any, err error) { require.NoError(t, err) }
	sent(invoice.Publish(ctx, self, "poison"))
	sent(invoice.Publish(ctx, self, "later", jetstream.After(50*time.Millisecond)))
	sent(notice.Publish(ctx, self, "broadcast"))
	sent(e2e.Ledger.Publish(ctx, self, "ordered"))
	sent(e2e.Quote.Call(ctx, self, 1))
	e2e.Eventually(t, "every message is handled", func() bool {
		handled := seen.All()
		return !slices.ContainsFunc(want, func(data string) bool { return !slices.Contains(handled, data) })
	})
	e2e.Eventually(t, "every event is acked", func() bool { return w.Stream(e2e.EventStream).State.Msgs == 0 })

	letters := w.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.JSONEq(t, `"poison"`, string(letters[0].Data))
	assert.EqualValues(t, 32, w.Consumer(e2e.EventStream, e2e.EventConsumer).Delivered.Consumer, "no delivery is lost on the way")
	assert.EqualValues(t, 1, w.Stream("KV_handler_registry").State.Msgs)
	health := m.Health().Connections[0]
	assert.Empty(t, health.Findings)
	for _, loop := range health.Loops {
		assert.Empty(t, loop.Warning, loop.Kind)
	}
	requireAdvisoriesReach(w, nc)
}

// requireAdvisoriesReach has a consumer of the platform's use up a message's deliveries.
func requireAdvisoriesReach(w *e2e.World, nc *nats.Conn) {
	t := w.T
	advisories, err := nc.SubscribeSync(wire.MaxDeliveries + e2e.DLQStream + ".absent")
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	consumer, err := w.JS.CreateConsumer(t.Context(), e2e.DLQStream, natsjs.ConsumerConfig{Durable: "absent", MaxDeliver: 1, AckWait: 50 * time.Millisecond})
	require.NoError(t, err)
	_, err = consumer.Next()
	require.NoError(t, err)
	_, err = advisories.NextMsg(e2e.Patience)
	require.NoError(t, err)
}
