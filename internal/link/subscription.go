package link

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
)

const (
	// optionalRetry is the wait before asking again for something that was denied and
	// that we can do without. It is long, since the server logs each denial.
	optionalRetry = 5 * time.Minute
	// denialLag is how long nats.go may take to report a denial that it has read.
	denialLag = 50 * time.Millisecond
)

// Interest describes a [Subscription].
type Interest struct {
	Subject, Queue string
	// One of Handler and Channel gets the messages.
	Handler nats.MsgHandler
	Channel chan *nats.Msg
	// Optional says that a user may lack the permission on purpose. A subscription that
	// the server never accepted is then tried again only every few minutes.
	Optional bool
	// Report, if set, is told the denial when the subscription is lost, and nil
	// when it is back. It is called on a goroutine of the Subscription.
	Report func(error)
}

// Subscription is one that comes back by itself once the server allows it again.
// nats.go asks again for a denied subscription only after a reconnect.
type Subscription struct {
	Interest
	link    *Link
	life    context.Context
	endLife context.CancelFunc

	// changing guards current, so that nothing subscribes again after Close. Unlike
	// mu, it is held while nats.go is called.
	changing sync.Mutex
	current  *nats.Subscription

	// healing is held throughout heal, so that the reports of two losses stay in order.
	healing sync.Mutex

	mu      sync.Mutex
	denial  *DeniedError // nil while the subscription stands
	denials int          // how many there have been
}

// Listen subscribes without waiting for the server's consent.
func (l *Link) Listen(interest Interest) (*Subscription, error) {
	s := &Subscription{Interest: interest, link: l}
	s.life, s.endLife = context.WithCancel(l.life)
	l.mu.Lock()
	l.subscriptions[s] = struct{}{}
	l.mu.Unlock()
	err := s.subscribe()
	if err != nil {
		s.retire()
		return nil, err
	}
	return s, nil
}

// ListenConfirmed is [Link.Listen], but fails if the server denies the subscription.
func (l *Link) ListenConfirmed(ctx context.Context, interest Interest) (*Subscription, error) {
	earlier := l.Conn.LastError()
	s, err := l.Listen(interest)
	if err != nil {
		return nil, err
	}
	err = s.confirm(ctx, earlier, 0)
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Err returns the denial for as long as the subscription is lost.
func (s *Subscription) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.denial == nil {
		return nil
	}
	return s.denial
}

// Close ends the subscription, and drops what it has not handed over.
func (s *Subscription) Close() {
	_ = s.retire().Unsubscribe() // It fails only if the subscription is gone already.
}

// Withdraw tells the server to send no more, but lets in what is on its way until
// [Subscription.Close]. The channel is closed once all of that was handed over.
func (s *Subscription) Withdraw() <-chan nats.SubStatus {
	sub := s.retire()
	drained := sub.StatusChanged(nats.SubscriptionClosed)
	up, _ := s.link.State()
	if up && sub.IsValid() {
		err := sub.Drain()
		if err == nil {
			return drained
		}
	}
	nothing := make(chan nats.SubStatus)
	close(nothing)
	return nothing
}

// retire ends the healing and the reports, and returns the last subscription.
func (s *Subscription) retire() *nats.Subscription {
	s.endLife()
	s.link.mu.Lock()
	delete(s.link.subscriptions, s)
	s.link.mu.Unlock()

	s.changing.Lock()
	defer s.changing.Unlock()
	return s.current
}

// subscribe replaces the subscription in nats.go.
func (s *Subscription) subscribe() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.life.Err() != nil {
		return nats.ErrConnectionClosed
	}
	if s.current != nil {
		_ = s.current.Drain() // It may hold messages from before the denial.
	}
	var sub *nats.Subscription
	var err error
	if s.Channel != nil {
		sub, err = s.link.Conn.ChanQueueSubscribe(s.Subject, s.Queue, s.Channel)
	} else {
		sub, err = s.link.Conn.QueueSubscribe(s.Subject, s.Queue, s.Handler)
	}
	if err == nil {
		s.current = sub
	}
	return err
}

// confirm returns nil if the server has accepted the latest subscribe. It is given
// the connection's last error and the count of denials from before that.
func (s *Subscription) confirm(ctx context.Context, earlier error, denials int) error {
	err := s.link.Flush(ctx)
	if err != nil {
		return err
	}
	// nats.go records a denial before the flush returns, but reports it later.
	last := s.link.Conn.LastError()
	if !errors.Is(last, earlier) && errors.Is(last, nats.ErrPermissionViolation) {
		if strings.Contains(last.Error(), "Subscription to "+strconv.Quote(s.Subject)) {
			return &DeniedError{Subject: s.Subject, Subscribe: true}
		}
		backoff.Sleep(ctx, denialLag) // The denial of another subject may have replaced ours.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.denials > denials && s.denial != nil {
		return s.denial
	}
	return nil
}

// deny notes a denial, and reports false if the subscription was lost already.
func (s *Subscription) deny(denial *DeniedError, revoked bool) (news bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	news = s.denial == nil
	s.denial = denial
	s.denials++
	if news {
		go s.heal(denial, revoked)
	}
	return news
}

// heal subscribes again until the server accepts it. revoked says that the server had
// accepted it before.
func (s *Subscription) heal(denial error, revoked bool) {
	s.healing.Lock()
	defer s.healing.Unlock()
	s.report(denial)
	delay := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	if s.Optional && !revoked {
		delay = backoff.Backoff{Min: optionalRetry, Max: optionalRetry}
	}
	for delay.Wait(s.life) {
		err := s.link.AwaitConnection(s.life)
		if err != nil {
			return
		}
		restored := s.resubscribe()
		if restored {
			s.report(nil)
			return
		}
	}
}

// resubscribe makes one try, and reports whether the subscription stands again.
func (s *Subscription) resubscribe() bool {
	s.mu.Lock()
	denials := s.denials
	s.mu.Unlock()
	earlier := s.link.Conn.LastError()
	err := s.subscribe()
	if err == nil {
		err = s.confirm(s.life, earlier, denials)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.denials > denials {
		return false
	}
	s.denial = nil
	return true
}

func (s *Subscription) report(err error) {
	if s.Report != nil && s.life.Err() == nil {
		s.Report(err)
	}
}
