package scheduling

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

const warningInterval = time.Minute

// Once is a message to deliver later.
type Once struct {
	// Msg is the message as it would be published now.
	Msg *nats.Msg
	// At is when it is due. If At is zero, it is due Delay from now on the server's clock.
	At    time.Time
	Delay time.Duration
	// Subject is that of its holder.
	Subject string
	// Stream is the name of the target's stream, or our best guess at it.
	Stream string
}

// Scheduler makes the holders of delayed messages. It remembers what it has read of
// their streams, and is safe for concurrent use.
type Scheduler struct {
	api       link.API
	ownStream string
	log       *slog.Logger
	// now is the sender's clock, which may be wrong.
	now func() time.Time

	mu      sync.Mutex
	streams map[string]*knownStream // by the name that was guessed
	warned  map[string]time.Time    // by stream and text
}

// NewScheduler returns the Scheduler of one connection. ownStream, unless it is empty,
// is asked for the server's time when a target's stream may not be read.
func NewScheduler(api link.API, ownStream string, log *slog.Logger) *Scheduler {
	return &Scheduler{
		api: api, ownStream: ownStream, log: log, now: time.Now,
		streams: map[string]*knownStream{}, warned: map[string]time.Time{},
	}
}

// Holder returns the message to publish for once. It fails if the stream would confirm
// that message and then lose it. Most calls need no request, so many holders can be
// on their way at once. The error of the publish should go through [Explain].
func (s *Scheduler) Holder(ctx context.Context, once Once) (*nats.Msg, error) {
	began := s.now()
	stream := s.recall(once.Stream)
	// A refusal is never made from memory, so that a mended stream works at once.
	if stream == nil || stream.refuses(once, began) != nil {
		var err error
		stream, err = s.learn(ctx, once)
		if err != nil {
			return nil, err
		}
		err = stream.refuses(once, began)
		if err != nil {
			return nil, err
		}
	}
	if once.At.IsZero() && !stream.clock.isSet() {
		s.warnRarely(once, "this delay counts on the sender's clock, since the server's cannot be read; grant $JS.API.STREAM.INFO on the stream")
	}
	if stream.restartLoses(stream.wait(once, began)) {
		s.warnRarely(once, "a server restart would delete this schedule once it is older than max_age; set max_age to 0")
	}
	msg := once.holder(once.due(stream.clock.at(began)))
	if stream.lacksTTLs() {
		msg.Header.Del(wire.TTL)
	}
	return msg, nil
}

func (s *Scheduler) warnRarely(once Once, text string) {
	key := once.Stream + " " + text
	s.mu.Lock()
	isDue := time.Since(s.warned[key]) > warningInterval
	if isDue {
		s.warned[key] = time.Now()
	}
	s.mu.Unlock()
	if isDue {
		s.log.Warn(text, "subject", once.Msg.Subject, "stream", once.Stream)
	}
}

// due returns when the message is due, given the server's time.
func (o Once) due(now time.Time) time.Time {
	if o.At.IsZero() {
		return now.Add(o.Delay)
	}
	return o.At
}

func (o Once) holder(due time.Time) *nats.Msg {
	header := maps.Clone(o.Msg.Header)
	header.Set(headerWhen, atSpec(due))
	header.Set(headerTarget, o.Msg.Subject)
	header.Set(wire.OriginalID, header.Get(wire.MsgID)) // the delivery loses Nats-Msg-Id
	// The sender's TTL is for the delivered message. The holder must last until then.
	ttl := header.Get(wire.TTL)
	if ttl != "" {
		header.Set(headerTickTTL, ttl)
	}
	header.Set(wire.TTL, forever)
	return &nats.Msg{Subject: o.Subject, Header: header, Data: o.Msg.Data}
}

// atSpec returns the schedule that fires once, no earlier than due.
func atSpec(due time.Time) string {
	// The header has milliseconds, so the time is rounded up. The server's clock
	// wraps, so that a time far in the past could be one in the future.
	due = due.Add(time.Millisecond - 1)
	if due.Year() < 2000 {
		due = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	return atPrefix + wire.Time(due)
}

// recall returns what was read of a stream, or nil if that is not recent.
func (s *Scheduler) recall(name string) *knownStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[name]
	if stream == nil || !stream.isFresh(s.now()) {
		return nil
	}
	return stream
}

// learn reads the stream that would store the holder, and the server's clock.
func (s *Scheduler) learn(ctx context.Context, once Once) (*knownStream, error) {
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	err := s.api.AwaitConnection(ctx)
	if err != nil {
		return nil, err
	}
	stream := &knownStream{version: s.api.Version(ctx), readAt: s.now()}
	info, err := read(ctx, func(ctx context.Context) (*natsjs.StreamInfo, error) { return s.find(ctx, stream, once) })
	isDenied := errors.Is(err, link.ErrDenied) || errors.Is(err, link.ErrNoJetStream)
	switch {
	case err == nil:
		stream.config = &info.Config
	case !isDenied && !link.IsNotFound(err):
		return nil, fmt.Errorf("read the stream's config: %w", err)
	case !stream.clock.isSet() && s.ownStream != "":
		_, _ = s.ask(ctx, stream, s.ownStream) // only for the clock
	}
	// A missing stream is not remembered. The publish will say what is missing.
	if !link.IsNotFound(err) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.streams[once.Stream] = stream
	}
	return stream, nil
}

// find describes the stream that takes the holder, whose name may not be the guessed one.
func (s *Scheduler) find(ctx context.Context, stream *knownStream, once Once) (*natsjs.StreamInfo, error) {
	info, err := s.ask(ctx, stream, once.Stream)
	if err == nil && subject.SetOf(info.Config.Subjects...).Covers(once.Subject) {
		return info, nil
	}
	names, _ := s.api.StreamsFor(ctx, once.Subject)
	if len(names) == 1 && names[0] != once.Stream {
		return s.ask(ctx, stream, names[0])
	}
	return info, err
}

// ask describes the named stream, and sets the clock of known by the answer.
func (s *Scheduler) ask(ctx context.Context, known *knownStream, name string) (*natsjs.StreamInfo, error) {
	asked := s.now()
	info, err := s.api.Stream(ctx, name)
	if err == nil {
		known.clock = serverClock{server: info.TimeStamp, local: asked}
	}
	return info, err
}
