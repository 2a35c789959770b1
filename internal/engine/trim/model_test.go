package trim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

const modelKeep = time.Hour

// model is a log and its consumers. It answers as a server does, and knows besides
// what a server does not: which messages have really been handled.
type model struct {
	mu        sync.Mutex
	now       time.Time
	created   time.Time
	config    natsjs.StreamConfig
	messages  []*link.Stored
	last      uint64
	consumers []*modelConsumer
	// newest is as in Options.
	newest []string
	// meddle runs before each listing of the consumers.
	meddle func()
	// sawCrowded says that the pass under way was shown a crowded stream.
	sawCrowded bool
	harm       []string
}

type modelConsumer struct {
	name    string
	created time.Time
	filters []string
	// A reader is ephemeral and sends no acks.
	reader     bool
	maxDeliver int
	offline    bool

	cursor, deliveries, ackFloor uint64
	// held are the messages that were delivered and are not handled.
	held      []uint64
	exhausted []uint64
	// A pull waits until pullEnds for as many more messages as wanted says.
	pullEnds time.Time
	wanted   int
}

func newModel(maxMessages int64, schedules bool) *model {
	began := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	return &model{now: began, created: began, meddle: func() {}, config: natsjs.StreamConfig{
		Name: "LOG", MaxMsgs: maxMessages, AllowMsgSchedules: schedules, Metadata: map[string]string{wire.Keep: modelKeep.String()},
	}}
}

func (m *model) tick() time.Time {
	m.now = m.now.Add(time.Microsecond)
	return m.now
}

func (m *model) publish(subject string, header nats.Header) {
	if int64(len(m.messages)) < m.config.MaxMsgs {
		m.last++
		m.messages = append(m.messages, &link.Stored{Subject: subject, Header: header, Sequence: m.last, Time: m.tick()})
	}
}

func matches(filters []string, msg *link.Stored) bool {
	return slices.ContainsFunc(filters, func(f string) bool { return subject.Contains(f, msg.Subject) })
}

func (m *model) undelivered(c *modelConsumer) []*link.Stored {
	return slices.DeleteFunc(slices.Clone(m.messages), func(msg *link.Stored) bool {
		return msg.Sequence <= c.cursor || !matches(c.filters, msg)
	})
}

// pull delivers up to n messages. A reader asks anew only when it holds none, but
// its earlier pull may still be waiting.
func (m *model) pull(c *modelConsumer, n int) {
	if !c.reader || len(c.held) == 0 {
		c.pullEnds, c.wanted = m.now.Add(time.Second), n
	}
	if !m.isPulling(c) {
		return
	}
	waiting := m.undelivered(c)
	for _, msg := range waiting[:min(c.wanted, len(waiting))] {
		c.cursor, c.held = msg.Sequence, append(c.held, msg.Sequence)
		c.deliveries++
		c.wanted--
	}
}

func (m *model) isPulling(c *modelConsumer) bool { return c.wanted > 0 && m.now.Before(c.pullEnds) }

// settle takes n held messages from the given index on out of flight.
func (c *modelConsumer) settle(index, n int) {
	c.held = slices.Delete(c.held, index, index+n)
	if len(c.held) == 0 {
		c.ackFloor = c.cursor
	} else if index == 0 {
		c.ackFloor = c.held[0] - 1
	}
}

func (c *modelConsumer) rewind() {
	if !c.reader {
		c.cursor, c.ackFloor, c.held, c.exhausted = 0, 0, nil, nil
	}
}

// rescueHidden rescues the exhausted messages that the server's counts cannot tell
// from those in flight. Trimming promises them only a time in which to be rescued.
func (c *modelConsumer) rescueHidden() {
	if len(c.exhausted) <= len(c.held) {
		c.exhausted = nil
	}
}

// whyNeeded says who needs a message, or nothing.
func (m *model) whyNeeded(msg *link.Stored) string {
	if msg.Header[natsjs.ScheduleHeader] != nil {
		return "it holds a schedule"
	}
	for _, c := range m.consumers {
		unsent := msg.Sequence > c.cursor && matches(c.filters, msg)
		if unsent || slices.Contains(c.held, msg.Sequence) || slices.Contains(c.exhausted, msg.Sequence) {
			return c.name + " has not handled it"
		}
	}
	isLater := func(other *link.Stored) bool { return other.Sequence > msg.Sequence && matches(m.newest, other) }
	if matches(m.newest, msg) && !slices.ContainsFunc(m.messages, isLater) {
		return "it is the newest"
	}
	return ""
}

func (m *model) Stream(context.Context, string) (*natsjs.StreamInfo, error) {
	state := natsjs.StreamState{Msgs: uint64(len(m.messages)), FirstSeq: m.last + 1, LastSeq: m.last, Consumers: len(m.consumers)}
	if len(m.messages) > 0 {
		state.FirstSeq, state.FirstTime = m.messages[0].Sequence, m.messages[0].Time
	}
	m.sawCrowded = m.sawCrowded || 4*int64(len(m.messages)+1) >= 3*m.config.MaxMsgs
	return &natsjs.StreamInfo{Config: m.config, Created: m.created, State: state, TimeStamp: m.tick()}, nil
}

func (m *model) Consumers(context.Context, string) (infos []*natsjs.ConsumerInfo, err error) {
	m.meddle()
	for _, c := range m.consumers {
		if c.offline {
			err = &link.IncompleteError{Missing: []string{c.name}}
			continue
		}
		info := &natsjs.ConsumerInfo{
			Name: c.name, Created: c.created, TimeStamp: m.tick(), NumPending: uint64(len(m.undelivered(c))),
			Config:    natsjs.ConsumerConfig{FilterSubjects: c.filters, MaxDeliver: c.maxDeliver, AckPolicy: natsjs.AckNonePolicy},
			Delivered: natsjs.SequenceInfo{Consumer: c.deliveries, Stream: c.cursor},
		}
		if m.isPulling(c) {
			info.NumWaiting = 1
		}
		if !c.reader {
			info.Config.Durable, info.Config.AckPolicy = c.name, natsjs.AckExplicitPolicy
			info.AckFloor.Stream, info.NumAckPending, info.NumRedelivered = c.ackFloor, len(c.held), len(c.exhausted)
		}
		infos = append(infos, info)
	}
	return infos, err
}

func (m *model) Get(_ context.Context, _ string, q link.Query) (last *link.Stored, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, msg := range m.messages {
		switch {
		case q.Last != "":
			if subject.Contains(q.Last, msg.Subject) {
				last = msg
			}
		case q.Next == "" && msg.Sequence == q.Sequence, q.Next != "" && msg.Sequence >= q.Sequence && subject.Contains(q.Next, msg.Subject):
			return msg, nil
		}
	}
	return last, nil
}

// Call purges or deletes, and notes each message that should have stayed.
func (m *model) Call(_ context.Context, endpoint string, request, _ any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if strings.HasPrefix(endpoint, "STREAM.INFO.") {
		return nil // Subjects are counted only for a filter that matches none.
	}
	var isRemoved func(*link.Stored) bool
	if strings.HasPrefix(endpoint, "STREAM.PURGE.") {
		start := request.(map[string]uint64)["seq"]
		isRemoved = func(msg *link.Stored) bool { return start == 0 || msg.Sequence < start }
	} else {
		isRemoved = func(msg *link.Stored) bool { return msg.Sequence == request.(map[string]any)["seq"] }
	}
	for _, msg := range m.messages {
		if !isRemoved(msg) {
			continue
		}
		why := m.whyNeeded(msg)
		if m.now.Sub(msg.Time) < modelKeep && !m.sawCrowded {
			why = "it is inside keep, and there is room"
		}
		if len(m.config.Metadata) != 1 || m.config.Metadata[wire.Keep] == "" {
			why = "the stream is being migrated, or has lost its mark"
		}
		if why != "" {
			m.harm = append(m.harm, fmt.Sprintf("message %d was removed, though %s", msg.Sequence, why))
		}
	}
	m.messages = slices.DeleteFunc(m.messages, isRemoved)
	return nil
}
