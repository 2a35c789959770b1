package migrate

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/wire"
)

// renamed replaces "Nats-" in the headers that must not act a second time.
const renamed = "x-original-nats-"

// saved is a message in the archive, which is a gob stream of them.
type saved struct {
	Subject  string
	Header   nats.Header
	Data     []byte
	Sequence uint64
}

// isHolder reports whether the message holds a schedule.
func (s saved) isHolder() bool { return s.Header.Get(natsjs.ScheduleHeader) != "" }

// saveCopies writes every message to w. It fails on one that could not be published again.
func (m *migration) saveCopies(ctx context.Context, w io.Writer) error {
	encoder := gob.NewEncoder(w)
	for stored, err := range m.messages(ctx, 0) {
		if err != nil {
			return err
		}
		s := saved{stored.Subject, stored.Header, stored.Data, stored.Sequence}
		if !m.canSend(m.copyOf(s, false)) {
			return fmt.Errorf("message %d has headers that cannot be sent again, or is too large for max_payload; "+
				"moving it as it is takes nats-server 2.15", s.Sequence)
		}
		err := encoder.Encode(s)
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *migration) canSend(msg *nats.Msg) bool {
	for name := range msg.Header {
		if !wire.ValidHeaderName(name) {
			return false
		}
	}
	return int64(msg.Size()-len(msg.Subject)) <= m.api.Conn.MaxPayload()
}

func (m *migration) eachCopy(ctx context.Context, visit func(saved) error) error {
	decoder := gob.NewDecoder(m.readArchive(ctx))
	for {
		var s saved
		err := decoder.Decode(&s)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(s)
		}
		if err != nil {
			return err
		}
	}
}

// countCopies reads the archive back, and notes where each consumer will stand.
func (m *migration) countCopies(ctx context.Context) error {
	var all, plain uint64
	durables := m.Saved.durables()
	m.Floors = map[string]uint64{}
	err := m.eachCopy(ctx, func(s saved) error {
		all++
		if s.isHolder() {
			return nil
		}
		plain++
		for _, c := range durables {
			if s.Sequence <= floorOf(c) {
				m.Floors[c.Name] = m.Saved.State.LastSeq + plain
			}
		}
		return nil
	})
	if err == nil && all+m.Saved.WithTTL < m.Saved.State.Msgs {
		return fmt.Errorf("the backup has %d of its %d messages", all, m.Saved.State.Msgs)
	}
	m.Saved.State.Msgs = plain
	return err
}

// copyOf addresses a message to the closed stream.
func (m *migration) copyOf(s saved, keepTTL bool) *nats.Msg {
	header := nats.Header{}
	for name, values := range s.Header {
		stays := name == wire.MsgID || name == wire.TTL && keepTTL ||
			s.isHolder() && (strings.HasPrefix(name, natsjs.ScheduleHeader) || name == natsjs.MsgRollup)
		rest, ok := strings.CutPrefix(name, "Nats-")
		if ok && !stays {
			name = renamed + rest
		}
		header[name] = values
	}
	return &nats.Msg{Subject: m.closedSubject() + "." + s.Subject, Header: header, Data: s.Data}
}

// withDoor gives the closed stream a subject that only the migration publishes to.
// A transform strips it off, so each copy is stored under its original subject.
func (m *migration) withDoor(c Config, others ...string) Config {
	door := m.closedSubject() + ".>"
	return c.with(map[string]any{
		"subjects":          append(others, door),
		"subject_transform": natsjs.SubjectTransformConfig{Source: door, Destination: ">"},
		"first_seq":         m.Saved.State.LastSeq + 1,
	})
}

// restoreCopies makes the stream and publishes all but the schedules to it. A publish
// whose outcome is unknown is not repeated; the whole step starts over instead.
func (m *migration) restoreCopies(ctx context.Context, config Config) error {
	err := m.api.Call(ctx, "STREAM.CREATE."+m.stream, m.withDoor(config), nil)
	if err != nil {
		return err
	}
	err = m.awaitReplicas(ctx)
	if err != nil {
		return err
	}
	next, keepTTL := m.Saved.State.LastSeq+1, config.typed().AllowMsgTTL
	return m.eachCopy(ctx, func(s saved) error {
		if s.isHolder() {
			return nil
		}
		msg := m.copyOf(s, keepTTL)
		ack, err := m.api.PublishOnce(ctx, msg)
		if err == nil && ack.Duplicate { // An earlier message had this ID, more than a duplicate window before.
			wire.Reissue(msg.Header, fmt.Sprint("copy", s.Sequence))
			if !m.canSend(msg) { // There is no room for the header that keeps its ID.
				msg = m.copyOf(s, keepTTL)
				msg.Header.Del(wire.MsgID)
			}
			ack, err = m.api.PublishOnce(ctx, msg)
		}
		if errors.Is(err, nats.ErrNoResponders) || err == nil && ack.Sequence != next {
			return fmt.Errorf("%w: message %d was not stored as %d", errUnsettled, s.Sequence, next)
		}
		next++
		return err
	})
}

// reschedule publishes the holders of schedules. The server requires their targets
// to be among the stream's subjects, and that lets publishers in. So this step comes
// after every step that could delete the stream again.
func (m *migration) reschedule(ctx context.Context) (phase, error) {
	targets := map[string]bool{}
	err := m.eachCopy(ctx, func(s saved) error {
		if s.isHolder() {
			for _, target := range slices.Concat(s.Header[natsjs.ScheduleTargetHeader], s.Header[natsjs.ScheduleSourceHeader]) {
				targets[target] = true
			}
		}
		return nil
	})
	if err != nil || len(targets) == 0 {
		return opening, err
	}
	err = m.writeConfig(ctx, m.withDoor(m.staged(), slices.Sorted(maps.Keys(targets))...))
	if err != nil {
		return "", err
	}
	keepTTL := m.target().typed().AllowMsgTTL
	return opening, m.eachCopy(ctx, func(s saved) error {
		if !s.isHolder() {
			return nil
		}
		msg := m.copyOf(s, keepTTL)
		// The ID keeps a repeat of this step from setting a schedule that has fired since.
		if msg.Header.Get(wire.MsgID) == "" {
			msg.Header.Set(wire.MsgID, fmt.Sprint(m.Archive.Subject, ".holder.", s.Sequence))
			if !m.canSend(msg) {
				msg.Header.Del(wire.MsgID)
			}
		}
		_, err := m.api.Publish(ctx, msg)
		return wrap(err, "put back the schedule on "+s.Subject)
	})
}
