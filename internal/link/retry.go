package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// blindRetry is how long a publish is retried when no stream answers and the user
	// may not ask the server whether there is one.
	blindRetry = 4 * time.Second
	// stagedRetry is how long a cluster may hold a message's ID without the message,
	// before the message is given a new ID.
	stagedRetry = time.Second
	// inquiryWait is how long the next try waits to learn whether there is a stream.
	inquiryWait = 100 * time.Millisecond
)

// ErrInDoubt means that a message may have been stored, and that sending it again could
// store a second copy.
var ErrInDoubt = errors.New("a cluster before server 2.12 could store it twice, so it was not sent again")

// Republish goes on with a publish whose first try failed with err. Where it must choose,
// it risks a second copy of the message rather than none.
func (a API) Republish(ctx context.Context, msg *nats.Msg, err error) (Ack, error) {
	return a.republish(ctx, &retry{api: a, msg: msg}, err)
}

// RepublishUnique is [API.Republish] for a message that must not be stored twice. Rather
// than risk that, it returns [ErrInDoubt].
func (a API) RepublishUnique(ctx context.Context, msg *nats.Msg, err error) (Ack, error) {
	return a.republish(ctx, &retry{api: a, msg: msg, unique: true}, err)
}

func (a API) republish(ctx context.Context, r *retry, err error) (Ack, error) {
	ctx, cancel := WithDefaultTimeout(ctx)
	defer cancel()
	ctx, endInquiry := context.WithCancel(ctx)
	defer r.inquirer.Wait()
	defer endInquiry()
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	var ack Ack
	for {
		if Code(err) == CodeWrongLastSequence {
			ack, err = r.findEarlierCopy(ctx, err)
			if err == nil {
				break
			}
		}
		final := r.judge(ctx, err)
		if final != nil {
			return Ack{}, final
		}
		if !delay.Wait(ctx) {
			return Ack{}, fmt.Errorf("%w; the last try met: %w", ctx.Err(), err)
		}
		err = a.AwaitConnection(ctx)
		if err != nil {
			return Ack{}, err
		}
		if r.unique && r.risksCopy() {
			return Ack{}, ErrInDoubt
		}
		ack, err = a.PublishOnce(ctx, r.msg)
		if err == nil {
			break
		}
	}
	ack.Resent = r.resent
	return ack, nil
}

// retry is what the tries of one publish have found out so far.
type retry struct {
	api API
	msg *nats.Msg
	// unique says that no copy is better than two.
	unique bool
	// resent says that an earlier try may have been stored.
	resent bool
	// These are when the waits for blindRetry and stagedRetry began, or zero.
	blindSince, stagedSince time.Time
	// inquiry is nil unless the server is being asked which streams take the subject.
	inquiry  chan takers
	inquirer sync.WaitGroup
}

type takers struct {
	names []string
	err   error
}

// risksCopy reports whether another try could store the message a second time. In a cluster
// before 2.12, a new leader takes messages before it knows the IDs of those that its
// predecessor left in the log.
func (r *retry) risksCopy() bool { return r.resent && r.api.OnFragileCluster() }

// judge returns the error to give up with, or nil if another try may succeed.
func (r *retry) judge(ctx context.Context, err error) error {
	code := Code(err)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return r.judgeSilence(ctx, true)
	case errors.Is(err, nats.ErrTimeout):
		r.resent = true
		return r.judgeSilence(ctx, false)
	case errors.Is(err, errStaged), code == CodeIDInFlight:
		r.outliveStagedID()
		return nil
	case IsTransient(err), code == CodeSequenceInFlight, IsOverloaded(err):
		// Silence before an outage says nothing of the server that comes after it.
		r.resent, r.blindSince = true, time.Time{}
		return nil
	}
	return r.api.Explain(err)
}

// findEarlierCopy finds out whether a conditional publish conflicts with another
// writer, or only with an earlier try of its own. A stream with one replica tests
// the expected sequence before the ID, so it reports both as a conflict.
//
// It sends the message again with other conditions, which cannot hold and which the
// server tests after the ID. The answer is either a duplicate or a refusal, and
// nothing is stored. Unlike a read, this needs no further permission, and also finds
// a message that has been handled and removed.
func (r *retry) findEarlierCopy(ctx context.Context, conflict error) (Ack, error) {
	// A cluster before 2.12 remembers the ID of a message that it refused, and would
	// then drop the caller's corrected message as a duplicate.
	if r.msg.Header.Get(wire.MsgID) == "" || !r.resent && r.api.Version(ctx).Below(12) {
		return Ack{}, conflict
	}
	header := maps.Clone(r.msg.Header)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return wire.IsServerHeader(name) && name != wire.MsgID })
	header.Set(natsjs.ExpectedLastMsgIDHeader, nuid.Next())
	header.Set(natsjs.MsgRollup, "invalid") // A cluster refuses this before it notes the ID.
	ack, err := r.api.PublishOnce(ctx, &nats.Msg{Subject: r.msg.Subject, Header: header, Data: r.msg.Data})
	unanswered := IsTransient(err) || IsOverloaded(err) || errors.Is(err, nats.ErrNoResponders) || errors.Is(err, ctx.Err())
	if err == nil || unanswered {
		return ack, err
	}
	return Ack{}, conflict
}

// judgeSilence tells a missing stream from an election, since neither answers.
// unheard says that the server reported no subscriber, rather than timing out.
func (r *retry) judgeSilence(ctx context.Context, unheard bool) error {
	if r.blindSince.IsZero() {
		names, err := r.inquire(ctx)
		switch {
		case err == nil && len(names) == 0:
			return fmt.Errorf("%w: has the receiving service started, and does its prefix match? For a topic, name it in Module.Publishes", ErrNoStream)
		case errors.Is(err, ErrNoJetStream) && Code(err) != 0:
			return fmt.Errorf("%w: %w", ErrNoStream, err)
		case errors.Is(err, ErrDenied), errors.Is(err, ErrNoJetStream):
			r.blindSince = time.Now()
		}
	} else if unheard && time.Since(r.blindSince) > blindRetry {
		return fmt.Errorf("%w: none answered for %v", ErrNoStream, blindRetry)
	}
	return nil
}

// inquire asks which streams take the subject. The answer needs the cluster's own leader,
// whose election can take longer than the stream's, so the tries do not wait for it: a
// slow one is [nats.ErrTimeout] now, and is returned by a later call.
func (r *retry) inquire(ctx context.Context) ([]string, error) {
	if r.inquiry == nil {
		inquiry, subject := make(chan takers, 1), r.msg.Subject
		r.inquiry = inquiry
		r.inquirer.Go(func() {
			names, err := r.api.StreamsFor(ctx, subject)
			inquiry <- takers{names, err}
		})
	}
	select {
	case found := <-r.inquiry:
		r.inquiry = nil
		return found.names, found.err
	case <-time.After(inquiryWait):
		return nil, nats.ErrTimeout
	}
}

// outliveStagedID gets past clusters before 2.12, which keep the ID of a message
// that they refused. A second copy under a new ID is better than none.
func (r *retry) outliveStagedID() {
	if r.stagedSince.IsZero() {
		r.stagedSince = time.Now()
	}
	if time.Since(r.stagedSince) < stagedRetry || !r.api.ConnectedVersion().Below(12) {
		return
	}
	header := maps.Clone(r.msg.Header)
	wire.Reissue(header, "")
	r.msg, r.stagedSince = &nats.Msg{Subject: r.msg.Subject, Header: header, Data: r.msg.Data}, time.Time{}
}
