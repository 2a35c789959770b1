package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/jetbind/jetbind/jetstream"
)

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

const (
	orderCreated   jetstream.Event[order] = "order.created"
	orderCancelled jetstream.Event[order] = "order.cancelled"
)

func charge(_ context.Context, msg *jetstream.Message[order]) error {
	if msg.Data.Cents <= 0 {
		return fmt.Errorf("cannot charge %d cents", msg.Data.Cents)
	}
	slog.Info("charged", "order", msg.Data.ID, "cents", msg.Data.Cents)
	return nil
}

func refund(_ context.Context, msg *jetstream.Message[order]) error {
	slog.Info("refunded", "order", msg.Data.ID)
	return nil
}

// service is a Module whose hooks let the example wait for each step.
type service struct {
	*jetstream.Module
	self       jetstream.Target
	outcomes   chan jetstream.Outcome
	loopStates chan jetstream.LoopState
}

func newService(cfg jetstream.Config) (*service, error) {
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	orderCreated.Handle(m, charge)
	orderCancelled.Handle(m, refund)

	// Hooks must not block, so there is room for all that the example causes.
	s := &service{m, m.Target(cfg.Name), make(chan jetstream.Outcome, 64), make(chan jetstream.LoopState, 64)}
	m.Observe(jetstream.Hooks{
		OnResult: func(r jetstream.Result) { s.outcomes <- r.Outcome },
		OnLoop:   func(l jetstream.LoopHealth) { s.loopStates <- l.State },
	})
	return s, nil
}

func (s *service) sendAndAwait(ctx context.Context, event jetstream.Event[order], o order, want jetstream.Outcome) error {
	_, err := event.Publish(ctx, s.self, o)
	if err != nil {
		return err
	}
	return await(ctx, s.outcomes, want)
}

func await[T ~string](ctx context.Context, events <-chan T, want T) error {
	for {
		select {
		case got := <-events:
			if got == want {
				return nil
			}
		case <-ctx.Done():
			return fmt.Errorf("wait for %q: %w", want, ctx.Err())
		}
	}
}
