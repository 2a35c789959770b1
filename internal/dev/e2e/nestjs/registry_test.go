package nestjs_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	registryBucket = "handler_registry"
	registryStream = "KV_" + registryBucket
)

var registryEntry = map[string]string{"orders.ev.order.created": `{"method":"POST","path":"/orders"}`}

func announcingModule(w *e2e.World, yaml string) *jetstream.Module {
	m, handle := w.Module(yaml), new(e2e.Recorder[e2e.Order]).Handle
	e2e.OrderCreated.Handle(m, handle, jetstream.WithMeta(map[string]string{"method": "POST", "path": "/orders"}))
	return m
}

// readRegistry reads a bucket as any key-value client does.
func readRegistry(w *e2e.World, bucket string) map[string]string {
	entries := map[string]string{}
	kv, err := w.JS.KeyValue(w.T.Context(), bucket)
	if errors.Is(err, natsjs.ErrBucketNotFound) {
		return entries
	}
	require.NoError(w.T, err)
	keys, err := kv.ListKeys(w.T.Context())
	require.NoError(w.T, err)
	for key := range keys.Keys() {
		entry, err := kv.Get(w.T.Context(), key)
		if !errors.Is(err, natsjs.ErrKeyNotFound) {
			require.NoError(w.T, err)
			entries[key] = string(entry.Value())
		}
	}
	return entries
}

func awaitRegistryEntry(w *e2e.World, bucket string) {
	w.T.Helper()
	e2e.Eventually(w.T, "the handler is announced", func() bool { return assert.ObjectsAreEqual(registryEntry, readRegistry(w, bucket)) })
}

func TestRegistryIsWrittenAsNestWroteIt(t *testing.T) {
	t.Parallel()
	eachNestCase(t, (*nestCase).isRegistry, func(t *testing.T, w *e2e.World, c *nestCase) {
		if c.Nest.Meta == nil {
			w.Start(announcingModule(w, ""))
			got := w.Stream(registryStream).Config
			c.Streams[0].Metadata = got.Metadata
			assert.Equal(t, c.Streams[0], got)
			return
		}
		m, pattern, meta, handle := w.Module(""), c.Nest.Pattern.(string), jetstream.WithMeta(c.Nest.Meta), new(e2e.Recorder[any]).Handle
		switch strings.Fields(c.Name)[0] {
		case "event":
			jetstream.Event[any](pattern).Handle(m, handle, meta)
		case "broadcast":
			jetstream.Broadcast[any](pattern).Handle(m, handle, meta)
		case "ordered":
			jetstream.Ordered[any](pattern).Handle(m, handle, meta)
		case "rpc":
			jetstream.Command[any, any](pattern).Handle(m, func(context.Context, *jetstream.Message[any]) (any, error) { return 1, nil }, meta)
		}
		jetstream.Event[any]("without.meta").Handle(m, handle)
		w.Start(m)
		entries := readRegistry(w, registryBucket)
		assert.Len(t, entries, 1)
		assert.JSONEq(t, c.Wire[0].Body, entries[strings.TrimPrefix(c.Wire[0].Subject, "$KV."+registryBucket+".")])
	})
}

func TestRegistryKeysAreEscaped(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.Module("")
	for i, pattern := range []jetstream.Event[any]{"a.*", "a.>", "a.=2a", "b/c_D-1", "é:"} {
		pattern.Handle(m, new(e2e.Recorder[any]).Handle, jetstream.WithMeta(i))
	}
	w.Start(m)
	assert.Equal(t, map[string]string{
		"orders.ev.a.=2a": "0", "orders.ev.a.=3e": "1", "orders.ev.a.=3d2a": "2", "orders.ev.b/c_D-1": "3", "orders.ev.=c3=a9=3a": "4",
	}, readRegistry(w, registryBucket))
}

func TestRegistryEntryIsRenewedAndThenExpires(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := announcingModule(w, "registry: {ttl: 1s}")
	w.Start(m)
	e2e.Eventually(t, "the entry is renewed past its TTL", func() bool { return w.Stream(registryStream).State.LastSeq > 3 })
	awaitRegistryEntry(w, registryBucket)
	require.NoError(t, m.Stop(t.Context()))
	e2e.Eventually(t, "the entry has expired", func() bool { return w.Stream(registryStream).State.Msgs == 0 })
}

func TestRegistryHeals(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Start(announcingModule(w, "registry: {ttl: 1s}"))
	require.NoError(t, w.JS.DeleteKeyValue(t.Context(), registryBucket))
	awaitRegistryEntry(w, registryBucket)
	assert.Equal(t, time.Second, w.Stream(registryStream).Config.MaxAge)
}

func TestRegistryFollowsAShortenedTTL(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Start(announcingModule(w, "registry: {ttl: 6s}"))
	config := w.Stream(registryStream).Config
	config.MaxAge, config.Duplicates = 200*time.Millisecond, 200*time.Millisecond
	_, err := w.JS.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	// At the old pace, this many writes would outlast the test's patience.
	e2e.Eventually(t, "it renews at the new pace", func() bool { return w.Stream(registryStream).State.LastSeq > 13 })
}

func TestManualRegistryIsOnlyBound(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := announcingModule(w, "registry: {bucket: catalog, management: manual}")
	require.ErrorIs(t, m.Start(t.Context()), binder.ErrMissing)

	create := func() *natsjs.StreamInfo {
		_, err := w.JS.CreateKeyValue(t.Context(), natsjs.KeyValueConfig{Bucket: "catalog", TTL: time.Second, History: 3})
		require.NoError(t, err)
		return w.Stream("KV_catalog")
	}
	theirs := create()
	w.Start(m)
	// At the pace of the default TTL, this many writes would outlast the test's patience.
	e2e.Eventually(t, "the entry is renewed by the bucket's TTL", func() bool { return w.Stream("KV_catalog").State.LastSeq > 3 })
	assert.Equal(t, theirs.Config, w.Stream("KV_catalog").Config)

	require.NoError(t, w.JS.DeleteStream(t.Context(), "KV_catalog"))
	lookups := newNestTap(w, "$JS.API.STREAM.INFO.KV_catalog")
	e2e.Eventually(t, "the service keeps looking for the bucket", func() bool { return len(lookups.all()) >= 6 })
	create() // fails if the service has made one
	awaitRegistryEntry(w, "catalog")
}

func TestRegistryOfAnotherServiceKeepsItsSettings(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	createNestTopology(w, nestCases(t, func(c *nestCase) bool { return c.id() == "registry: bucket" })[0])
	theirs := w.Stream(registryStream).Config
	w.Start(announcingModule(w, "registry: {ttl: 5s}"))
	assert.Equal(t, theirs, w.Stream(registryStream).Config)
	awaitRegistryEntry(w, registryBucket)
}

func TestRegistryInADomain(t *testing.T) {
	t.Parallel()
	port := testbed.FreePort()
	hub := e2e.NewWorld(t, "jetstream {store_dir: $STORE, max_file: 1TB, domain: hub}", fmt.Sprintf("leafnodes {listen: 127.0.0.1:%d}", port))
	leaf := e2e.NewWorld(t, "server_name: leaf", "jetstream {store_dir: $STORE, max_file: 1TB, domain: leaf}",
		fmt.Sprintf(`leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, port))
	e2e.Eventually(t, "the leaf reaches the hub", func() bool {
		_, err := leaf.Conn().Request("$JS.hub.API.INFO", nil, time.Second)
		return err == nil
	})
	for _, from := range []*e2e.World{leaf, hub} {
		m := announcingModule(from, "domain: hub")
		from.Start(m)
		assert.Equal(t, registryEntry, readRegistry(hub, registryBucket))
		assert.Empty(t, readRegistry(leaf, registryBucket))
		require.NoError(t, m.Stop(t.Context()))
		require.NoError(t, hub.JS.DeleteKeyValue(t.Context(), registryBucket))
	}
}
