package link

import (
	"sync"
	"sync/atomic"
)

// backlogLimit is how many unwritten bytes make senders wait. It is small, because
// everything waits behind those bytes, even the pings that show the link is alive.
const backlogLimit = 1 << 20

// backlog counts the bytes that were handed over for sending and are not written
// yet. It lets a sender wait for the network without holding a lock.
type backlog struct {
	mu   sync.Mutex
	size int
	room atomic.Pointer[chan struct{}] // nil below the limit
}

// add changes the count by n, which may be negative.
func (b *backlog) add(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.size += n
	room := b.room.Load()
	switch {
	case b.size >= backlogLimit && room == nil:
		b.room.Store(new(make(chan struct{})))
	case b.size < backlogLimit && room != nil:
		b.room.Store(nil)
		close(*room)
	}
}

// full returns nil if there is room, or else a channel that is closed once there is.
func (b *backlog) full() <-chan struct{} {
	room := b.room.Load()
	if room != nil {
		return *room
	}
	return nil
}
