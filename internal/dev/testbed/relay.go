package testbed

import (
	"context"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
)

// Relay passes connections on to a server, and can stop reading from its clients,
// as a frozen peer does.
type Relay struct {
	listener net.Listener
	target   string
	life     context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup
	// accepted counts the connections; those up to stalled are no longer read.
	accepted, stalled atomic.Int64
}

// NewRelay listens on loopback for connections to the target address.
func NewRelay(target string) (*Relay, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", loopback(FreePort()))
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, target: target}
	r.life, r.end = context.WithCancel(context.Background())
	r.workers.Go(r.accept)
	return r, nil
}

// Address is the relay's host and port.
func (r *Relay) Address() string { return r.listener.Addr().String() }

// Stall stops reading from the present connections for good. New ones work.
func (r *Relay) Stall() { r.stalled.Store(r.accepted.Load()) }

// Freeze is [Relay.Stall] for new connections too.
func (r *Relay) Freeze() { r.stalled.Store(math.MaxInt64) }

// Accepted is how many connections there have been.
func (r *Relay) Accepted() int64 { return r.accepted.Load() }

// Close ends every connection.
func (r *Relay) Close() {
	r.end()
	_ = r.listener.Close()
	r.workers.Wait()
}

func (r *Relay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		number := r.accepted.Add(1)
		r.workers.Go(func() { r.serve(client, number) })
	}
}

func (r *Relay) serve(client net.Conn, number int64) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(r.life, "tcp", r.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	defer context.AfterFunc(r.life, func() { _ = client.Close() })()
	r.workers.Go(func() { _, _ = io.Copy(client, server) })
	for buffer := make([]byte, 32<<10); ; {
		n, err := client.Read(buffer)
		if number <= r.stalled.Load() {
			<-r.life.Done()
			return
		}
		if err == nil {
			_, err = server.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}
