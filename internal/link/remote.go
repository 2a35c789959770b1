package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
)

// This file reads a message from a stream that lies behind a leaf link.
//
// The leader answers in base64, and an answer above max_payload closes the link for
// all its clients. A direct get carries the message as it is, but any replica or
// mirror may answer, and may be behind. So a direct get finds the message and its
// size, and the leader is asked only what it can answer in few enough bytes. Only the
// leader is believed when it says that a message is gone.

const (
	// envelope is room for what the leader's answer has besides headers and body.
	envelope = 8 << 10
	// replicaTries is how often replicas that may be behind are asked for a message.
	replicaTries = 4
)

var (
	errNoDirectGet = errors.New("the stream or the user has no direct get")
	errMirror      = errors.New("a mirror answered, which may have only a part of the stream")
)

// MaxReadable is the size, headers included, of the largest message on a stream's
// subject that can be read back across a leaf link. A direct get adds headers.
func (l *Link) MaxReadable(stream, subject string) int64 {
	const namesAndNumbers = 160
	return l.Conn.MaxPayload() - int64(len(stream)+len(subject)+namesAndNumbers)
}

// isRemote reports whether a leaf link may lie between us and JetStream.
func (a API) isRemote() bool {
	connected := a.server.Load()
	return !connected.jetStream || a.Domain != "" && a.Domain != connected.domain
}

// remoteStream is one stream for the length of one read.
type remoteStream struct {
	api  API
	name string
	info *natsjs.StreamInfo // nil if we may not ask
	// fits is the size of the largest message that the leader can answer with.
	fits uint64
}

func (a API) getRemote(ctx context.Context, stream string, q Query) (*Stored, error) {
	s := remoteStream{api: a, name: stream}
	err := a.optional(a.Subject("STREAM.INFO."+stream), func() (err error) {
		s.info, err = a.Stream(ctx, stream)
		return err
	})
	if err != nil && !errors.Is(err, ErrDenied) {
		return nil, err
	}
	limit := a.Conn.MaxPayload()
	s.fits = uint64(limit-min(envelope, limit/4)) / 4 * 3
	if s.endsBefore(q) {
		return nil, nil
	}
	if !s.mayAnswerTooMuch(q) {
		return a.getFromLeader(ctx, stream, q)
	}

	m, err := s.find(ctx, q)
	if !errors.Is(err, errNoDirectGet) {
		return m, err
	}
	// Without a direct get the message's size is unknown, so go by the stream's average.
	if s.info != nil && s.info.State.Bytes/max(s.info.State.Msgs, 1) > s.fits {
		return nil, fmt.Errorf("%w to be read from stream %s across a leaf link: set allow_direct on the stream, and let the NATS user publish to %q",
			ErrTooLarge, stream, "$JS.API.DIRECT.GET."+stream)
	}
	return a.getFromLeader(ctx, stream, q)
}

// endsBefore reports whether a search begins past the leader's last message. Asking
// for it anyway might bring a large message that has arrived since.
func (s remoteStream) endsBefore(q Query) bool {
	if s.info == nil || s.info.Cluster != nil && s.info.Cluster.Leader == "" {
		return false
	}
	return !q.isExact() && (s.info.State.Msgs == 0 || q.Sequence > s.info.State.LastSeq)
}

// mayAnswerTooMuch reports false if the stream's state shows that the leader's
// answer will fit.
func (s remoteStream) mayAnswerTooMuch(q Query) bool {
	if s.info == nil {
		return true
	}
	state, maxSize := s.info.State, s.info.Config.MaxMsgSize
	absent := q.Sequence > state.LastSeq || q.isExact() && q.Sequence < state.FirstSeq
	allSmall := state.Bytes <= s.fits || maxSize > 0 && uint64(maxSize) <= s.fits
	return !absent && !allSmall
}

// find answers a query by direct gets, each checked with the leader.
func (s remoteStream) find(ctx context.Context, q Query) (*Stored, error) {
	if q.Last != "" {
		return s.findLast(ctx, q.Last)
	}
	for {
		m, err := s.askReplicas(ctx, q)
		if err != nil {
			return nil, err
		}
		if m == nil {
			return s.api.getFromLeader(ctx, s.name, q)
		}
		confirmed, err := s.confirm(ctx, m)
		if err != nil || confirmed != nil || q.isExact() {
			return confirmed, err
		}
		q.Sequence = m.Sequence + 1
	}
}

// findLast goes on from a replica's last message until the leader has no later one.
func (s remoteStream) findLast(ctx context.Context, subject string) (*Stored, error) {
	last, err := s.askReplicas(ctx, Query{Last: subject})
	if err != nil {
		return nil, err
	}
	// The bound is for a subject that is written faster than it can be read.
	for try := 0; last != nil && try < replicaTries; try++ {
		later, err := s.find(ctx, Query{Sequence: last.Sequence + 1, Next: subject})
		if err != nil {
			return nil, err
		}
		if later == nil {
			break
		}
		last = later
	}
	if last != nil && last.size() > s.fits {
		return last, nil
	}
	return s.api.getFromLeader(ctx, s.name, Query{Last: subject})
}

// confirm returns nil if the leader no longer has m. A message that is too large to
// ask for is believed, unless the stream's state says otherwise.
func (s remoteStream) confirm(ctx context.Context, m *Stored) (*Stored, error) {
	switch {
	case m.size() <= s.fits:
		return s.api.getFromLeader(ctx, s.name, Query{Sequence: m.Sequence})
	case s.info != nil && m.Sequence < s.info.State.FirstSeq:
		return nil, nil
	}
	return m, nil
}

// askReplicas returns nil if they have no such message. A replica applies a message
// a moment after its leader, so one such answer is not enough.
func (s remoteStream) askReplicas(ctx context.Context, q Query) (*Stored, error) {
	tries := replicaTries
	if s.replicasAreCurrent() {
		tries = 1
	}
	delay := backoff.Backoff{Min: 10 * time.Millisecond, Max: 100 * time.Millisecond}
	for try := 1; ; try++ {
		m, err := s.askReplica(ctx, q)
		if errors.Is(err, errMirror) { // The next request may reach the stream itself.
			tries = replicaTries
			err = nil
		}
		if m != nil || err != nil || try >= tries {
			return m, err
		}
		if !delay.Wait(ctx) {
			return nil, ctx.Err()
		}
	}
}

// replicasAreCurrent reports whether the leader is the only replica, or the others
// have had its last message for a while.
func (s remoteStream) replicasAreCurrent() bool {
	switch {
	case s.info == nil:
		return false
	case s.info.Cluster == nil || len(s.info.Cluster.Replicas) == 0:
		return true
	case s.info.TimeStamp.Sub(s.info.State.LastTime) < time.Second:
		return false
	}
	return !slices.ContainsFunc(s.info.Cluster.Replicas, func(p *natsjs.PeerInfo) bool { return !p.Current || p.Lag > 0 })
}

func (s remoteStream) askReplica(ctx context.Context, q Query) (*Stored, error) {
	if s.info != nil && !s.info.Config.AllowDirect {
		return nil, errNoDirectGet
	}
	body, _ := json.Marshal(q)
	request := &nats.Msg{Subject: s.api.Subject("DIRECT.GET." + s.name), Data: body}
	var reply *nats.Msg
	err := s.api.optional(request.Subject, func() (err error) {
		reply, err = s.api.Request(ctx, request, AckTimeout)
		return err
	})
	switch {
	case errors.Is(err, ErrDenied), errors.Is(err, nats.ErrNoResponders):
		return nil, errNoDirectGet
	case errors.Is(err, nats.ErrTimeout) && s.info == nil: // Across a link, a stream without direct get is silent.
		return nil, errNoDirectGet
	case err != nil:
		return nil, err
	}
	return s.parseDirect(reply)
}

// parseDirect returns nil for a reply that is a status.
func (s remoteStream) parseDirect(reply *nats.Msg) (*Stored, error) {
	if reply.Header[natsjs.SequenceHeader] == nil && len(reply.Data) == 0 {
		return nil, nil
	}
	// The server adds its headers after the message's own, which may have the same
	// names. So take removes and returns only the last value.
	take := func(name string) string {
		values := reply.Header[name]
		if len(values) == 0 {
			return ""
		}
		reply.Header[name] = values[:len(values)-1]
		if len(values) == 1 {
			delete(reply.Header, name)
		}
		return values[len(values)-1]
	}
	stream := take(natsjs.StreamHeader)
	if stream != "" && stream != s.name {
		return nil, errMirror
	}
	m := &Stored{Subject: take(natsjs.SubjectHeader), Data: reply.Data}
	var badSequence, badTime error
	m.Sequence, badSequence = strconv.ParseUint(take(natsjs.SequenceHeader), 10, 64)
	m.Time, badTime = time.Parse(time.RFC3339Nano, take(natsjs.TimeStampHeaer))
	err := errors.Join(badSequence, badTime)
	if err != nil {
		return nil, fmt.Errorf("unreadable answer to a direct get: %w", err)
	}
	if len(reply.Header) > 0 {
		m.Header = reply.Header
	}
	return m, nil
}
