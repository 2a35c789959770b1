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

// insist repeats a request to a cluster that may be electing.
func insist(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience*pollInterval)
	defer cancel()
	var last error
	err := await(ctx, what, func() bool {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		last = try(ctx)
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
