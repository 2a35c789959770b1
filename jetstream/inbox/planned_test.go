package inbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/provisioning/natsconf"
)

// mailer returns a service whose one handler is behind a planned inbox.
func mailer(t *testing.T, cfg jetstream.Config, kv inbox.KVConfig, fn func(context.Context, *message) error) *jetstream.Module {
	t.Helper()
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	kv.Scope = "mailer"
	box, err := inbox.NewKV(m, kv)
	require.NoError(t, err)
	paid.Handle(m, inbox.KVHandler(box, byID, fn))
	return m
}

func TestPlannedKVWorksOnTheExportedPermissions(t *testing.T) {
	t.Parallel()
	var runs, acks atomic.Int32
	service := func(mode jetstream.ManagementMode, url string) *jetstream.Module {
		cfg := jetstream.Config{Name: "mailer", Servers: []string{url}, Provisioning: jetstream.ProvisioningConfig{Management: mode}}
		m := mailer(t, cfg, inbox.KVConfig{}, counting(&runs))
		m.Observe(jetstream.Hooks{
			OnError: func(_ string, err error) { assert.NotErrorIs(t, err, nats.ErrPermissionViolation) },
			OnResult: func(r jetstream.Result) {
				assert.Equal(t, jetstream.Acked, r.Outcome, r.Err)
				acks.Add(1)
			},
		})
		return m
	}
	modes := []jetstream.ManagementMode{jetstream.Auto, jetstream.Manual}
	users := "{user: admin, password: a}\n"
	for _, mode := range modes {
		p, err := service(mode, "127.0.0.1").Plan()
		require.NoError(t, err)
		users += "{user: " + string(mode) + ", password: s,\n" + natsconf.PermissionsFor(p, p.Connections[0], natsconf.Options{}).String() + "}\n"
	}
	node, err := testbed.NewNode(t.TempDir(), "solo", "no_auth_user: admin\nauthorization {users: ["+users+"]}")
	require.NoError(t, err)
	t.Cleanup(node.Stop)
	require.NoError(t, node.Start())
	admin := jetstreamtest.Connect(t, node.URL()).Conn()

	// The Auto service creates the bucket, and the Manual one finds the key there. Each starts twice.
	for _, mode := range modes {
		m := service(mode, "nats://"+string(mode)+":s@"+node.Address())
		for range 2 {
			require.NoError(t, m.Start(t.Context()))
			before := acks.Load()
			_, err = admin.Request("mailer__microservice.ev.paid", []byte(`{"ID": "a"}`), patience)
			require.NoError(t, err)
			require.Eventually(t, func() bool { return acks.Load() > before }, patience, tick)
			require.NoError(t, m.Stop(t.Context()))
		}
	}
	assert.EqualValues(t, 1, runs.Load())
}

func TestPlannedKVStopsABootOnABucketThatIsMissingOrForgetful(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	m := mailer(t, s.Config("mailer"), inbox.KVConfig{Management: jetstream.Manual}, counting(new(atomic.Int32)))
	require.ErrorContains(t, m.Start(t.Context()), "stream-missing: stream KV_jetbind_inbox")

	js, err := natsjs.New(s.Conn())
	require.NoError(t, err)
	_, err = js.CreateKeyValue(t.Context(), natsjs.KeyValueConfig{Bucket: "jetbind_inbox", TTL: time.Hour})
	require.NoError(t, err)
	assert.ErrorContains(t, m.Start(t.Context()), "bucket-unusable")
}

func TestPlannedKVReportsItsMistakes(t *testing.T) {
	t.Parallel()
	cfg := jetstream.Config{Name: "mailer", Servers: []string{"127.0.0.1"}}
	for want, kv := range map[string]inbox.KVConfig{
		`connection "edge" is not one of`: {Connection: "edge"},
		"its name is not valid":           {Bucket: "a.b"},
		"the handler registry":            {Bucket: "handler_registry"},
	} {
		_, err := mailer(t, cfg, kv, counting(new(atomic.Int32))).Plan()
		require.ErrorIs(t, err, jetstream.ErrInvalidConfig)
		assert.ErrorContains(t, err, want)
	}
	_, err := inbox.NewKV(nil, inbox.KVConfig{Scope: "mailer"})
	assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
}
