package ownership_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
	"github.com/jetbind/jetbind/schedule"
)

// everyFeature is a service that handles each kind, and sends each to itself and to billing.
type everyFeature struct {
	management, rpcMode string
	severalFilters      bool
}

const (
	notice  jetstream.Broadcast[string] = "notice"
	report  jetstream.Recurring[string] = "report"
	invoice jetstream.Event[string]     = "invoice"
)

func (e everyFeature) yaml(name string) string {
	return fmt.Sprintf(`name: %s
provisioning: {management: %s}
dlq: {stream: {max_msg_size: 4KiB}}
rpc: {mode: %s}
events: {stream: {allow_msg_schedules: true}}
targets:
  orders: {events: {patterns: [invoice]}, broadcast: {patterns: [notice]}, ordered: {patterns: [ledger]}}
  billing: {events: {patterns: [invoice]}, rpc: {patterns: [quote]}, schedule: {patterns: [report]}}
`, name, e.management, e.rpcMode)
}

// register has the handlers note what they get, and dead-letter "poison".
func (e everyFeature) register(m *jetstream.Module, seen *e2e.Journal[string]) *jetstream.Module {
	note := func(_ context.Context, msg *jetstream.Message[string]) error {
		if msg.Data == "poison" {
			return jetstream.DeadLetter(errors.New("poison"))
		}
		seen.Add(msg.Data)
		return nil
	}
	e2e.Quote.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return msg.Data, nil })
	invoice.Handle(m, note, jetstream.WithMeta("meta"))
	notice.Handle(m, note)
	e2e.Ledger.Handle(m, note)
	report.Handle(m, note)
	report.Declare(m, schedule.Spec{When: "@every 1s", TickTTL: time.Minute}, "tick")
	if e.severalFilters {
		jetstream.Event[string]("other").Handle(m, note)
		jetstream.Ordered[string]("other").Handle(m, note)
	}
	return m
}

func (e everyFeature) plan(t *testing.T, name string) plan.Plan {
	cfg, err := jetstream.ParseConfig([]byte(e.yaml(name) + "servers: [127.0.0.1]"))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	needs, err := e.register(m, nil).Plan()
	require.NoError(t, err)
	return needs
}

func (e everyFeature) permissions(t *testing.T) natsconf.Permissions {
	needs := e.plan(t, "orders")
	return natsconf.PermissionsFor(needs, needs.Connections[0], natsconf.Options{Callers: []string{"billing"}})
}

// run uses every feature as a user with the given block of the server's config.
// It returns the server's first complaint, or else the first failure.
func (e everyFeature) run(t *testing.T, permissions string, serverConfig ...string) error {
	w := e2e.NewWorld(t, append(serverConfig, "no_auth_user: admin",
		"authorization {users: [{user: admin, password: a}, {user: service, password: s,\n"+permissions+"}]}")...)
	w.Needs(14)
	billing := e.register(w.Module(everyFeature{management: "auto", rpcMode: e.rpcMode}.yaml("billing"), func(cfg *jetstream.Config) {
		cfg.Targets = nil
	}), new(e2e.Journal[string]))
	if e.management == "manual" {
		w.ApplyExport(e.plan(t, "orders").Connections[0])
	}
	w.Start(billing)

	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	nc, err := nats.Connect(w.URL(), nats.UserInfo("service", "s"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { fail(err) }))
	require.NoError(t, err)
	defer nc.Close()
	var seen e2e.Journal[string]
	m := e.register(w.Module(e.yaml("orders"), func(cfg *jetstream.Config) {
		cfg.Servers, cfg.Conn, cfg.ShutdownTimeout = nil, nc, 5*time.Second
	}), &seen)

	ctx, cancel := context.WithTimeout(ctx, e2e.Patience)
	defer cancel()
	err = useEveryFeature(ctx, w, m, billing, &seen)
	err = errors.Join(err, m.Stop(t.Context()), nc.Flush())
	if errors.Is(nc.LastError(), nats.ErrPermissionViolation) {
		return nc.LastError()
	}
	return err
}

func useEveryFeature(ctx context.Context, w *e2e.World, m, billing *jetstream.Module, seen *e2e.Journal[string]) (err error) {
	try := func(_ any, failure error) { err = errors.Join(err, failure) }
	await := func(want ...string) {
		for err == nil && slices.ContainsFunc(want, func(data string) bool { return !slices.Contains(seen.All(), data) }) {
			if !backoff.Sleep(ctx, 10*time.Millisecond) {
				try(nil, fmt.Errorf("only %v arrived: %w", seen.All(), context.Cause(ctx)))
			}
		}
	}
	err = m.Start(ctx)
	if err != nil {
		return err
	}
	self, peer := m.Target("orders"), m.Target("billing")
	for _, to := range []jetstream.Target{self, peer} {
		try(invoice.Publish(ctx, to, "event"))
		try(invoice.Publish(ctx, to, "later", jetstream.After(50*time.Millisecond)))
		try(invoice.Publish(ctx, to, "never", jetstream.After(time.Hour), jetstream.WithKey("k")))
		try(nil, invoice.Cancel(ctx, to, "k"))
	}
	try(invoice.Publish(ctx, self, "poison"))
	try(notice.Publish(ctx, self, "broadcast"))
	try(e2e.Ledger.Publish(ctx, self, "poison", jetstream.WithHeader("x-padding", strings.Repeat("x", 5000))))
	try(e2e.Ledger.Publish(ctx, self, "ordered"))
	try(nil, report.Set(ctx, peer, "id", schedule.Spec{When: "@daily"}, "tick"))
	try(report.List(ctx, peer))
	try(nil, report.Cancel(ctx, peer, "id"))
	try(e2e.Quote.Call(ctx, peer, 1))
	try(e2e.Quote.Call(ctx, billing.Target("orders"), 1))
	await("event", "later", "broadcast", "ordered", "tick")

	// A second start replays the ordered poison, whose letter in parts is then a duplicate.
	try(nil, m.Stop(ctx))
	try(nil, m.Start(ctx))
	try(e2e.Ledger.Publish(ctx, self, "after the replay"))
	await("after the replay")
	if err == nil {
		assert.Len(w.T, w.DeadLetters(m), 2)
		assert.Empty(w.T, m.Health().Connections[0].Findings)
	}
	return err
}

func TestEveryFeatureWorksOnTheExportedPermissions(t *testing.T) {
	t.Parallel()
	for _, e := range []everyFeature{
		{management: "manual", rpcMode: "core"}, {management: "manual", rpcMode: "jetstream", severalFilters: true},
		{management: "auto", rpcMode: "jetstream"}, {management: "auto", rpcMode: "core", severalFilters: true},
	} {
		t.Run(fmt.Sprint(e), func(t *testing.T) {
			t.Parallel()
			block := e.permissions(t).String()
			if e.severalFilters {
				text, err := e.permissions(t).MarshalJSON()
				require.NoError(t, err)
				block = "permissions: " + string(text)
			}
			assert.NoError(t, e.run(t, block))
		})
	}
}

// isForRareUse reports whether only a leaf link or a full stream calls for a
// permission. exported_upkeep_test.go covers those.
func isForRareUse(permission string) bool {
	return strings.Contains(permission, ".DIRECT.GET.") || strings.Contains(permission, ".CONSUMER.LIST.") ||
		permission == "$JS.API.STREAM.INFO.billing__microservice_sched-stream"
}

func TestEachExportedPermissionIsNeeded(t *testing.T) {
	t.Parallel()
	e := everyFeature{management: "manual", rpcMode: "jetstream"}
	all := e.permissions(t)
	for _, missing := range slices.Concat(all.Publish, all.Subscribe) {
		if isForRareUse(missing) {
			continue
		}
		t.Run(missing, func(t *testing.T) {
			t.Parallel()
			without := func(list []string) []string {
				return slices.DeleteFunc(slices.Clone(list), func(s string) bool { return s == missing })
			}
			var serverConfig []string
			if strings.HasPrefix(missing, "$JS.ACK.*") {
				e2e.NewWorld(t).Needs(14)
				serverConfig = []string{"feature_flags {js_ack_fc_v2: true}"}
			}
			fewer := natsconf.Permissions{Publish: without(all.Publish), Subscribe: without(all.Subscribe)}
			assert.ErrorIs(t, e.run(t, fewer.String(), serverConfig...), nats.ErrPermissionViolation)
		})
	}
}
