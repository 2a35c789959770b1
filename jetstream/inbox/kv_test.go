package inbox_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func openKV(t *testing.T, s *jetstreamtest.Server, cfg inbox.KVConfig) *inbox.KV {
	t.Helper()
	box, err := inbox.OpenKV(t.Context(), s.Conn(), cfg)
	require.NoError(t, err)
	return box
}

func counting(runs *atomic.Int32) func(context.Context, *message) error {
	return func(context.Context, *message) error {
		runs.Add(1)
		return nil
	}
}

func TestKVRunsConcurrentDuplicatesOncePerScope(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	var runs atomic.Int32
	var replicas sync.WaitGroup
	for _, scope := range []string{"billing", "audit"} {
		for range 16 {
			handle := inbox.KVHandler(openKV(t, s, inbox.KVConfig{Scope: scope}), byID, counting(&runs))
			replicas.Go(func() { assert.NoError(t, handle(t.Context(), paying("a"))) })
		}
	}
	replicas.Wait()
	assert.EqualValues(t, 2, runs.Load())
}

func TestKVRecordsNoKeyOfAFailure(t *testing.T) {
	t.Parallel()
	box := openKV(t, jetstreamtest.NewServer(t), inbox.KVConfig{Scope: "billing", Lease: time.Hour})
	handle := func(fn func(context.Context, *message) error) error {
		return inbox.KVHandler(box, byID, fn)(t.Context(), paying("a"))
	}
	require.ErrorIs(t, handle(func(context.Context, *message) error { return errDeclined }), errDeclined)
	require.Panics(t, func() { _ = handle(func(context.Context, *message) error { panic("boom") }) })
	var runs atomic.Int32
	require.NoError(t, handle(counting(&runs)))
	assert.EqualValues(t, 1, runs.Load())
}

func TestKVTakesOverTheClaimOfADeadHandler(t *testing.T) {
	t.Parallel()
	box := openKV(t, jetstreamtest.NewServer(t), inbox.KVConfig{Scope: "billing", Lease: time.Second})
	inside, revive := make(chan struct{}), make(chan struct{})
	dead := start(func() error {
		return inbox.KVHandler(box, byID, func(context.Context, *message) error {
			close(inside)
			<-revive
			return errDeclined
		})(t.Context(), paying("a"))
	})
	<-inside
	var runs atomic.Int32
	handle := inbox.KVHandler(box, byID, counting(&runs))
	require.Eventually(t, func() bool { // no attempt lasts as long as the lease
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		return handle(ctx, paying("a")) == nil
	}, patience, tick)
	close(revive)
	require.ErrorIs(t, <-dead, errDeclined)
	require.NoError(t, handle(t.Context(), paying("a")))
	assert.EqualValues(t, 1, runs.Load(), "the late release must not undo the record")
}

func TestKVKeysExpireAndABucketMustKeepThemLongEnough(t *testing.T) {
	t.Parallel()
	s := jetstreamtest.NewServer(t)
	_, err := inbox.OpenKV(t.Context(), s.Conn(), inbox.KVConfig{Scope: "billing", Management: jetstream.Manual})
	require.ErrorContains(t, err, "bucket not found")

	var runs atomic.Int32
	handle := inbox.KVHandler(openKV(t, s, inbox.KVConfig{Scope: "billing", Retention: time.Second}), byID, counting(&runs))
	require.Eventually(t, func() bool { return handle(t.Context(), paying("a")) == nil && runs.Load() == 2 }, patience, tick)
	_, err = inbox.OpenKV(t.Context(), s.Conn(), inbox.KVConfig{Scope: "billing"})
	assert.ErrorContains(t, err, "keeps keys for 1s")
}

func TestKVWorksOnTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	node, err := testbed.NewNode(t.TempDir(), "solo", `no_auth_user: mailer
authorization { users: [{user: mailer, password: secret, permissions: {publish: [
  "$KV.jetbind_inbox.>", "$JS.API.STREAM.INFO.KV_jetbind_inbox", "$JS.API.DIRECT.GET.KV_jetbind_inbox.>",
  "$JS.API.INFO", "$JS.API.STREAM.CREATE.KV_jetbind_inbox"]}}] }`)
	require.NoError(t, err)
	t.Cleanup(node.Stop)
	require.NoError(t, node.Start())
	var runs atomic.Int32
	handle := inbox.KVHandler(openKV(t, jetstreamtest.Connect(t, node.URL()), inbox.KVConfig{Scope: "mailer"}), byID, counting(&runs))
	for range 2 {
		require.NoError(t, handle(t.Context(), paying("a")))
	}
	assert.EqualValues(t, 1, runs.Load())
}
