package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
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
	sub      *nats.Subscription
	handlers context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	// stopKeeping returns once sub changes no more.
	stopKeeping func()
	absences    chan absence
	kept        <-chan struct{} // closed when it stops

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
	denials := make(chan struct{}, 1)
	stopObserving := l.Observe(func(err error) {
		if denied, ok := errors.AsType[*link.DeniedError](err); ok && denied.Subscribe && denied.Subject == subject {
			select {
			case denials <- struct{}{}:
			default:
			}
		}
	})
	if s.sub, err = l.Subscribe(ctx, subject, queue, s.admit); err != nil {
		stopObserving()
		s.cancel()
		return err
	}
	s.Report(nil)
	keeping, cancel := context.WithCancel(ctx)
	s.absences, s.kept = make(chan absence), keeping.Done()
	var keeper sync.WaitGroup
	keeper.Go(func() { s.keepSubscribed(keeping, denials) })
	s.stopKeeping = func() {
		stopObserving()
		cancel()
		keeper.Wait()
	}
	return nil
}

// keepSubscribed owns the subscription. It asks again for one that the server has
// revoked, which nats.go does only after a reconnect.
func (s *Server) keepSubscribed(ctx context.Context, denials <-chan struct{}) {
	for {
		var fault error = &link.DeniedError{Subject: s.sub.Subject, Subscribe: true}
		select {
		case <-ctx.Done():
			return
		case <-denials:
			_ = s.sub.Unsubscribe() // fails only on a closed connection
		case a := <-s.absences:
			s.leave(a.ctx)
			a.meanwhile()
			fault = s.resubscribe(ctx)
			close(a.over)
		}
		for delay := (backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}); fault != nil; {
			if s.Report(fault); !delay.Wait(ctx) {
				return
			}
			select {
			case <-denials: // the previous try's
			default:
			}
			fault = s.resubscribe(ctx)
		}
		s.Report(nil)
	}
}

func (s *Server) resubscribe(ctx context.Context) error {
	sub, err := s.link.Subscribe(ctx, s.sub.Subject, s.sub.Queue, s.admit)
	if err == nil {
		s.sub = sub
	}
	return err
}

type absence struct {
	ctx       context.Context
	meanwhile func()
	over      chan struct{}
}

// StepOut leaves the requests to the other replicas while f runs, so that none is
// on its way here. ctx bounds the leaving. Once the server stops, f is not called.
func (s *Server) StepOut(ctx context.Context, f func()) {
	a := absence{ctx, f, make(chan struct{})}
	select {
	case s.absences <- a:
		<-a.over
	case <-s.kept:
	}
}

// leave ends the subscription, but lets in what was sent to it.
func (s *Server) leave(ctx context.Context) {
	if drained := s.sub.StatusChanged(nats.SubscriptionClosed); s.sub.IsValid() && s.link.Conn.IsConnected() && s.sub.Drain() == nil {
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
	_ = s.sub.Unsubscribe() // fails only if it is gone already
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
	s.stopKeeping()
	s.leave(ctx)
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
