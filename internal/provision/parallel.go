package provision

import (
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// maxInFlight bounds the requests that are under way at once. It keeps a plan with
// hundreds of subscriptions quick over a slow link, without flooding the server's API.
const maxInFlight = 32

// each calls f for the items concurrently, and returns the first error. After one it
// begins no more calls, but lets those that have begun finish.
func each[T any](items []T, f func(T) error) error {
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	var failed atomic.Bool
	for _, item := range items {
		group.Go(func() error {
			if failed.Load() {
				return nil
			}
			err := f(item)
			if err != nil {
				failed.Store(true)
			}
			return err
		})
	}
	return group.Wait()
}

// all is [each] for tasks that have nothing in common.
func all(tasks []func() error) error {
	return each(tasks, func(task func() error) error { return task() })
}
