// Package inbox makes a handler skip the messages that it has handled before.
//
// A [Key] says which messages are the same. The [SQL] inbox records it in the
// transaction that holds the handler's writes, so that those happen exactly once:
//
//	box, err := inbox.OpenSQL(ctx, db, inbox.SQLConfig{Scope: "billing"})
//	OrderPaid.Handle(m, inbox.SQLHandler(box, inbox.MessageID, book))
//
// [Open] does the same on native pgx. The [KV] inbox needs no database, and promises less.
package inbox

import (
	"fmt"
	"time"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/internal/pgtable"
)

const (
	// defaultRetention leaves an operator time to retry a dead letter.
	defaultRetention = 30 * 24 * time.Hour
	maxScopeBytes    = 255
)

func invalid(field, format string, args ...any) error {
	return fmt.Errorf("%w: the inbox's %s %s", jetstream.ErrInvalidConfig, field, fmt.Sprintf(format, args...))
}

func checkText(field, text string, maxBytes int) error {
	if !pgtable.IsPlainText(text, maxBytes) {
		return invalid(field, "must be at most %d bytes of UTF-8, without control characters", maxBytes)
	}
	return nil
}

func checkScope(scope string) error {
	if scope == "" {
		return invalid("Scope", "is required; use the name of the service")
	}
	return checkText("Scope", scope, maxScopeBytes)
}

func checkManagement(mode jetstream.ManagementMode) error {
	if mode != jetstream.Auto && mode != jetstream.Manual {
		return invalid("Management", "must be jetstream.Auto or jetstream.Manual, not %q", mode)
	}
	return nil
}

func checkDuration(field string, d time.Duration) error {
	if d != 0 && d < time.Second {
		return invalid(field, "must be at least 1s, not %v", d)
	}
	return nil
}
