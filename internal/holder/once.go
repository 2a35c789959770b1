package holder

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrRefused means that a stream could not be trusted to keep a schedule.
var ErrRefused = errors.New("the stream cannot hold the schedule")

// configLifetime is how long what was read of a stream is believed.
const configLifetime = time.Minute

// Once is a message to deliver later.
type Once struct {
	// Msg is the message as it would be published now.
	Msg *nats.Msg
	At  time.Time
	// Subject is the holder's.
	Subject string
	// Stream is the name of the target's stream, or our best guess at it.
	Stream string
}

// Scheduler stores one-shot schedules. The zero value is ready to use.
type Scheduler struct {
	mu      sync.Mutex
	streams map[string]knownStream
}

type knownStream struct {
	config *natsjs.StreamConfig // nil if it may not be read
	readAt time.Time
}

// Schedule stores the holder, unless the stream would confirm it and then lose it.
func (s *Scheduler) Schedule(ctx context.Context, api link.API, once Once) (link.Ack, error) {
	if err := api.AwaitConnection(ctx); err != nil {
		return link.Ack{}, err
	}
	if version := api.ConnectedVersion(); version.Below(12) {
		return link.Ack{}, fmt.Errorf("%w: schedules need nats-server 2.12, and this is %v", ErrRefused, version)
	}
	stream := s.config(ctx, api, once, configLifetime)
	if stream != nil && stream.Retention == natsjs.InterestPolicy {
		return link.Ack{}, fmt.Errorf("%w: %s has interest retention, which drops a holder that no consumer matches", ErrRefused, stream.Name)
	}

	header := maps.Clone(once.Msg.Header)
	header.Set(headerWhen, "@at "+wire.Time(once.At))
	header.Set(headerTarget, once.Msg.Subject)
	header.Set(wire.OriginalID, header.Get(wire.MsgID)) // the delivery loses Nats-Msg-Id
	if ttl := header.Get(wire.TTL); ttl != "" {
		header.Set(headerTickTTL, ttl)
	}
	header.Set(wire.TTL, forever)
	msg := &nats.Msg{Subject: once.Subject, Header: header, Data: once.Msg.Data}
	ack, err := api.Publish(ctx, msg)
	if link.Code(err) == link.CodeTTLDisabled && header.Get(headerTickTTL) == "" {
		if err := outlives(s.config(ctx, api, once, 0), once.At); err != nil {
			return link.Ack{}, err
		}
		header.Del(wire.TTL)
		ack, err = api.Publish(ctx, msg)
	}
	if code := link.Code(err); code == link.CodeSchedulesDisabled || code == link.CodeTTLDisabled {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	} else if errors.Is(err, link.ErrNoStream) {
		err = fmt.Errorf("%w: it needs allow_msg_schedules, and to carry %s: %w", ErrRefused, once.Subject, err)
	}
	return ack, err
}

func outlives(stream *natsjs.StreamConfig, at time.Time) error {
	switch {
	case stream == nil:
		return fmt.Errorf("%w: it lacks allow_msg_ttl, and its max_age cannot be read", ErrRefused)
	case stream.MaxAge > 0 && time.Until(at)+time.Second >= stream.MaxAge:
		return fmt.Errorf("%w: the max_age of %s, %v, would delete it before it is due; set allow_msg_ttl", ErrRefused, stream.Name, stream.MaxAge)
	}
	return nil
}

func (s *Scheduler) config(ctx context.Context, api link.API, once Once, maxAge time.Duration) *natsjs.StreamConfig {
	s.mu.Lock()
	known := s.streams[once.Stream]
	s.mu.Unlock()
	if time.Since(known.readAt) < maxAge {
		return known.config
	}
	known = knownStream{readAt: time.Now()}
	info, err := api.Stream(ctx, once.Stream)
	if err != nil {
		if names, _ := api.StreamsFor(ctx, once.Subject); len(names) == 1 && names[0] != once.Stream {
			info, err = api.Stream(ctx, names[0])
		}
	}
	if err == nil {
		known.config = &info.Config
	} else if !errors.Is(err, link.ErrDenied) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams == nil {
		s.streams = map[string]knownStream{}
	}
	s.streams[once.Stream] = known
	return known.config
}
