package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	maxKeyBytes = 256
	// lastYear keeps a due time within the server's clock, which wraps in 2262.
	lastYear = 2200
)

// timing says when a message is due: at a time or, if that is zero, after a delay.
type timing struct {
	at    time.Time
	delay time.Duration
}

// At has the server hold an event or a broadcast until t, or deliver it at once
// if that is past. The stream needs allow_msg_schedules, and so nats-server 2.12.
// A TTL counts from the delivery.
func At(t time.Time) SendOption {
	return SendOption{func(out *Outgoing) error {
		if t.IsZero() || t.Year() > lastYear {
			return fmt.Errorf("%v is not a time to schedule for", t)
		}
		out.timing = &timing{at: t}
		return nil
	}}
}

// After is [At] the time of sending plus d. It counts on the server's clock, so
// the sender's may be wrong.
func After(d time.Duration) SendOption {
	return SendOption{func(out *Outgoing) error {
		if time.Now().Add(d).Year() > lastYear {
			return fmt.Errorf("a delay of %v ends after the year %d", d, lastYear)
		}
		out.timing = &timing{delay: d}
		return nil
	}}
}

// WithKey names a message that is sent with [At] or [After]. A later one with the
// same subject and key replaces it, and the contract's Cancel withdraws it. The
// key is any text of up to 256 bytes.
func WithKey(key string) SendOption {
	return SendOption{func(out *Outgoing) (err error) {
		out.key, err = keyToken(key)
		return err
	}}
}

func keyToken(key string) (string, error) {
	if key == "" || len(key) > maxKeyBytes {
		return "", fmt.Errorf("a schedule's key or ID must have 1 to %d bytes", maxKeyBytes)
	}
	return wire.Escape(key, ""), nil
}

func (out *Outgoing) checkTiming() error {
	switch {
	case out.timing == nil && out.key != "":
		return errors.New("WithKey needs At or After")
	case out.timing != nil && out.kind.holders == "":
		return errors.New("only events and broadcasts can be scheduled")
	case out.ttl > 0 && out.kind == commandKind:
		return errors.New("a command has its context's deadline, not a TTL")
	}
	return nil
}

// holder returns the message that has the server deliver out when it is due.
func (out *Outgoing) holder(ctx context.Context, api link.API) (*nats.Msg, error) {
	c := out.connection
	once := scheduling.Once{
		Msg: out.msg(), At: out.timing.at, Delay: out.timing.delay, Stream: out.to.streamName(out.kind), Log: c.log,
		Subject: out.to.holderPrefix(out.kind) + out.Pattern + "." + cmp.Or(out.key, nuid.Next()),
	}
	if len(c.plan.Streams) > 0 {
		once.OwnStream = c.plan.Streams[0].Name()
	}
	return c.scheduler.Holder(ctx, api, once)
}

func (out *Outgoing) schedule(ctx context.Context, api link.API) (link.Ack, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	msg, err := out.holder(ctx, api)
	if err != nil {
		return link.Ack{}, err
	}
	ack, err := api.Publish(ctx, msg)
	return ack, scheduling.Explain(err, msg.Subject)
}

// bounded gives a context without a deadline that of a publish.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, link.PublishTimeout)
}

func cancelOnce(ctx context.Context, to Target, k *kind, pattern, key string) error {
	api, token, err := to.address(pattern, key)
	if err == nil {
		err = scheduling.Cancel(ctx, api, to.holderPrefix(k), to.holderPrefix(k)+pattern+"."+token)
	}
	if err != nil {
		return fmt.Errorf("cancel %q with key %q: %w", pattern, key, err)
	}
	return nil
}

// address checks what names one schedule of the target.
func (t Target) address(pattern, key string) (api link.API, token string, err error) {
	if api, err = t.api(); err != nil {
		return api, "", err
	}
	if err := subject.ValidateLiteral(pattern); err != nil {
		return api, "", fmt.Errorf("%w: %w", ErrInvalidSubject, err)
	}
	if token, err = keyToken(key); err != nil {
		return api, "", fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	return api, token, nil
}

func (t Target) api() (link.API, error) {
	c, err := t.running()
	if err != nil {
		return link.API{}, err
	}
	api, err := c.ready()
	if err != nil {
		return link.API{}, err
	}
	return *api, nil
}
