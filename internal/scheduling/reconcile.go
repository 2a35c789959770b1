package scheduling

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
	Replica string
	// Report is told of each holder that is "created", "updated" or "cancelled".
	Report func(pattern, action string)

	declared []Recurring

	// lastRound is when the replica last knew what the others declare. Until
	// doubtUntil it replaces and cancels nothing.
	lastRound, doubtUntil time.Time
}

// Declare adds a schedule to those of the replica.
func (r *Reconciler) Declare(schedule Recurring) {
	r.declared = append(r.declared, schedule.resolved(time.Now()))
}

// Reconcile renews the replica's claim, and writes and cancels what it should.
func (r *Reconciler) Reconcile(ctx context.Context) error {
	if len(r.declared) == 0 {
		holders, err := r.List(ctx, Declared, false)
		if err != nil {
			return err
		}
		if len(holders) == 0 {
			r.lastRound = time.Now()
			return nil // with nothing to keep or to end, it writes nothing
		}
	}
	err := r.claim(ctx, r.declared)
	if err != nil {
		return fmt.Errorf("claim the declared schedules: %w", err)
	}
	// Whoever writes a holder has published its claim before. So if the holders are
	// read first, the claims that are read next include those of all their writers.
	holders, err := r.List(ctx, Declared, true)
	if err != nil {
		return fmt.Errorf("read the declared schedules: %w", err)
	}
	claimed, err := r.claimed(ctx)
	if err != nil {
		return fmt.Errorf("read the claims on schedules: %w", err)
	}
	r.noteRound()
	return r.converge(ctx, holders, claimed)
}

// noteRound begins a time of doubt if the last round was long ago. An outage lets the
// claims of live replicas lapse too, and they need time to renew them.
func (r *Reconciler) noteRound() {
	if !r.lastRound.IsZero() && time.Since(r.lastRound) > claimLifetime-ReconcileInterval {
		r.doubtUntil = time.Now().Add(claimLifetime)
	}
	r.lastRound = time.Now()
}

// isAbandoned reports whether it is certain that no live replica declares a schedule.
func (r *Reconciler) isAbandoned(digest string, claimed map[string]bool) bool {
	return !claimed[digest] && time.Now().After(r.doubtUntil)
}

// converge creates the missing holders, and replaces or cancels the abandoned ones.
func (r *Reconciler) converge(ctx context.Context, holders []Recurring, claimed map[string]bool) error {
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
	for _, wanted := range r.declared {
		old := found[wanted.Name]
		delete(found, wanted.Name)
		// If the two have one digest, only the version shows who still wants the old one.
		oldClaim := old.hash
		if old.hash == wanted.digest() {
			oldClaim = old.version(old.hash)
		}
		switch {
		case old.When == "":
			done(wanted.Pattern, "created", r.replace(ctx, old, wanted))
		case !old.matches(wanted) && r.isAbandoned(oldClaim, claimed):
			done(wanted.Pattern, "updated", r.replace(ctx, old, wanted))
		}
	}
	for _, old := range found {
		if old.When != "" && r.isAbandoned(old.hash, claimed) {
			done(strings.TrimPrefix(old.Name, Declared), "cancelled", r.remove(ctx, r.Prefix+old.Name, old.sequence))
		}
	}
	return errors.Join(errs...)
}

// remove cancels what a subject holds, unless that was rewritten since it was read.
func (r *Reconciler) remove(ctx context.Context, subject string, sequence uint64) error {
	unchanged := nats.Header{headerExpected: {strconv.FormatUint(sequence, 10)}, headerExpected + "-Subject": {subject}}
	return cancel(ctx, r.API, r.Prefix, subject, unchanged)
}

// claim replaces the replica's claim with one on these schedules.
func (r *Reconciler) claim(ctx context.Context, schedules []Recurring) error {
	var digests []string
	for _, declared := range schedules {
		// Replicas of earlier releases look for the bare digest.
		digest := declared.digest()
		digests = append(digests, digest, declared.version(digest))
	}
	msg := &nats.Msg{
		Subject: r.Prefix + claims + r.Replica,
		Header:  nats.Header{headerRollup: {"sub"}, wire.TTL: {wire.Duration(claimLifetime)}},
		Data:    []byte(strings.Join(digests, " ")),
	}
	_, err := r.API.Publish(ctx, msg)
	if link.Code(err) == link.CodeTTLDisabled {
		// The claim will not expire, and without TTLs a publish can remove only a holder.
		// So it is stored as a holder that is never due.
		msg.Header.Del(wire.TTL)
		msg.Header.Set(headerWhen, "@at 2200-01-01T00:00:00Z")
		msg.Header.Set(headerTarget, r.Prefix+cancelToken)
		_, err = r.API.Publish(ctx, msg)
	}
	return Explain(err, msg.Subject)
}

// claimed returns the digests in the live claims. It judges their age too, by
// the server's clock, since a stream without TTLs keeps them.
func (r *Reconciler) claimed(ctx context.Context) (map[string]bool, error) {
	var all []*link.Stored
	err := r.scan(ctx, claims, func(claim *link.Stored) { all = append(all, claim) })
	if err != nil {
		return nil, err
	}
	digests := map[string]bool{}
	for _, claim := range all {
		if all[len(all)-1].Time.Sub(claim.Time) > claimLifetime {
			_ = r.remove(ctx, claim.Subject, claim.Sequence) // tried again next time
			continue
		}
		for digest := range strings.FieldsSeq(string(claim.Data)) {
			digests[digest] = true
		}
	}
	return digests, nil
}

// Withdraw ends the replica's claim now, rather than when it lapses.
func (r *Reconciler) Withdraw(ctx context.Context) error {
	if len(r.declared) == 0 {
		return nil
	}
	return r.claim(ctx, nil)
}
