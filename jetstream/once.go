package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/jetbind/jetbind/internal/send"
)

// At has the server hold an event or a broadcast until t, or deliver it at once
// if that is past. The stream needs allow_msg_schedules, and so nats-server 2.12.
// A TTL counts from the delivery.
func At(t time.Time) SendOption { return SendOption(send.At(t)) }

// After is [At] the time of sending plus d. It counts on the server's clock, so
// the sender's may be wrong.
func After(d time.Duration) SendOption { return SendOption(send.After(d)) }

// WithKey names a message that is sent with [At] or [After]. A later one with the
// same subject and key replaces it, and the contract's Cancel withdraws it. The
// key is any text of up to 256 bytes.
func WithKey(key string) SendOption { return SendOption(send.WithKey(key)) }

func cancelOnce(ctx context.Context, to Target, kind Kind, pattern, key string) error {
	err := send.Cancel(ctx, to.route(), kind, pattern, key)
	if err != nil {
		return fmt.Errorf("cancel %q with key %q: %w", pattern, key, err)
	}
	return nil
}
