//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
)

const (
	// patience is how many polls anything may take before the campaign fails. They are
	// counted and not timed, so that a slow machine is given longer than their 2.5 min.
	patience     = 1500
	pollInterval = 100 * time.Millisecond
)

func await(ctx context.Context, what string, condition func() bool) error {
	for range patience {
		if condition() {
			return nil
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return fmt.Errorf("waiting until %s: %w", what, ctx.Err())
		}
	}
	return fmt.Errorf("gave up waiting until %s", what)
}

// insist repeats a request to a cluster that may be electing. A try that runs out of time
// gives the next one more, since the cause may be a slow machine.
func insist(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience*pollInterval)
	defer cancel()
	limit := 3 * time.Second
	var last error
	err := await(ctx, what, func() bool {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		last = try(ctx)
		if ctx.Err() != nil {
			limit += limit / 2
		}
		return last == nil
	})
	if err != nil {
		return errors.Join(err, last)
	}
	return nil
}

// every calls f with a pause between the calls, until ctx ends.
func every(ctx context.Context, pause time.Duration, f func()) {
	for backoff.Sleep(ctx, pause) {
		f()
	}
}
