package upgrade_test

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/embedded"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

// The contracts of the services that wrote the store.
const (
	placed   jetstream.Event[string]           = "order.placed"
	paid     jetstream.Event[string]           = "order.paid"
	quote    jetstream.Command[string, string] = "quote"
	price    jetstream.Broadcast[string]       = "price"
	ledger   jetstream.Ordered[string]         = "ledger"
	receipt  jetstream.Ordered[string]         = "receipt"
	reminder jetstream.Event[string]           = "reminder"
	report   jetstream.Recurring[string]       = "report"
)

// patience is generous, since it is spent only by a test that fails.
const patience = 30 * time.Second

// site is a server on a copy of the store.
type site struct {
	*jetstreamtest.Server
	t  *testing.T
	js natsjs.JetStream
}

func openStore(t *testing.T) *site {
	t.Helper()
	dir := t.TempDir()
	unpack(t, "testdata/store.tar.gz", dir)
	server, err := embedded.Start(embedded.Options(dir))
	require.NoError(t, err)
	t.Cleanup(func() { embedded.Stop(server) })
	s := &site{Server: jetstreamtest.Connect(t, server.ClientURL()), t: t}
	s.js, err = natsjs.New(s.Conn())
	require.NoError(t, err)
	return s
}

func unpack(t *testing.T, archive, dir string) {
	t.Helper()
	file, err := os.Open(archive)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer func() { _ = root.Close() }()
	for entries := tar.NewReader(unzipped); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(t, err)
		name := filepath.FromSlash(entry.Name)
		if entry.FileInfo().IsDir() {
			require.NoError(t, root.MkdirAll(name, 0o700))
			continue
		}
		content, err := io.ReadAll(entries)
		require.NoError(t, err)
		require.NoError(t, root.WriteFile(name, content, 0o600))
	}
}

func (s *site) module(yaml string) *jetstream.Module {
	s.t.Helper()
	cfg, err := jetstream.ParseConfig([]byte(yaml))
	require.NoError(s.t, err)
	defaults := s.Config(cfg.Name)
	cfg.Servers, cfg.Logger = defaults.Servers, defaults.Logger
	m, err := jetstream.NewModule(cfg)
	require.NoError(s.t, err)
	return m
}

// startOrders runs today's version of the service, which notes what it handles.
func (s *site) startOrders(seen *journal) *jetstream.Module {
	s.t.Helper()
	box, err := inbox.OpenKV(s.t.Context(), s.Conn(), inbox.KVConfig{Scope: "orders"})
	require.NoError(s.t, err)
	m := s.module("name: orders\nrpc: {mode: jetstream}")
	placed.Handle(m, inbox.KVHandler(box, inbox.PayloadField(func(text string) string { return text }), seen.handle), jetstream.WithMeta("takes orders"))
	paid.Handle(m, inbox.KVHandler(box, inbox.MessageID, seen.handle))
	quote.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) (string, error) {
		return msg.Data, seen.handle(ctx, msg)
	})
	price.Handle(m, seen.handle)
	ledger.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) error {
		if msg.Data == "poison entry" {
			return jetstream.DeadLetter(errors.New("it is poison"))
		}
		return seen.handle(ctx, msg)
	})
	receipt.Handle(m, inbox.KVHandler(box, inbox.StreamSequence, seen.handle))
	s.Start(m)
	return m
}

func (s *site) stream(name string) *natsjs.StreamInfo {
	s.t.Helper()
	stream, err := s.js.Stream(s.t.Context(), name)
	require.NoError(s.t, err, name)
	return stream.CachedInfo()
}

// journal is a handler that keeps what it gets.
type journal struct {
	mu       sync.Mutex
	messages []*jetstream.Message[string]
}

func (j *journal) handle(_ context.Context, msg *jetstream.Message[string]) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.messages = append(j.messages, msg)
	return nil
}

// texts returns the payloads that start with prefix, in the order of their arrival.
func (j *journal) texts(prefix string) (texts []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, msg := range j.messages {
		if strings.HasPrefix(msg.Data, prefix) {
			texts = append(texts, msg.Data)
		}
	}
	return texts
}

// await returns the first message with the payload, once there is one.
func (j *journal) await(t *testing.T, text string) (found *jetstream.Message[string]) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		j.mu.Lock()
		defer j.mu.Unlock()
		i := slices.IndexFunc(j.messages, func(msg *jetstream.Message[string]) bool { return msg.Data == text })
		require.GreaterOrEqual(t, i, 0, "%.40q was not handled", text)
		found = j.messages[i]
	}, patience, 10*time.Millisecond)
	return found
}
