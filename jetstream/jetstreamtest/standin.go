package jetstreamtest

import (
	"context"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

// StandIn creates the streams of a service that does not run in the test, so that events,
// ordered messages and schedules can be sent to it. They allow every option of a send.
// Of cfg, which may be [Server.Config]'s, only the name and the subject prefixes count.
//
// A topic needs no stand-in, since its publisher owns the stream.
func (s *Server) StandIn(cfg jetstream.Config) {
	s.t.Helper()
	m, err := jetstream.NewModule(s.standInConfig(cfg))
	if err != nil {
		s.t.Fatal(err)
	}
	// The handlers only put the streams in the plan. A stream takes all that is under its prefix.
	never := func(context.Context, *jetstream.Message[[]byte]) error { return nil }
	jetstream.Event[[]byte]("stand-in").Handle(m, never)
	jetstream.Broadcast[[]byte]("stand-in").Handle(m, never)
	jetstream.Ordered[[]byte]("stand-in").Handle(m, never)
	jetstream.Recurring[[]byte]("stand-in").Handle(m, never)

	needs := s.connections(m)[0]
	// A consumer that nobody reads would hold on to the shared broadcast stream.
	needs.Subscriptions = nil
	_, err = provisioning.Apply(s.t.Context(), s.Conn(), needs)
	if err != nil {
		s.t.Fatalf("stand in for %s: %v", cfg.Name, err)
	}
}

func (s *Server) standInConfig(given jetstream.Config) jetstream.Config {
	cfg := s.Config(given.Name)
	cfg.DLQ = &jetstream.DLQConfig{Disabled: true}
	cfg.Events.SubjectPrefix = given.Events.SubjectPrefix
	cfg.Broadcast.SubjectPrefix = given.Broadcast.SubjectPrefix
	cfg.Ordered.SubjectPrefix = given.Ordered.SubjectPrefix
	cfg.Schedule.SubjectPrefix = given.Schedule.SubjectPrefix
	cfg.Ordered.Stream = jetstream.StreamConfig{AllowMsgTTL: new(true), AllowAtomic: new(true)}
	cfg.Events.Stream = jetstream.StreamConfig{AllowMsgTTL: new(true), AllowAtomic: new(true), AllowMsgSchedules: new(true)}
	return cfg
}
