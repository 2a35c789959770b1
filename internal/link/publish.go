package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/wire"
)

// Why a stream did not take a message.
var (
	ErrNoStream = errors.New("no stream takes the subject")
	ErrFull     = errors.New("the stream is full")
	ErrTooLarge = errors.New("the message is too large")
	// ErrDuplicateID is for the sends that cannot report a duplicate in a receipt.
	ErrDuplicateID = errors.New("the stream already has a message with the ID")
	ErrInvalid     = errors.New("invalid message")
)

const (
	// PublishTimeout bounds a publish whose context has no deadline.
	PublishTimeout = 10 * time.Second
	// AckTimeout is how long one try waits for the stream's ack.
	AckTimeout = 2 * time.Second
	// blindRetry bounds the retries when nobody answers and we may not ask why.
	blindRetry = 4 * time.Second
	// stagedRetry is how long an ID may stay claimed without a stored message.
	stagedRetry = time.Second
)

// Ack is a stream's confirmation that it has a message.
type Ack struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate"`
	// Resent means that an earlier try may have been stored too.
	Resent bool `json:"-"`
}

var errStaged = errors.New("the message ID is claimed, but no message is stored under it")

// ParseAck reads the reply to a publish.
func ParseAck(reply *nats.Msg) (Ack, error) {
	var ack struct {
		Ack
		Error *natsjs.APIError `json:"error"`
	}
	switch err := json.Unmarshal(reply.Data, &ack); {
	case err == nil && ack.Error != nil && ack.Error.Code != 0:
		return Ack{}, ack.Error
	case err != nil || ack.Stream == "":
		return Ack{}, fmt.Errorf("%w: a subscriber that is no stream answered", ErrNoStream)
	case ack.Duplicate && ack.Sequence == 0:
		return Ack{}, errStaged
	}
	return ack.Ack, nil
}

// Publish stores msg, retrying through reconnects and elections until ctx ends.
// msg needs an ID, or a condition, for a retry not to store it twice.
func (a API) Publish(ctx context.Context, msg *nats.Msg) (Ack, error) {
	ack, err := a.PublishOnce(ctx, msg)
	if err == nil {
		return ack, nil
	}
	return a.Republish(ctx, msg, err)
}

// PublishOnce is a single try. Its errors are not yet explained.
func (a API) PublishOnce(ctx context.Context, msg *nats.Msg) (Ack, error) {
	reply, err := a.Request(ctx, msg, AckTimeout)
	if err != nil {
		return Ack{}, err
	}
	return ParseAck(reply)
}

// Republish goes on with a publish whose first try failed with err.
func (a API) Republish(ctx context.Context, msg *nats.Msg, err error) (Ack, error) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, PublishTimeout)
		defer cancel()
	}
	r := retry{api: a, msg: msg}
	delay := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
	for {
		if Code(err) == CodeWrongLastSequence {
			var ack Ack
			if ack, err = r.findEarlierCopy(ctx, err); err == nil {
				ack.Resent = r.resent
				return ack, nil
			}
		}
		if final := r.judge(ctx, err); final != nil {
			return Ack{}, final
		}
		if !delay.Wait(ctx) {
			return Ack{}, fmt.Errorf("%w; the last try met: %w", ctx.Err(), err)
		}
		if err := a.AwaitConnection(ctx); err != nil {
			return Ack{}, err
		}
		var ack Ack
		if ack, err = a.PublishOnce(ctx, r.msg); err == nil {
			ack.Resent = r.resent
			return ack, nil
		}
	}
}

type retry struct {
	api         API
	msg         *nats.Msg
	resent      bool
	blindSince  time.Time
	stagedSince time.Time
}

// judge returns the error to give up with, or nil if another try may succeed.
func (r *retry) judge(ctx context.Context, err error) error {
	switch code := Code(err); {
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

// findEarlierCopy tells a conflict with another writer from one with an earlier try
// of the same message. A stream with one replica tests the expected sequence before
// the ID, so it calls both a conflict.
//
// It repeats the message without that condition, but with others that are tested
// after the ID and cannot hold. The answer is a duplicate or a refusal, and nothing
// is stored. Unlike a read, this needs no further permission, and also finds a
// message that has been handled and removed.
func (r *retry) findEarlierCopy(ctx context.Context, conflict error) (Ack, error) {
	// A cluster before 2.12 would keep the refused ID from a corrected message.
	if r.msg.Header.Get(wire.MsgID) == "" || !r.resent && r.api.Version(ctx).Below(12) {
		return Ack{}, conflict
	}
	header := maps.Clone(r.msg.Header)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return wire.IsServerHeader(name) && name != wire.MsgID })
	header.Set(natsjs.ExpectedLastMsgIDHeader, nuid.Next())
	header.Set(natsjs.MsgRollup, "invalid") // a cluster refuses this before it claims the ID
	ack, err := r.api.PublishOnce(ctx, &nats.Msg{Subject: r.msg.Subject, Header: header, Data: r.msg.Data})
	unanswered := IsTransient(err) || IsOverloaded(err) || errors.Is(err, nats.ErrNoResponders) || errors.Is(err, ctx.Err())
	if err == nil || unanswered {
		return ack, err
	}
	return Ack{}, conflict
}

// judgeSilence tells a missing stream from an election, which look the same.
func (r *retry) judgeSilence(ctx context.Context, unheard bool) error {
	if r.blindSince.IsZero() {
		names, err := r.api.StreamsFor(ctx, r.msg.Subject)
		switch {
		case err == nil && len(names) == 0:
			return fmt.Errorf("%w: has the receiving service started, and does its prefix match?", ErrNoStream)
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

// IsOverloaded reports whether the server refused only because it is busy.
func IsOverloaded(err error) bool {
	refusal, ok := errors.AsType[*natsjs.APIError](err)
	return ok && (refusal.Code == 429 || refusal.ErrorCode == CodeStoreFailed && !isLimit(refusal))
}

// The server uses one code for a limit and for a store that is shutting down.
func isLimit(refusal *natsjs.APIError) bool {
	return strings.Contains(refusal.Description, "exceeded") || strings.Contains(refusal.Description, "large")
}

// Explain gives a stream's refusal its sentinel and, where there is one, its fix.
func (a API) Explain(err error) error {
	switch Code(err) {
	case CodeStoreFailed, CodeAccountResources, CodeInsufficient:
		return fmt.Errorf("%w: %w", ErrFull, err)
	case CodeMessageTooLarge, CodeHeadersTooLarge:
		return fmt.Errorf("%w for the stream: %w", ErrTooLarge, err)
	case CodeTTLDisabled:
		return fmt.Errorf("%w: the stream needs allow_msg_ttl: %w", ErrInvalid, err)
	case CodeSchedulesDisabled:
		return fmt.Errorf("the stream needs allow_msg_schedules: %w", err)
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("%w: the server's max_payload is %d bytes, headers included", ErrTooLarge, a.Conn.MaxPayload())
	}
	return err
}
