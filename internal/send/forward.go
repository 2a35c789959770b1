package send

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/send/bulk"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrRejected means that a message would fail again, while others might not.
var ErrRejected = errors.New("the message cannot be published")

const (
	// shortestRun is the number of messages from which it pays to ask about their stream.
	shortestRun = 4
	// longestRun bounds the work that is lost when a run fails.
	longestRun = bulk.MaxAtomic

	// The server's codes for a Nats-Expected-* header that does not hold.
	codeWrongStream    = 10060
	codeWrongLastMsgID = 10070
)

// Forward publishes the messages so that none is stored ahead of an earlier one. It
// returns how many, from the first on, were confirmed, and why the next was not.
// connection returns the connection of a name.
//
// It works in rounds. The first message of a round goes alone, as any publish does. A
// run of those behind it then goes at once, by a method that cannot leave a hole. A
// message that fails in a run begins the next round, which finds out what is wrong.
func Forward(ctx context.Context, connection func(name string) (*Conn, error), messages []Prepared) (sent int, err error) {
	f := forwarder{window: longestRun}
	for sent < len(messages) {
		head := messages[sent]
		conn, err := connection(head.Connection)
		if err != nil {
			return sent, err
		}
		ack, err := conn.forwardOne(ctx, head)
		if err != nil {
			return sent, fmt.Errorf("publish to %s: %w", head.Subject, conn.classify(ctx, head, err))
		}
		sent++
		// Behind a duplicate there may be more of them. They fail an atomic batch, and
		// one that is the stream's newest message would join up a chain that has a hole.
		if head.isPlain() && !ack.Duplicate {
			sent += f.sendRun(ctx, conn, ack.Stream, head, messages[sent:])
		}
	}
	return sent, nil
}

func (c *Conn) forwardOne(ctx context.Context, p Prepared) (link.Ack, error) {
	ctx, cancel := link.WithDefaultTimeout(ctx)
	defer cancel()
	up, _ := c.api.State()
	switch {
	case !up:
		return link.Ack{}, link.ErrDisconnected
	case ctx.Err() != nil:
		return link.Ack{}, ctx.Err()
	case p.Cancels:
		return link.Ack{}, scheduling.Cancel(ctx, c.api, p.HolderPrefix, p.Holder)
	}
	msg := p.msg()
	err := c.checkTTL(msg)
	if err != nil {
		return link.Ack{}, err
	}
	if p.Holder == "" {
		return c.api.Publish(ctx, msg)
	}
	holder, err := c.scheduler.Holder(ctx, scheduling.Once{Msg: msg, At: p.At, Delay: p.Delay, Subject: p.Holder, Stream: p.Stream})
	if err != nil {
		return link.Ack{}, err
	}
	ack, err := c.api.Publish(ctx, holder)
	return ack, scheduling.Explain(err, p.Holder)
}

// classify adds [ErrRejected] to an error that is the message's own. Any other error is
// taken for the stream's or the connection's, which a later try may find mended.
func (c *Conn) classify(ctx context.Context, p Prepared, err error) error {
	var isOwn bool
	switch {
	case errors.Is(err, link.ErrNoStream):
		isOwn = c.leavesOut(ctx, p)
	case errors.Is(err, link.ErrFull):
		info, unread := c.api.Stream(ctx, p.Stream)
		isOwn = unread == nil && info.Config.MaxBytes > 0 && int64(storedSize(p.msg())) > info.Config.MaxBytes
	default:
		isOwn = errors.Is(err, link.ErrTooLarge) || errors.Is(err, link.ErrInvalid) || errors.Is(err, scheduling.ErrRefused) ||
			errors.Is(err, nats.ErrBadSubject) || errors.Is(err, nats.ErrBadHeaderMsg) ||
			slices.Contains([]int{codeWrongStream, codeWrongLastMsgID, link.CodeWrongLastSequence}, link.Code(err))
	}
	if isOwn {
		return fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return err
}

// leavesOut reports whether the message's stream exists and takes related subjects,
// but not this one. A stream that is closed for a migration takes no related subject.
func (c *Conn) leavesOut(ctx context.Context, p Prepared) bool {
	info, err := c.api.Stream(ctx, p.Stream)
	if err != nil {
		return false
	}
	firstToken, _, _ := strings.Cut(p.Subject, ".")
	_, _, related := subject.FirstOverlap(info.Config.Subjects, []string{firstToken + ".>"})
	return related && !takes(&info.Config, p.wireSubject())
}

func takes(stream *natsjs.StreamConfig, literal string) bool {
	return slices.ContainsFunc(stream.Subjects, func(pattern string) bool { return subject.Contains(pattern, literal) })
}

// msg returns the message with a map of headers of its own, which may be added to.
func (p Prepared) msg() *nats.Msg {
	header := make(nats.Header, len(p.Header)+1)
	for name, values := range p.Header {
		header[name] = values
	}
	return &nats.Msg{Subject: p.Subject, Header: header, Data: p.Data}
}

// isPlain reports whether the message can be part of a run. It must have an ID, and
// no schedule or condition of its own.
func (p Prepared) isPlain() bool {
	for name := range p.Header {
		if strings.HasPrefix(name, "Nats-Expected-") {
			return false
		}
	}
	return p.Holder == "" && p.Header.Get(wire.MsgID) != ""
}

// forwarder is what one call of [Forward] has learned so far.
type forwarder struct {
	// window is the length of the next run. It shrinks while runs fail.
	window int

	conn   *Conn
	stream string
	// config is that of the stream on conn, or nil if its messages must go one by one.
	config *natsjs.StreamConfig
}

// sendRun sends as many of the messages behind head as can go at once, and returns
// how many of them were confirmed. The named stream has just stored head.
func (f *forwarder) sendRun(ctx context.Context, conn *Conn, stream string, head Prepared, behind []Prepared) int {
	if len(behind) < shortestRun {
		return 0
	}
	if f.conn != conn || f.stream != stream {
		f.conn, f.stream = conn, stream
		f.config = conn.configForRuns(ctx, stream)
	}
	if f.config == nil {
		return 0
	}
	run := f.cut(head, behind)
	if len(run) == 0 {
		return 0
	}
	confirmed := 0
	if f.config.AllowAtomicPublish {
		_, err := bulk.AtomicOnce(ctx, conn.api, run, link.AckTimeout)
		if err == nil {
			confirmed = len(run)
		}
	} else {
		confirmed = bulk.Chain(ctx, conn.api, head.Header.Get(wire.MsgID), run)
	}
	if confirmed == len(run) {
		f.window = min(2*f.window, longestRun)
	} else {
		f.window = max(2*confirmed, len(run)/4, 1)
		f.window = min(f.window, longestRun)
	}
	return confirmed
}

// cut returns the longest run at the start of behind.
func (f *forwarder) cut(head Prepared, behind []Prepared) []*nats.Msg {
	behind = behind[:min(len(behind), f.window)]
	run := make([]*nats.Msg, 0, len(behind))
	ids := make(map[string]bool, len(behind)+1)
	ids[head.Header.Get(wire.MsgID)] = true
	for _, p := range behind {
		id := p.Header.Get(wire.MsgID)
		if !p.isPlain() || ids[id] || p.Connection != head.Connection || !takes(f.config, p.Subject) {
			break
		}
		ids[id] = true
		run = append(run, p.msg())
	}
	return run
}

// configForRuns returns the config of a stream that can take several messages at once
// and in order, or nil.
func (c *Conn) configForRuns(ctx context.Context, stream string) *natsjs.StreamConfig {
	info, err := c.api.StreamIfAllowed(ctx, stream)
	if err != nil {
		return nil
	}
	config := &info.Config
	// The headers of a run stay on its messages. A stream that is fed by republishing
	// would act on them, and so would a mirror on an older server.
	if config.RePublish != nil || c.api.ConnectedVersion().Below(12) {
		return nil
	}
	if !config.AllowAtomicPublish && config.Replicas > 1 {
		return nil
	}
	return config
}
