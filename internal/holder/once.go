package holder

import (
	"cmp"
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
	Log    *slog.Logger
}

// Scheduler stores one-shot schedules. The zero value is ready to use.
type Scheduler struct {
	mu     sync.Mutex
	vetted map[string]*vetted // by stream
}

type vetted struct {
	knownStream
	at     time.Time
	warned sync.Once
}

type knownStream struct {
	config  *natsjs.StreamConfig // nil if it may not be read
	version link.Version
}

// Schedule stores the holder, unless the stream would confirm it and then lose it.
func (s *Scheduler) Schedule(ctx context.Context, api link.API, once Once) (link.Ack, error) {
	if err := api.AwaitConnection(ctx); err != nil {
		return link.Ack{}, err
	}
	fit, err := s.vet(ctx, api, once)
	if err != nil {
		return link.Ack{}, err
	}
	msg := once.holder()
	ack, err := api.Publish(ctx, msg)
	if link.Code(err) == link.CodeTTLDisabled && msg.Header.Get(headerTickTTL) == "" {
		var stream knownStream
		if stream, err = lookUp(ctx, api, once); err == nil {
			err = stream.keepsUntil(once.At)
		}
		if err != nil {
			return link.Ack{}, err
		}
		msg.Header.Del(wire.TTL)
		ack, err = api.Publish(ctx, msg)
	}
	if err == nil && fit.restartLoses(once.At) {
		fit.warned.Do(func() {
			once.Log.Warn("a server restart would delete this schedule once it is older than max_age; set max_age to 0",
				"subject", once.Msg.Subject, "stream", fit.config.Name, "max_age", fit.config.MaxAge)
		})
	}
	return ack, explain(err, once.Subject)
}

func (o Once) holder() *nats.Msg {
	// The header has milliseconds, and a delivery must not be early. The server's
	// clock wraps, so that a time far in the past could be one in the future.
	at := o.At.Add(time.Millisecond - 1)
	if at.Year() < 2000 {
		at = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	header := maps.Clone(o.Msg.Header)
	header.Set(headerWhen, "@at "+wire.Time(at))
	header.Set(headerTarget, o.Msg.Subject)
	header.Set(wire.OriginalID, header.Get(wire.MsgID)) // the delivery loses Nats-Msg-Id
	if ttl := header.Get(wire.TTL); ttl != "" {
		header.Set(headerTickTTL, ttl)
	}
	header.Set(wire.TTL, forever)
	return &nats.Msg{Subject: o.Subject, Header: header, Data: o.Msg.Data}
}

func (k knownStream) holds() error {
	switch {
	case k.version.Below(12):
		return fmt.Errorf("%w: schedules need nats-server 2.12, and this is %v", ErrRefused, k.version)
	case k.config == nil:
		return nil
	case !k.config.AllowMsgSchedules: // an old server behind a new one would not say so
		return fmt.Errorf("%w: %s lacks allow_msg_schedules", ErrRefused, k.config.Name)
	case k.config.Retention == natsjs.InterestPolicy:
		return fmt.Errorf("%w: %s has interest retention, which drops a holder that no consumer matches", ErrRefused, k.config.Name)
	}
	return nil
}

// keepsUntil judges a stream without TTLs, where max_age applies to holders too.
func (k knownStream) keepsUntil(at time.Time) error {
	switch s := k.config; {
	case s == nil:
		return fmt.Errorf("%w: it lacks allow_msg_ttl, and its max_age cannot be read", ErrRefused)
	case s.MaxAge > 0 && time.Until(at) >= s.MaxAge-time.Second:
		return fmt.Errorf("%w: the max_age of %s, %v, would delete it before it is due; set allow_msg_ttl", ErrRefused, s.Name, s.MaxAge)
	}
	return nil
}

// restartLoses reports whether the holder gets older than max_age, which a
// starting server applies without regard to TTLs unless it keeps delete markers.
func (k knownStream) restartLoses(at time.Time) bool {
	s := k.config
	return s != nil && s.MaxAge > 0 && s.SubjectDeleteMarkerTTL == 0 && time.Until(at) > s.MaxAge
}

// vet remembers only a stream that was fit, so that a mended one works at once.
func (s *Scheduler) vet(ctx context.Context, api link.API, once Once) (*vetted, error) {
	s.mu.Lock()
	known := s.vetted[once.Stream]
	s.mu.Unlock()
	if known != nil && time.Since(known.at) < configLifetime {
		return known, nil
	}
	stream, err := lookUp(ctx, api, once)
	known = &vetted{knownStream: stream, at: time.Now()}
	if link.IsNotFound(err) {
		return known, stream.holds() // the publish will say what is missing
	}
	if err := cmp.Or(err, stream.holds()); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.vetted == nil {
		s.vetted = map[string]*vetted{}
	}
	s.vetted[once.Stream] = known
	return known, nil
}

// lookUp reads the stream that would store the holder.
func lookUp(ctx context.Context, api link.API, once Once) (knownStream, error) {
	known := knownStream{version: api.Version(ctx)}
	info, err := read(ctx, func(ctx context.Context) (*natsjs.StreamInfo, error) {
		info, err := api.Stream(ctx, once.Stream)
		if err != nil || !subject.SetOf(info.Config.Subjects...).Covers(once.Subject) {
			if names, _ := api.StreamsFor(ctx, once.Subject); len(names) == 1 && names[0] != once.Stream {
				return api.Stream(ctx, names[0])
			}
		}
		return info, err
	})
	switch {
	case err == nil:
		known.config = &info.Config
	case !errors.Is(err, link.ErrDenied) && !errors.Is(err, link.ErrNoJetStream):
		return known, fmt.Errorf("read the stream's config: %w", err)
	}
	return known, nil
}
