package link

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tcpPair(t *testing.T) (near, far net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	near, err = new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	far, err = listener.Accept()
	require.NoError(t, err)
	// Left alone, the kernel grows its buffers until a test's writes no longer stall.
	require.NoError(t, near.(*net.TCPConn).SetWriteBuffer(256<<10))
	require.NoError(t, far.(*net.TCPConn).SetReadBuffer(256<<10))
	return near, far
}

func TestASocketKeepsItsBytesInOrderThroughStalls(t *testing.T) {
	t.Parallel()
	pairs := map[string]func(*testing.T) (net.Conn, net.Conn){
		"TCP":  tcpPair,
		"pipe": func(*testing.T) (net.Conn, net.Conn) { return net.Pipe() },
	}
	for name, pair := range pairs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := pair(t)
			defer func() { _ = far.Close() }()
			var b backlog
			s := newSocket(near, &b)
			defer func() { _ = s.Close() }()
			random := rand.NewChaCha8([32]byte{})
			sent, received := make([]byte, 16<<20), make([]byte, 16<<20)
			for range 2 {
				_, _ = random.Read(sent)
				for chunk := range slices.Chunk(sent, 33_333) {
					n, err := s.Write(chunk)
					require.NoError(t, err)
					require.Equal(t, len(chunk), n)
				}
				room := b.full()
				require.NotNil(t, room, "senders are told to wait")
				_, err := io.ReadFull(far, received)
				require.NoError(t, err)
				require.True(t, bytes.Equal(sent, received))
				<-room
			}
		})
	}
}

// countedConn counts the writes that reach a connection.
type countedConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestASocketGathersABurstAndWritesALoneMessageAtOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		counted := &countedConn{Conn: near}
		s := newSocket(counted, new(backlog))
		s.resumable = true
		defer func() { _ = s.Close() }()
		random := rand.NewChaCha8([32]byte{})
		sent, received := make([]byte, 10_000), make([]byte, 10_000)
		for range 3 {
			_, _ = random.Read(sent)
			counted.writes.Store(0)
			go func() { _, _ = io.ReadFull(far, received[:100]) }()
			_, err := s.Write(sent[:100])
			require.NoError(t, err)
			require.EqualValues(t, 1, counted.writes.Load())
			began := time.Now()
			for chunk := range slices.Chunk(sent[100:], 100) {
				_, err = s.Write(chunk)
				require.NoError(t, err)
			}
			require.Zero(t, time.Since(began), "no write of the burst waits for the peer")
			time.Sleep(2 * writePatience) // The queue outlasts the first write's deadline.
			_, err = io.ReadFull(far, received[100:])
			require.NoError(t, err)
			synctest.Wait()
			assert.Equal(t, sent, received)
			assert.LessOrEqual(t, counted.writes.Load(), int64(3))
		}
	})
}

func TestASocketDeliversItsLastWriteBeforeItCloses(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s := newSocket(near, new(backlog))
		_, err := s.Write([]byte("goodbye"))
		require.NoError(t, err)
		go func() { _ = s.Close() }()
		time.Sleep(closePatience / 2)
		received, err := io.ReadAll(far)
		require.NoError(t, err)
		assert.Equal(t, "goodbye", string(received))
	})
}

func TestAFullQueueGivesUpOnAPeerThatReadsNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		var b backlog
		s := newSocket(near, &b)
		_, err := s.Write(make([]byte, queueLimit))
		require.NoError(t, err)
		began := time.Now()
		_, err = s.Write([]byte("more"))
		require.ErrorIs(t, err, ErrDisconnected)
		assert.Equal(t, queuePatience, time.Since(began))
		assert.Nil(t, b.full(), "the next socket starts with room")
		_, err = far.Read(make([]byte, 1))
		assert.ErrorIs(t, err, io.EOF)
	})
}
