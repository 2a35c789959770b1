package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/holder"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

const maxKeyBytes = 256

// At has the server hold an event or a broadcast until t, or deliver it at once
// if that is past. The stream needs allow_msg_schedules, and so nats-server 2.12.
// A TTL counts from the delivery.
func At(t time.Time) SendOption {
	return SendOption{func(out *Outgoing) error {
		if out.at = t; t.IsZero() || t.Year() > 2200 {
			return fmt.Errorf("%v is not a time to schedule for", t)
		}
		return nil
	}}
}

// After is [At] the time of sending plus d.
func After(d time.Duration) SendOption {
	return SendOption{func(out *Outgoing) error { return At(time.Now().Add(d)).apply(out) }}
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
	case out.at.IsZero() && out.key != "":
		return errors.New("WithKey needs At or After")
	case !out.at.IsZero() && out.kind.holders == "":
		return errors.New("only events and broadcasts can be scheduled")
	case out.ttl > 0 && out.kind == commandKind:
		return errors.New("a command has its context's deadline, not a TTL")
	}
	return nil
}

func (out *Outgoing) schedule(ctx context.Context, api link.API, msg *nats.Msg) (link.Ack, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	return out.connection.scheduler.Schedule(ctx, api, holder.Once{
		Msg: msg, At: out.at, Stream: out.to.streamName(out.kind), Log: out.connection.log,
		Subject: out.to.holderPrefix(out.kind) + out.Pattern + "." + cmp.Or(out.key, nuid.Next()),
	})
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
		err = holder.Cancel(ctx, api, to.holderPrefix(k), to.holderPrefix(k)+pattern+"."+token)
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
