// Package embedded runs nats-server inside the process, on loopback.
package embedded

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Options returns those of a JetStream server on a free loopback port.
func Options(storeDir string) *server.Options {
	return &server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: storeDir,
		// These are large because each stream reserves its max_bytes, however little it holds.
		JetStreamMaxStore: 1 << 40, JetStreamMaxMemory: 4 << 30,
	}
}

// Start returns once the server takes connections.
func Start(opts *server.Options) (*server.Server, error) {
	s, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("configure nats-server: %w", err)
	}
	var log fatalLog
	s.SetLogger(&log, false, false)
	s.Start()
	fatal := log.first.Load()
	if fatal != nil {
		Stop(s)
		return nil, fmt.Errorf("start nats-server: %w", *fatal)
	}
	ready := s.ReadyForConnections(30 * time.Second)
	if !ready {
		Stop(s)
		return nil, errors.New("start nats-server: it did not become ready")
	}
	return s, nil
}

// Stop returns once the server has let go of its port and files.
func Stop(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

// fatalLog keeps the reason for which a server gave up.
type fatalLog struct{ first atomic.Pointer[error] }

func (l *fatalLog) Fatalf(format string, v ...any) {
	l.first.CompareAndSwap(nil, new(fmt.Errorf(format, v...)))
}
func (*fatalLog) Noticef(string, ...any) {}
func (*fatalLog) Warnf(string, ...any)   {}
func (*fatalLog) Errorf(string, ...any)  {}
func (*fatalLog) Debugf(string, ...any)  {}
func (*fatalLog) Tracef(string, ...any)  {}
