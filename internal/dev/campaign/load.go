//go:build unix

package main

import (
	"context"
	"sync"
	"time"

	"github.com/jetbind/jetbind/jetstream"
)

const (
	beat = 50 * time.Millisecond
	// maxBeats bounds what an outage can pile up; past it the load pauses.
	maxBeats    = 200
	poisonEvery = 2000
	singleEvery = 7
)

// startLoad publishes at the rate, until stop is called.
func (s *site) startLoad(ctx context.Context) (stop func()) {
	loading, cancel := context.WithCancel(ctx)
	var flights sync.WaitGroup
	flights.Go(func() {
		room, ticker := make(chan struct{}, maxBeats), time.NewTicker(beat)
		defer ticker.Stop()
		for sent := 0; loading.Err() == nil; <-ticker.C {
			room <- struct{}{}
			postings := make([]posting, max(s.rate/int(time.Second/beat), 1))
			for i := range postings {
				sent++
				postings[i] = s.newPosting(sent%poisonEvery == 0)
			}
			flights.Go(func() {
				defer func() { <-room }()
				_ = s.publish(ctx, postings...) // the ledger knows which were acknowledged
			})
		}
	})
	return func() {
		cancel()
		flights.Wait()
	}
}

func (s *site) newPosting(poison bool) posting { return posting{s.ledger.open(poison), poison} }

func (s *site) publish(ctx context.Context, postings ...posting) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var bulk jetstream.Bulk
	for _, p := range postings {
		if p.ID%singleEvery == 0 {
			single.Add(&bulk, p)
		} else {
			batched.Add(&bulk, p)
		}
	}
	outcomes, err := bulk.Publish(ctx, s.publisher.Target("ledger"))
	for i, outcome := range outcomes {
		if outcome.Err == nil {
			s.ledger.acknowledge(postings[i].ID)
		}
	}
	return err
}
