package inbox_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// formerBucket is what the first release created by default.
func formerBucket(name string) natsjs.KeyValueConfig {
	return natsjs.KeyValueConfig{Bucket: name, TTL: 30 * 24 * time.Hour, MaxBytes: 256 << 20}
}

func TestKVBucketHasThreeReplicasOnACluster(t *testing.T) {
	t.Parallel()
	nodes, err := testbed.NewCluster(t.TempDir(), `no_auth_user: mailer
authorization { users: [{user: mailer, password: secret, permissions: {publish: {deny: "$JS.API.STREAM.UPDATE.KV_guarded"}}}] }`)
	for _, node := range nodes {
		t.Cleanup(node.Stop)
	}
	require.NoError(t, err)
	require.NoError(t, testbed.Found(nodes...))
	s := jetstreamtest.Connect(t, nodes[0].URL())
	js, err := natsjs.New(s.Conn())
	require.NoError(t, err)
	replicasOf := func(bucket string) int {
		stream, err := js.Stream(t.Context(), "KV_"+bucket)
		require.NoError(t, err)
		return stream.CachedInfo().Config.Replicas
	}

	var effects atomic.Int32
	handle := inbox.KVHandler(openKV(t, s, inbox.KVConfig{Scope: "mailer"}), byID, counting(&effects))
	assert.Equal(t, 3, replicasOf("jetbind_inbox"))
	// A replica that lags behind may answer a read, which must not let a duplicate run.
	var duplicates sync.WaitGroup
	for i := range 200 {
		duplicates.Go(func() { assert.NoError(t, handle(t.Context(), paying(fmt.Sprint(i/8)))) })
	}
	duplicates.Wait()
	assert.EqualValues(t, 25, effects.Load())

	openKV(t, s, inbox.KVConfig{Scope: "mailer", Bucket: "single", Replicas: 1})
	assert.Equal(t, 1, replicasOf("single"))

	// A bucket with the former defaults is moved, with its keys.
	_, err = js.CreateKeyValue(t.Context(), formerBucket("former"))
	require.NoError(t, err)
	var runs atomic.Int32
	for _, step := range []struct {
		mode     jetstream.ManagementMode
		replicas int
	}{{jetstream.Manual, 1}, {jetstream.Auto, 3}} {
		box := openKV(t, s, inbox.KVConfig{Scope: "mailer", Bucket: "former", Management: step.mode})
		require.NoError(t, inbox.KVHandler(box, byID, counting(&runs))(t.Context(), paying("a")))
		assert.Equal(t, step.replicas, replicasOf("former"))
	}
	assert.EqualValues(t, 1, runs.Load())

	// A user who may not move it goes on with it as it is.
	_, err = js.CreateKeyValue(t.Context(), formerBucket("guarded"))
	require.NoError(t, err)
	var log bytes.Buffer
	openKV(t, s, inbox.KVConfig{Scope: "mailer", Bucket: "guarded", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	assert.Equal(t, 1, replicasOf("guarded"))
	assert.Contains(t, log.String(), "STREAM.UPDATE.KV_guarded")
}

func TestKVRefusesABucketThatWouldFailEveryMessage(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	for _, cfg := range []inbox.KVConfig{{Scope: "a", MaxBytes: 256}, {Scope: "a", Replicas: -1}, {Scope: "a", Replicas: 6}} {
		_, err := inbox.OpenKV(t.Context(), s.Conn(), cfg)
		assert.ErrorIs(t, err, jetstream.ErrInvalidConfig)
	}
	js, err := natsjs.New(s.Conn())
	require.NoError(t, err)
	for want, bucket := range map[string]natsjs.KeyValueConfig{
		"raise its max_msg_size": {Bucket: "narrow", MaxValueSize: 16},
		"raise its max_bytes":    {Bucket: "small", MaxBytes: 100},
	} {
		_, err = js.CreateKeyValue(t.Context(), bucket)
		require.NoError(t, err)
		_, err = inbox.OpenKV(t.Context(), s.Conn(), inbox.KVConfig{Scope: "a", Bucket: bucket.Bucket})
		assert.ErrorContains(t, err, want)
	}

	_, err = js.CreateKeyValue(t.Context(), natsjs.KeyValueConfig{Bucket: "least", MaxValueSize: 128, MaxBytes: 1024})
	require.NoError(t, err)
	var runs atomic.Int32
	handle := inbox.KVHandler(openKV(t, s, inbox.KVConfig{Scope: "a", Bucket: "least"}), byID, counting(&runs))
	assert.NoError(t, handle(t.Context(), paying("a")))
}
