package rpc

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
)

// Past these, a request is refused at once rather than left to time out.
const (
	maxWaiting      = 4096
	maxWaitingBytes = 32 << 20
)

// Server runs core requests, a bounded number at a time.
type Server struct {
	Concurrency int
	Handle      func(ctx context.Context, msg *nats.Msg, arrived time.Time)
	Refuse      func(*nats.Msg, error)
	// Report is told nil when the server listens, and otherwise why it does not.
	Report func(error)

	link     *link.Link
	handlers context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	// listening is held while sub is replaced or ended.
	listening sync.Mutex
	sub       *link.Subscription
	stopped   bool

	mu           sync.Mutex
	running      int
	waiting      []request
	waitingBytes int
	closed       bool
	// One worker stays, parked on spare, because growing a new goroutine's stack
	// costs more than a small request does.
	spare  chan request
	parked bool
}

type request struct {
	msg     *nats.Msg
	arrived time.Time
}

// Start subscribes. Handlers get the values of ctx.
func (s *Server) Start(ctx context.Context, l *link.Link, subject, queue string) (err error) {
	s.link, s.spare = l, make(chan request, 1)
	s.handlers, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.sub, err = l.ListenConfirmed(ctx, link.Interest{Subject: subject, Queue: queue, Handler: s.admit, Report: s.Report})
	if err != nil {
		s.cancel()
		return err
	}
	s.Report(nil)
	return nil
}

// StepOut leaves the requests to the other replicas while f runs, so that none is
// on its way here. ctx bounds the leaving. Once the server stops, f is not called.
func (s *Server) StepOut(ctx context.Context, f func()) {
	s.listening.Lock()
	defer s.listening.Unlock()
	if s.stopped {
		return
	}
	s.leave(ctx)
	f()
	s.Report(nil) // the new subscription reports a denial itself
	sub, err := s.link.Listen(s.sub.Interest)
	if err != nil {
		s.Report(err)
		return
	}
	s.sub = sub
	_ = s.link.Flush(ctx) // on a broken link it is made at the reconnect
}

// leave ends the subscription, but lets in what was sent to it.
func (s *Server) leave(ctx context.Context) {
	select {
	case <-s.sub.Withdraw():
	case <-ctx.Done():
	}
	s.sub.Close()
}

func (s *Server) admit(msg *nats.Msg) {
	r := request{msg, time.Now()}
	s.mu.Lock()
	admitted := !s.closed && len(s.waiting) < maxWaiting && s.waitingBytes < maxWaitingBytes
	switch {
	case admitted && s.parked:
		s.running, s.parked = s.running+1, false
		s.spare <- r
	case admitted && s.running < s.Concurrency:
		s.running++
		s.workers.Go(func() { s.work(r) })
	case admitted:
		s.waiting, s.waitingBytes = append(s.waiting, r), s.waitingBytes+len(msg.Data)
	}
	s.mu.Unlock()
	if !admitted {
		s.Refuse(msg, &Fault{Message: Overloaded})
	}
}

func (s *Server) work(r request) {
	for more := true; more; r, more = s.next() {
		if s.handlers.Err() != nil {
			s.Refuse(r.msg, &Fault{Message: Overloaded})
		} else {
			s.Handle(s.handlers, r.msg, r.arrived)
		}
	}
}

func (s *Server) next() (r request, ok bool) {
	s.mu.Lock()
	if len(s.waiting) > 0 {
		defer s.mu.Unlock()
		r, s.waiting[0], s.waiting = s.waiting[0], request{}, s.waiting[1:]
		s.waitingBytes -= len(r.msg.Data)
		return r, true
	}
	stays := !s.parked
	s.running, s.parked = s.running-1, true
	s.mu.Unlock()
	if stays {
		r, ok = <-s.spare
	}
	return r, ok
}

// Stop leaves the queue group and answers what has arrived. When ctx ends first,
// it cancels the handlers and says so.
func (s *Server) Stop(ctx context.Context) (err error) {
	defer s.cancel()
	s.listening.Lock()
	s.stopped = true
	s.leave(ctx)
	s.listening.Unlock()
	s.mu.Lock()
	s.closed = true
	close(s.spare)
	s.mu.Unlock()

	idle := make(chan struct{})
	go func() {
		s.workers.Wait()
		close(idle)
	}()
	if !graceful.Wait(ctx, idle) {
		s.cancel()
		graceful.Linger(idle)
		err = fmt.Errorf("command handlers were cancelled: %w", context.DeadlineExceeded)
	}
	flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), graceful.Grace)
	defer cancel()
	_ = s.link.Flush(flush) // the callers of lost replies time out
	return err
}
