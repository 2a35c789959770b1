package ownership_test

import (
	"fmt"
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
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// priceService handles prices and invoices, and sends nothing.
type priceService struct {
	yaml string
	seen e2e.Recorder[string]
}

func (s *priceService) register(m *jetstream.Module) *jetstream.Module {
	exportedPrice.Handle(m, new(e2e.Recorder[int]).Handle)
	invoice.Handle(m, s.seen.Handle)
	return m
}

func (s *priceService) plan(t *testing.T) plan.Plan {
	cfg, err := jetstream.ParseConfig([]byte("name: orders\nservers: [127.0.0.1]\n" + s.yaml))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	needs, err := s.register(m).Plan()
	require.NoError(t, err)
	return needs
}

func (s *priceService) permissions(t *testing.T) natsconf.Permissions {
	needs := s.plan(t)
	return natsconf.PermissionsFor(needs, needs.Connections[0], natsconf.Options{})
}

// login is the server's config for the user of [asLimitedUser], with the exported permissions.
func (s *priceService) login(t *testing.T) string {
	return "no_auth_user: admin\nauthorization {users: [{user: admin, password: a}, {user: service, password: secret,\n" + s.permissions(t).String() + "}]}"
}

func (s *priceService) start(w *e2e.World) *jetstream.Module {
	m := s.register(w.Module(s.yaml, e2e.AsLimitedUser))
	w.Start(m)
	return m
}

func TestALogIsTrimmedOnTheExportedPermissions(t *testing.T) {
	t.Parallel()
	for _, schedules := range []bool{false, true} {
		t.Run(fmt.Sprint("schedules ", schedules), func(t *testing.T) {
			t.Parallel()
			s := &priceService{yaml: "broadcast: {keep: 0s}"}
			w := e2e.NewWorld(t, s.login(t))
			if schedules { // which another service has turned on
				w.Needs(12)
				other := &priceService{yaml: "name: billing\nbroadcast: {keep: 0s, stream: {allow_msg_schedules: true}}"}
				billing := other.register(w.Module(other.yaml))
				w.Start(billing)
				require.NoError(t, billing.Stop(t.Context()))
				require.NoError(t, w.JS.DeleteConsumer(t.Context(), "broadcast-stream", "billing__microservice_broadcast-consumer"))
			}
			s.start(w)
			w.PublishRaw("broadcast.price", "1", nil)
			e2e.Eventually(t, "the broadcast is trimmed", func() bool { return w.Stream("broadcast-stream").State.Msgs == 0 })
		})
	}
}

func TestOnlyALogThatAutoTrimsMayBePurged(t *testing.T) {
	t.Parallel()
	removals := func(management string) []string {
		return slices.DeleteFunc(everyFeature{management: management, rpcMode: "jetstream"}.permissions(t).Publish, func(subject string) bool {
			return !strings.Contains(subject, ".STREAM.PURGE.") && !strings.Contains(subject, ".DELETE.") || strings.Contains(subject, ".CONSUMER.")
		})
	}
	assert.Empty(t, removals("manual"))
	assert.ElementsMatch(t, []string{"$JS.API.STREAM.PURGE.broadcast-stream", "$JS.API.STREAM.MSG.DELETE.broadcast-stream"}, removals("auto"))
}

func TestABoundServiceNamesWhoHoldsAStreamBackOnTheExportedPermissions(t *testing.T) {
	t.Parallel()
	s := &priceService{yaml: "provisioning: {management: manual}\nbroadcast: {stream: {max_msgs: 5}}"}
	w := e2e.NewWorld(t, s.login(t))
	w.ApplyExport(s.plan(t).Connections[0])
	_, err := w.JS.CreateConsumer(t.Context(), "broadcast-stream", natsjs.ConsumerConfig{Durable: "retired"})
	require.NoError(t, err)
	for range 5 {
		w.PublishRaw("broadcast.price", "1", nil)
	}
	m := s.start(w)
	e2e.Eventually(t, "health names the consumer", func() bool {
		return slices.ContainsFunc(m.Health().Connections[0].Loops, func(l jetstream.LoopHealth) bool { return strings.Contains(l.Warning, "retired") })
	})
}

func TestAHolderCanBeWrittenAgainOnTheExportedPermissions(t *testing.T) {
	t.Parallel()
	s := &priceService{yaml: "provisioning: {management: manual}\nevents: {stream: {allow_msg_schedules: true}}"}
	w := e2e.NewWorld(t, s.login(t))
	w.Needs(12)
	w.ApplyExport(s.plan(t).Connections[0])
	sender := w.Module("name: shop")
	w.Start(sender)
	_, err := invoice.Publish(t.Context(), sender.Target("orders"), "later", jetstream.After(time.Hour))
	require.NoError(t, err)

	stream, err := w.JS.Stream(t.Context(), e2e.EventStream)
	require.NoError(t, err)
	holder, err := stream.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	_, err = e2e.LinkTo(t, w.URL(), "", nats.UserInfo("service", "secret")).Publish(t.Context(), &nats.Msg{Subject: holder.Subject})
	assert.NoError(t, err)
}

func TestALargeMessageIsRescuedAcrossALeafLinkOnTheExportedPermissions(t *testing.T) {
	t.Parallel()
	s := &priceService{yaml: "domain: hub\nprovisioning: {management: manual}\ndlq: {}\nevents: {consumer: {max_deliver: 1, ack_wait: 100ms}}"}
	p := e2e.NewDomainPair(t, 1, s.login(t))
	requireUnbroken := p.WatchLink(t)
	p.Hub.ApplyExport(s.plan(t).Connections[0])
	large := strconv.Quote(strings.Repeat("x", 850_000))
	p.Hub.PublishRaw(e2e.EventPrefix+string(invoice), large, nil)
	crashed, err := p.Hub.JS.Consumer(t.Context(), e2e.EventStream, e2e.EventConsumer)
	require.NoError(t, err)
	_, err = crashed.Next()
	require.NoError(t, err)
	e2e.Eventually(t, "its only delivery has run out", func() bool { return p.Hub.Consumer(e2e.EventStream, e2e.EventConsumer).NumAckPending == 0 })

	m := s.start(p.Edge)
	e2e.Eventually(t, "it has left its stream", func() bool { return p.Hub.Stream(e2e.EventStream).State.Msgs == 0 })
	letters := p.Hub.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.Len(t, letters[0].Data, len(large))
	requireUnbroken()
}
