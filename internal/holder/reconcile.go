package holder

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// ReconcileInterval is how often a replica must call [Reconciler.Reconcile].
	ReconcileInterval = 10 * time.Second
	claimLifetime     = 3 * ReconcileInterval
	claims            = "live." // and the replica's ID
)

// Reconciler makes the declared holders match what running replicas declare.
//
// No replica can tell whether it is the old or the new one of a deploy, so each
// keeps a claim in the stream that lists its declarations, and all follow one
// rule: a holder stands while some live replica declares it as it is.
type Reconciler struct {
	Store
	Replica  string
	Declared []Recurring
	// Report is told of each holder that is "created", "updated" or "cancelled".
	Report func(pattern, action string)
}

// Reconcile renews the replica's claim, and writes and cancels what it should.
func (r Reconciler) Reconcile(ctx context.Context) error {
	if err := r.claim(ctx); err != nil {
		return fmt.Errorf("claim the declared schedules: %w", err)
	}
	// Holders before claims: whoever wrote a holder had published its claim.
	holders, err := r.List(ctx, Declared, true)
	if err != nil {
		return fmt.Errorf("read the declared schedules: %w", err)
	}
	claimed, err := r.claimed(ctx)
	if err != nil {
		return fmt.Errorf("read the claims on schedules: %w", err)
	}
	found := map[string]Recurring{}
	for _, h := range holders {
		found[h.Name] = h
	}
	var errs []error
	done := func(pattern, action string, err error) {
		if err == nil {
			r.Report(pattern, action)
		} else if link.Code(err) != link.CodeWrongLastSequence { // another replica was faster
			errs = append(errs, fmt.Errorf("schedule %s: %w", pattern, err))
		}
	}
	for _, wanted := range r.Declared {
		switch old := found[wanted.Name]; {
		case old.When == "":
			done(wanted.Pattern, "created", r.replace(ctx, old, wanted))
		case old.hash != wanted.digest() && !claimed[old.hash]:
			done(wanted.Pattern, "updated", r.replace(ctx, old, wanted))
		}
		delete(found, wanted.Name)
	}
	for _, old := range found {
		if old.When != "" && !claimed[old.hash] {
			unchanged := nats.Header{headerExpected: {strconv.FormatUint(old.sequence, 10)}}
			done(old.Pattern, "cancelled", cancel(ctx, r.API, r.Prefix, r.Prefix+old.Name, unchanged))
		}
	}
	return errors.Join(errs...)
}

func (r Reconciler) claim(ctx context.Context) error {
	var digests []string
	for _, declared := range r.Declared {
		digests = append(digests, declared.digest())
	}
	_, err := r.publish(ctx, &nats.Msg{
		Subject: r.Prefix + claims + r.Replica,
		Header:  nats.Header{headerRollup: {"sub"}, wire.TTL: {wire.Duration(claimLifetime)}},
		Data:    []byte(strings.Join(digests, " ")),
	})
	return err
}

// claimed returns the digests in the live claims. It judges their age too, by
// the server's clock, since a stream without TTLs keeps them.
func (r Reconciler) claimed(ctx context.Context) (map[string]bool, error) {
	var all []*link.Stored
	if err := r.scan(ctx, claims, func(claim *link.Stored) { all = append(all, claim) }); err != nil {
		return nil, err
	}
	digests := map[string]bool{}
	for _, claim := range all {
		if all[len(all)-1].Time.Sub(claim.Time) > claimLifetime {
			_ = Cancel(ctx, r.API, r.Prefix, claim.Subject) // tried again next time
			continue
		}
		for digest := range strings.FieldsSeq(string(claim.Data)) {
			digests[digest] = true
		}
	}
	return digests, nil
}

// Withdraw ends the replica's claim now, rather than when it lapses.
func (r Reconciler) Withdraw(ctx context.Context) error {
	r.Declared = nil
	return r.claim(ctx)
}
