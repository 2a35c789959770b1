//go:build unix

package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
)

// startWatching starts what goes on beside the faults: it keeps the ledger up to date,
// compares the services' health with it, and retries from the DLQ as an operator would.
func (s *site) startWatching(ctx context.Context) error {
	journal, err := ledger.OpenJournal(s.fleet.journal)
	if err != nil {
		return err
	}
	desk, err := dlq.Open(ctx, s.js.Conn(), dlq.Config{})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	s.closers = append(s.closers, stop)
	s.background.Go(func() {
		defer func() { _ = journal.Close() }()
		every(ctx, 20*time.Millisecond, func() {
			err := journal.ReadNew(s.ledger.Record)
			if err != nil {
				s.say("the journal cannot be read, so messages will seem lost: %v", err)
			}
		})
	})
	watch := ledger.NewWatch(s.ledger)
	s.background.Go(func() { every(ctx, time.Second, func() { watch.Look(s.wellServices()) }) })
	s.background.Go(func() { every(ctx, time.Second, func() { _ = s.letters.readNew(ctx, s.js.Conn(), s.ledger) }) })
	s.background.Go(func() {
		defer desk.Close()
		every(ctx, 2*time.Second, func() { s.retryMendable(ctx, desk) })
	})
	return nil
}

func (s *site) wellServices() map[string]bool {
	well := map[string]bool{}
	for _, r := range s.fleet.replicas {
		h := r.health()
		if h.Ready && !h.Degraded {
			well[r.config.Name] = true
		}
	}
	return well
}

// retryMendable leaves what fails to its next call. The audit finds what never works.
func (s *site) retryMendable(ctx context.Context, desk *dlq.Desk) {
	if !s.load.upgraded.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	_, _ = desk.Retry(ctx, dlq.Filter{Reason: service.MendableReason, Statuses: []dlq.Status{dlq.StatusOpen, dlq.StatusFailed}}, dlq.Action{Actor: "campaign"})
}

// saveEvidence keeps what the logs lack: each replica's health, and the state of every
// stream and consumer. It saves what it can get.
func (s *site) saveEvidence() {
	if s.fleet == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	evidence := map[string]any{}
	for _, r := range s.fleet.replicas {
		evidence[r.name] = r.health()
	}
	evidence["streams"], evidence["consumers"], _ = s.survey(ctx)
	text, _ := json.MarshalIndent(evidence, "", " ")
	_ = os.WriteFile(filepath.Join(s.dir, "state.json"), text, 0o600)
}
