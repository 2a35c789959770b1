package link

import (
	"cmp"
	"net"

	"github.com/nats-io/nats.go"
)

// QueueWrites is an option of nats.Connect that keeps a peer which has stopped
// reading from blocking the connection. It must follow every other option, since
// it wraps the dialer that they chose.
//
// nats.go writes while it holds the connection's lock, so one blocked write stops
// every method of the connection, and also the pings that would notice the fault.
func QueueWrites(o *nats.Options) error {
	d := &dialer{inner: o.CustomDialer, inProcess: o.InProcessServer}
	if d.inner == nil {
		standard := *cmp.Or(o.Dialer, &net.Dialer{Timeout: cmp.Or(o.Timeout, nats.DefaultTimeout)})
		if o.AllowMultipathTCP != nil {
			standard.SetMultipathTCP(*o.AllowMultipathTCP)
		}
		d.inner = &standard
	}
	o.CustomDialer = d
	if d.inProcess != nil {
		o.InProcessServer = d
	}
	return nil
}

// dialer opens the sockets of one connection. TLS and WebSocket run on top of them.
type dialer struct {
	inner     nats.CustomDialer
	inProcess nats.InProcessConnProvider
	backlog   backlog
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	return d.wrap(d.inner.Dial(network, address))
}

func (d *dialer) InProcessConn() (net.Conn, error) { return d.wrap(d.inProcess.InProcessConn()) }

func (d *dialer) wrap(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return newSocket(conn, &d.backlog), nil
}

// SkipTLSHandshake tells nats.go whether the user's dialer does TLS by itself.
func (d *dialer) SkipTLSHandshake() bool {
	skipper, ok := d.inner.(interface{ SkipTLSHandshake() bool })
	return ok && skipper.SkipTLSHandshake()
}
