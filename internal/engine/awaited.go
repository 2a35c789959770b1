package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/engine/consume"
)

// absenceSpell is how long a stream that was not found is taken to be still absent.
// It keeps many subscriptions that wait for one stream from all asking for it.
const absenceSpell = 250 * time.Millisecond

// errAwaited matches the fault of a subscription whose stream another service has
// yet to create. Unlike other faults, it leaves the service ready.
var errAwaited = errors.New("it waits for a stream")

func awaitedError(stream string) error {
	return fmt.Errorf("%w, %s, which the service that publishes to it will create", errAwaited, stream)
}

// absences remembers when each awaited stream was last found to be absent.
type absences struct{ lastSeen sync.Map }

func (a *absences) note(stream string) { a.lastSeen.Store(stream, time.Now()) }

func (a *absences) isRecent(stream string) bool {
	at, noted := a.lastSeen.Load(stream)
	return noted && time.Since(at.(time.Time)) < absenceSpell
}

// lateSource stands in for a source that could not be opened at the boot, because
// its stream did not exist. The supervisor's rebinds open it once that has changed.
type lateSource struct {
	stream    string
	open      func(context.Context) (source, error)
	recovered func()
	running   context.Context

	mu     sync.Mutex
	inner  source // nil until it is open
	halted bool
}

func (l *lateSource) opened() source {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inner
}

func (l *lateSource) Start(running context.Context) { l.running = running }

func (l *lateSource) Watch(ctx context.Context) error {
	inner := l.opened()
	if inner == nil {
		return awaitedError(l.stream)
	}
	return inner.Watch(ctx)
}

func (l *lateSource) Rebind(ctx context.Context) error {
	inner := l.opened()
	if inner != nil {
		return inner.Rebind(ctx)
	}
	inner, err := l.open(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	tooLate := l.halted
	if !tooLate {
		inner.Start(l.running)
		l.inner = inner
	}
	l.mu.Unlock()
	if tooLate {
		return errors.Join(context.Canceled, inner.Close(ctx))
	}
	l.recovered()
	return nil
}

func (l *lateSource) Recheck() {
	inner, canRecheck := l.opened().(rechecker)
	if canRecheck {
		inner.Recheck()
	}
}

func (l *lateSource) Drain(deadline context.Context) {
	inner := l.opened()
	if inner != nil {
		inner.Drain(deadline)
	}
}

func (l *lateSource) Halt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.halted = true
	if l.inner == nil {
		return false
	}
	return l.inner.Halt()
}

func (l *lateSource) Close(deadline context.Context) error {
	inner := l.opened()
	if inner == nil {
		return nil
	}
	return inner.Close(deadline)
}

func (l *lateSource) Lag() consume.Lag {
	inner := l.opened()
	if inner == nil {
		return consume.Lag{}
	}
	return inner.Lag()
}
