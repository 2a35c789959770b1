package topics_test

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/natsconf"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// chargingPlan returns the plan of the service that [startCharging] starts.
func chargingPlan(t *testing.T, yaml string) (plan.Plan, error) {
	t.Helper()
	cfg, err := jetstream.ParseConfig([]byte("name: orders\nservers: [unused]\n" + yaml))
	require.NoError(t, err)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	m.Publishes(placed)
	placed.Subscribe(m, "charge", new(firstFails).handle)
	return m.Plan()
}

// newWorldFor has the users "service" and "desk", with the permissions that are exported for them.
func newWorldFor(t *testing.T, service plan.Plan) *e2e.World {
	t.Helper()
	desk, err := dlq.Config{}.Plan(service)
	require.NoError(t, err)
	user := func(name string, p plan.Plan) string {
		return "{user: " + name + ", password: secret,\n" + natsconf.PermissionsFor(p, p.Connections[0], natsconf.Options{}).String() + "}"
	}
	return e2e.NewWorld(t, "no_auth_user: admin",
		"authorization {users: [{user: admin, password: a}, "+user("service", service)+", "+user("desk", desk)+"]}")
}

func TestWhoHasARetryQueue(t *testing.T) {
	t.Parallel()
	const manual = "provisioning: {management: manual}\n"
	for yaml, want := range map[string]string{
		"":                                      "auto, optional",
		"retry_queue: true":                     "auto",
		"retry_queue: false":                    "none",
		"dlq: false":                            "none",
		"dlq: {management: manual}":             "none",
		manual + "dlq: true":                    "none",
		manual + "dlq: true\nretry_queue: true": "manual",
	} {
		needs, err := chargingPlan(t, yaml)
		require.NoError(t, err)
		queue, exists := needs.Connections[0].Stream(retryQueue)
		got := string(queue.Management)
		switch {
		case !exists:
			got = "none"
		case queue.Optional:
			got += ", optional"
		}
		assert.Equal(t, want, got, yaml)
	}

	_, err := chargingPlan(t, manual+"retry_queue: true")
	assert.ErrorContains(t, err, "retry_queue: it needs the DLQ")
	_, err = chargingPlan(t, "retry_queue: {stream: {name: orders}}")
	assert.ErrorContains(t, err, "the retry queue needs one of its own")
}

func TestExportsCoverARetryUnderManual(t *testing.T) {
	t.Parallel()
	const yaml = "provisioning: {management: manual}\ndlq: true\nretry_queue: {stream: {name: RETRIES}}\n"
	needs, err := chargingPlan(t, yaml)
	require.NoError(t, err)
	w := newWorldFor(t, needs)
	w.ApplyExport(needs.Connections[0])
	login := func(user string) *nats.Conn {
		nc, err := nats.Connect(w.URL(), nats.UserInfo(user, "secret"))
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
	nc := login("service")
	var f firstFails
	var valve jetstream.Valve
	start := func() *jetstream.Module {
		m := w.Module(yaml, func(cfg *jetstream.Config) { cfg.Servers, cfg.Conn = nil, nc })
		m.Publishes(placed)
		placed.Subscribe(m, "charge", f.handle, jetstream.WithValve(&valve))
		w.Start(m)
		return m
	}
	m := start()
	assert.Empty(t, m.Health().Connections[0].Findings)
	publish(t, m, placed, 1)
	desk, err := dlq.Open(t.Context(), login("desk"), dlq.Config{})
	require.NoError(t, err)
	defer desk.Close()
	w.AwaitCases(desk, 1)

	valve.Pause()
	assert.Equal(t, dlq.Tally{Selected: 1, Done: 1}, w.Act(desk.Retry, openCases))
	e2e.Eventually(t, "the service has the retry", func() bool { return w.Consumer("RETRIES", retryConsumer).NumAckPending == 1 })
	require.NoError(t, m.Stop(t.Context())) // which puts the retry back
	valve.Resume()
	m = start()

	assert.Equal(t, 1, f.retries.Await(t, 1)[0].Attempt)
	require.NoError(t, errors.Join(m.Stop(t.Context()), nc.Flush(), nc.LastError()))
}

func TestServiceBootsWithoutARetryQueueThatItCannotHave(t *testing.T) {
	t.Parallel()
	const small = "provisioning: {strict: true}\ndlq: {stream: {max_bytes: 2MiB}}\ntopics: {orders: {stream: {max_bytes: 2MiB}}}\n"
	asAdmin := func(*jetstream.Config) {}
	for name, c := range map[string]struct {
		world func(*testing.T) *e2e.World
		login func(*jetstream.Config)
	}{
		"permissions that were exported without it": {login: e2e.AsLimitedUser, world: func(t *testing.T) *e2e.World {
			earlier, err := chargingPlan(t, small+"retry_queue: false")
			require.NoError(t, err)
			return newWorldFor(t, earlier)
		}},
		"a full account": {login: asAdmin, world: func(t *testing.T) *e2e.World {
			return e2e.NewWorld(t, "no_auth_user: admin", "accounts {A {jetstream {max_file: 8MB}, users: [{user: admin, password: a}]}}")
		}},
		"a full server": {login: asAdmin, world: func(t *testing.T) *e2e.World {
			return e2e.NewWorld(t, "jetstream {store_dir: $STORE, max_file: 8MB}")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := c.world(t)
			var got e2e.Recorder[int]
			service := func(yaml string) *jetstream.Module {
				m := w.Module(yaml, c.login)
				m.Publishes(placed)
				placed.Subscribe(m, "charge", got.Handle)
				return m
			}
			m := service(small)
			w.Start(m)
			publish(t, m, placed, 1)
			got.Await(t, 1)

			h := m.Health()
			assert.True(t, h.Ready && !h.Degraded, h.Connections[0].Reason)
			require.Len(t, h.Connections[0].Findings, 1)
			assert.Equal(t, binder.CodeRetryQueueUnavailable, h.Connections[0].Findings[0].Code)
			assert.ErrorContains(t, service(small+"retry_queue: true").Start(t.Context()), retryQueue)
		})
	}
}
