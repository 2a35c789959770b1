package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/jetbind/jetbind/jetstream"
)

// Turnstile is a handler that records each message, and holds it until opened.
type Turnstile struct {
	Recorder[Order]
	opened chan struct{}
	Open   func()
}

// NewTurnstile returns a closed turnstile.
func NewTurnstile() *Turnstile {
	opened := make(chan struct{})
	return &Turnstile{opened: opened, Open: sync.OnceFunc(func() { close(opened) })}
}

// Hold is the handler.
func (g *Turnstile) Hold(ctx context.Context, msg *jetstream.Message[Order]) error {
	_ = g.Handle(ctx, msg)
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Journal collects values from several goroutines.
type Journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

// Add appends an entry.
func (j *Journal[T]) Add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// All returns a copy of what was recorded so far.
func (j *Journal[T]) All() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// Recorder is a handler that keeps what it gets.
type Recorder[T any] struct {
	mu       sync.Mutex
	messages []*jetstream.Message[T]
}

// Handle is the handler.
func (r *Recorder[T]) Handle(_ context.Context, msg *jetstream.Message[T]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, msg)
	return nil
}

// All returns a copy of what was recorded so far.
func (r *Recorder[T]) All() []*jetstream.Message[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]*jetstream.Message[T]{}, r.messages...)
}

// Data returns the payloads so far.
func (r *Recorder[T]) Data() []T {
	var data []T
	for _, msg := range r.All() {
		data = append(data, msg.Data)
	}
	return data
}

// Await returns the messages once there are at least n.
func (r *Recorder[T]) Await(t *testing.T, n int) []*jetstream.Message[T] {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " messages are handled"), func() bool { return len(r.All()) >= n })
	return r.All()
}
