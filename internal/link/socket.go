package link

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/jetbind/jetbind/internal/graceful"
)

const (
	// writePatience is how long a write waits for the kernel before it is queued.
	writePatience = 10 * time.Millisecond
	// closePatience is how long Close lets the queue empty.
	closePatience = 100 * time.Millisecond
	// queueLimit bounds the queue, since some senders, such as those of replies, do not
	// wait for room in the backlog. Beyond the limit a write does wait. If the peer then
	// reads nothing for queuePatience, the socket is closed.
	queueLimit    = 32 << 20
	queuePatience = time.Second
	// writeChunk is how much of the queue is written at once, so that those who wait
	// for a long queue see it shrink.
	writeChunk = 64 << 10
	// A write of less than smallWrite that comes within burstGap of the one before is
	// part of a burst. It is queued, so that it shares a system call with the next ones.
	smallWrite = 8 << 10
	burstGap   = 50 * time.Microsecond
)

var errNotReading = errors.New("the server has stopped reading from the connection")

// socket is a connection whose writes do not wait for the peer. What the peer
// does not take at once goes to a queue, which a goroutine writes in order. So do the
// small writes of many concurrent senders, which nats.go would make nearly one by one.
type socket struct {
	net.Conn
	backlog *backlog
	// resumable says that a write which timed out can be continued. That is not
	// so for TLS, say, so on a connection of an unknown type every write is queued.
	resumable bool
	progress  chan struct{} // signalled whenever unwritten falls
	lastWrite time.Time     // when the last Write ended

	mu        sync.Mutex
	queue     []byte
	spare     []byte // what the goroutine took last, whose memory the queue gets next
	unwritten int    // the queue, and what the goroutine has taken from it
	err       error  // why nothing more can be written
}

func newSocket(conn net.Conn, b *backlog) *socket {
	_, isTCP := conn.(*net.TCPConn)
	return &socket{Conn: conn, backlog: b, resumable: isTCP, progress: make(chan struct{}, 1)}
}

// Write is called by one goroutine at a time.
func (s *socket) Write(p []byte) (int, error) {
	unwritten, err := s.state()
	if err == nil && unwritten >= queueLimit {
		err = s.awaitShorterQueue()
	}
	if err != nil {
		return 0, err
	}
	written := 0
	now := time.Now()
	inBurst := len(p) < smallWrite && now.Sub(s.lastWrite) < burstGap
	s.lastWrite = now
	if unwritten == 0 && s.resumable && !inBurst {
		_ = s.Conn.SetWriteDeadline(now.Add(writePatience)) // If this fails, so does the write.
		written, err = s.Conn.Write(p)
		s.lastWrite = time.Now()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
	s.enqueue(p[written:])
	return len(p), nil
}

func (s *socket) state() (unwritten int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unwritten, s.err
}

// awaitShorterQueue returns once the queue is below queueLimit, or has been abandoned.
func (s *socket) awaitShorterQueue() error {
	for {
		select {
		case <-s.progress:
		case <-time.After(queuePatience):
			s.abandon(errNotReading)
			_ = s.Conn.Close() // Its next read fails, which makes nats.go reconnect.
		}
		unwritten, err := s.state()
		if err != nil || unwritten < queueLimit {
			return err
		}
	}
}

func (s *socket) enqueue(p []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || len(p) == 0 {
		return
	}
	if s.unwritten == 0 {
		go s.writeQueue()
	}
	s.queue = append(s.queue, p...)
	s.count(len(p))
}

// writeQueue runs for as long as anything is unwritten.
func (s *socket) writeQueue() {
	// A direct write has left its deadline behind. If this fails, so does the next write.
	_ = s.Conn.SetWriteDeadline(time.Time{})
	for more := true; more; {
		runtime.Gosched() // The senders that are ready to run add to the queue first.
		taken := s.take()
		if len(taken) == 0 { // The queue was abandoned.
			return
		}
		for chunk := range slices.Chunk(taken, writeChunk) {
			_, err := s.Conn.Write(chunk)
			if err != nil {
				s.abandon(err)
				return
			}
			more = s.wrote(len(chunk))
		}
	}
}

// take empties the queue and returns what it held, which is valid until the next call.
func (s *socket) take() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.queue
	s.queue, s.spare = s.spare[:0], nil
	if cap(taken) <= writeChunk { // One stall should not keep its memory for ever.
		s.spare = taken
	}
	return taken
}

// wrote counts n bytes as written, and reports whether there are more.
func (s *socket) wrote(n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.count(-n)
	}
	return s.unwritten > 0
}

// abandon drops the queue, and fails every later write.
func (s *socket) abandon(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = fmt.Errorf("%w: %w", ErrDisconnected, cause)
		s.queue = nil
		s.count(-s.unwritten)
	}
}

// count changes the number of unwritten bytes by n. The caller holds mu.
func (s *socket) count(n int) {
	s.unwritten += n
	s.backlog.add(n)
	if n < 0 {
		graceful.Nudge(s.progress)
	}
}

// Close gives the queue a moment, since nats.go closes right after its last write.
func (s *socket) Close() error {
	patience := time.After(closePatience)
	for unwritten, _ := s.state(); unwritten > 0; unwritten, _ = s.state() {
		select {
		case <-s.progress:
		case <-patience:
			s.abandon(net.ErrClosed)
		}
	}
	s.abandon(net.ErrClosed)
	return s.Conn.Close()
}

// SetDeadline bounds only the reads, as writes do not wait.
func (s *socket) SetDeadline(t time.Time) error { return s.SetReadDeadline(t) }

// SetWriteDeadline does nothing, as writes do not wait.
func (s *socket) SetWriteDeadline(time.Time) error { return nil }
