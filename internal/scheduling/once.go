package scheduling

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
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
	// Subject is the holder's.
	Subject string
	// Stream is the name of the target's stream, or our best guess at it.
	Stream string
	// OwnStream names a stream that tells the time if Stream may not be read. It may be empty.
	OwnStream string
	Log       *slog.Logger
}

// Scheduler makes the holders of one-shot schedules. The zero value is ready to use.
type Scheduler struct {
	// now stands in for the sender's clock in tests.
	now func() time.Time

	mu      sync.Mutex
	streams map[string]*knownStream // by the name that was guessed
	warned  map[string]time.Time    // by stream and text
}

// Holder returns the message to publish for once, unless the stream would confirm
// it and then lose it. Most calls need no request, so holders can be pipelined.
// The error of that publish should go through [Explain].
func (s *Scheduler) Holder(ctx context.Context, api link.API, once Once) (*nats.Msg, error) {
	began := s.localTime()
	stream := s.recall(once.Stream)
	// A refusal is never made from memory, so that a mended stream works at once.
	if stream == nil || stream.refuses(once, began) != nil {
		var err error
		if stream, err = s.learn(ctx, api, once); err != nil {
			return nil, err
		}
		if err := stream.refuses(once, began); err != nil {
			return nil, err
		}
	}
	s.warn(stream, once, began)
	msg := once.holder(once.due(stream.clock.at(began)))
	if stream.lacksTTLs() {
		msg.Header.Del(wire.TTL)
	}
	return msg, nil
}

// warn tells of what may go wrong with a schedule that is accepted.
func (s *Scheduler) warn(stream *knownStream, once Once, began time.Time) {
	if once.At.IsZero() && !stream.clock.isSet() {
		s.warnRarely(once, "this delay counts on the sender's clock, since the server's cannot be read; grant $JS.API.STREAM.INFO on the stream")
	}
	if stream.restartLoses(stream.wait(once, began)) {
		s.warnRarely(once, "a server restart would delete this schedule once it is older than max_age; set max_age to 0")
	}
}

func (s *Scheduler) warnRarely(once Once, text string) {
	key := once.Stream + " " + text
	s.mu.Lock()
	isDue := time.Since(s.warned[key]) > warningInterval
	if isDue {
		if s.warned == nil {
			s.warned = map[string]time.Time{}
		}
		s.warned[key] = time.Now()
	}
	s.mu.Unlock()
	if isDue {
		once.Log.Warn(text, "subject", once.Msg.Subject, "stream", once.Stream)
	}
}

func (s *Scheduler) localTime() time.Time {
	if s.now != nil {
		return s.now()
	}
	return time.Now()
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
	if ttl := header.Get(wire.TTL); ttl != "" {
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

func (s *Scheduler) recall(name string) *knownStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream := s.streams[name]; stream != nil && stream.isFresh(s.localTime()) {
		return stream
	}
	return nil
}

// learn reads the stream that would store the holder, and the server's clock.
func (s *Scheduler) learn(ctx context.Context, api link.API, once Once) (*knownStream, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	if err := api.AwaitConnection(ctx); err != nil {
		return nil, err
	}
	stream := &knownStream{version: api.Version(ctx), readAt: s.localTime()}
	err := stream.read(ctx, api, once, s.localTime)
	switch {
	case link.IsNotFound(err):
		return stream, nil // the publish will say what is missing
	case err != nil:
		return nil, fmt.Errorf("read the stream's config: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams == nil {
		s.streams = map[string]*knownStream{}
	}
	s.streams[once.Stream] = stream
	return stream, nil
}
