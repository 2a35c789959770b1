package nestjs_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

const (
	nestSumPattern = `{"cmd":"sum","v":1}`
	// nestMarker shows that the ordered messages before it have been dealt with.
	nestMarker jetstream.Ordered[any] = "marker"
)

// nestOptions are the options that the recorded services had.
var nestOptions = map[string]string{
	"billing": "rpc: {mode: jetstream, timeout: 500ms}",
	"timers":  "events: {stream: {allow_msg_schedules: true, allow_msg_ttl: true}}\nbroadcast: {stream: {allow_msg_schedules: true}}",
	"acme": `
events: {subject_prefix: acme.ev, stream: {name: acme_events, allow_msg_schedules: true}, consumer: {durable_name: acme_worker}}
rpc: {mode: jetstream, subject_prefix: acme.rpc.}
ordered: {subject_prefix: acme.log}
broadcast: {subject_prefix: acme.all, stream: {name: acme_all}}
dlq: {stream: {name: acme_dlq}}`,
}

// nestService is the recorded NestJS application, written in Go.
type nestService struct {
	*jetstream.Module
	name string

	mu      sync.Mutex
	handled []*jetstream.Message[any]
}

// nestRetries gives a service Nest's three attempts, without its delays.
func nestRetries(cfg *jetstream.Config) {
	quick := []time.Duration{time.Millisecond}
	cfg.Events.Retry, cfg.Broadcast.Retry, cfg.Ordered.Retry = quick, quick, quick
	cfg.Events.Consumer.MaxDeliver, cfg.Broadcast.Consumer.MaxDeliver, cfg.Ordered.Consumer.MaxDeliver = new(3), new(3), new(3)
}

func newNestService(w *e2e.World, name string, edits ...func(*jetstream.Config)) *nestService {
	if name == "packed" {
		edits = append(edits, func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
	}
	s := &nestService{Module: w.Module("name: "+name+"\n"+nestOptions[name], edits...), name: name}
	succeed := func(any) error { return nil }
	for pattern, outcome := range map[jetstream.Event[any]]func(any) error{
		"order.created": succeed, "order.fail": nestThrow,
		"order.retry":     func(any) error { return jetstream.RetryAfter(time.Millisecond, errors.New("not yet")) },
		"order.terminate": func(any) error { return jetstream.Drop("not wanted") },
	} {
		pattern.Handle(s.Module, s.handler(outcome))
	}
	jetstream.Broadcast[any]("config.updated").Handle(s.Module, s.handler(succeed))
	jetstream.Broadcast[any]("config.fail").Handle(s.Module, s.handler(nestThrow))
	jetstream.Ordered[any]("order.status").Handle(s.Module, s.handler(succeed))
	jetstream.Ordered[any]("order.status-fail").Handle(s.Module, s.handler(nestThrow))
	for _, pattern := range []jetstream.Command[any, any]{"order.get", "echo", "void", "fail", "slow", "stream", nestSumPattern} {
		pattern.Handle(s.Module, s.answer)
	}
	return s
}

func (s *nestService) note(msg *jetstream.Message[any]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handled = append(s.handled, msg)
}

func (s *nestService) seen() []*jetstream.Message[any] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.handled
}

func (s *nestService) handler(outcome func(any) error) func(context.Context, *jetstream.Message[any]) error {
	return func(_ context.Context, msg *jetstream.Message[any]) error {
		s.note(msg)
		return outcome(msg.Data)
	}
}

func (s *nestService) answer(ctx context.Context, msg *jetstream.Message[any]) (any, error) {
	s.note(msg)
	switch msg.Pattern {
	case "order.get":
		return map[string]any{"id": msg.Data.(map[string]any)["id"], "status": "paid"}, nil
	case "fail":
		return nil, nestThrow(msg.Data)
	case "slow":
		<-ctx.Done()
		return nil, ctx.Err()
	case "stream":
		return 1, nil
	case nestSumPattern:
		return msg.Data.([]any)[0].(float64) + msg.Data.([]any)[1].(float64), nil
	}
	return msg.Data, nil
}

func nestThrow(data any) error {
	request, _ := data.(map[string]any)
	switch request["throw"] {
	case "rpc-object":
		return &jetstream.CommandError{Code: "NOT_FOUND", Message: "no such order", Details: map[string]any{"id": 7}}
	case "rpc-string":
		return &jetstream.CommandError{Message: "no such order"}
	case "multiline":
		return &jetstream.CommandError{Message: "line one\nline two"}
	case "string":
		panic("boom")
	}
	return errors.New("boom")
}

// receivers names the services that the case's request reached.
func (c *nestCase) receivers() []string {
	if c.file == "broadcast" {
		return []string{"orders", "billing"}
	}
	if c.Nest.Target != "" {
		return []string{c.Nest.Target}
	}
	subject := c.Raw.Subject
	if strings.HasPrefix(subject, "broadcast.") {
		subject = c.Wire[0].Subject
	}
	name, _, _ := strings.Cut(subject, "__")
	return []string{name}
}
