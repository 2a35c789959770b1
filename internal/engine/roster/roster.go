// Package roster lets the replicas of a subscription that keeps order find each
// other, and share its partitions with no list of members.
//
// Each replica says once a second, over core NATS, which partitions it takes for its
// own, and works out its share from what it hears. Order does not depend on any of
// it. Replicas that cannot hear each other each try for every partition, and the
// consumers' pins then decide.
package roster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/order"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
)

const (
	beatInterval = time.Second
	// silenceLimit is how long a replica is counted after it was last heard.
	silenceLimit = 3 * beatInterval
	// greeting is how long a newcomer listens before it claims anything.
	greeting = 50 * time.Millisecond
)

// Member is what a replica says of itself.
type Member struct {
	// Name is the replica's host, and a few letters that tell its starts apart.
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
	// Domain and Partitions keep apart the replicas of consumers that only share a name.
	Domain     string `json:"domain,omitempty"`
	Partitions int    `json:"partitions"`
	// Able is false while the replica is paused, stopping or cut off from JetStream, and
	// while it makes way for one with more handlers.
	Able   bool  `json:"able"`
	Claims []int `json:"claims,omitempty"`
	// Subjects are those of its handlers.
	Subjects []string `json:"subjects,omitempty"`
	Samples  []Sample `json:"samples,omitempty"`
}

// announcement has one of its fields set.
type announcement struct {
	// Ask has every replica say what it claims, now.
	Ask      bool      `json:"ask,omitempty"`
	Member   *Member   `json:"member,omitempty"`
	Handover *handover `json:"handover,omitempty"`
}

type handover struct {
	Domain   string     `json:"domain,omitempty"`
	Consumer string     `json:"consumer"`
	Note     order.Note `json:"note"`
}

type peer struct {
	Member
	heard time.Time
}

// Roster is one replica's view of the others. It is safe for concurrent use.
type Roster struct {
	api     link.API
	subject string
	sub     *link.Subscription

	mu      sync.Mutex
	self    Member
	timer   *time.Timer
	greeted bool
	closed  bool
	seats   map[int]*Seat
	peers   map[string]peer
	// unhandled and waitsUntil are left by [Seat.MakeWay].
	unhandled  string
	waitsUntil time.Time
}

// Join introduces the replica on a subject. It claims nothing until a [Seat] is able.
// handled has the subjects of its handlers. report is told why the replica may not listen
// there, and nil when it may again.
func Join(api link.API, subject string, partitions int, handled []string, report func(error)) (*Roster, error) {
	host, _ := os.Hostname() // The letters alone still tell replicas apart.
	letters := nuid.Next()
	r := &Roster{
		api: api, subject: subject,
		self: Member{
			Name: host + "/" + letters[len(letters)-6:], Started: time.Now().UTC(),
			Domain: api.DomainName(), Partitions: partitions, Subjects: handled,
		},
		seats: map[int]*Seat{}, peers: map[string]peer{},
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	r.sub, err = api.Listen(link.Interest{Subject: subject, Handler: r.hear, Optional: true, Report: report})
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", subject, err)
	}
	r.timer = time.AfterFunc(greeting, r.beat)
	r.send(announcement{Member: &r.self})
	r.send(announcement{Ask: true})
	return r, nil
}

// Close ends the announcements. The others have known since no seat was able any more.
func (r *Roster) Close() {
	r.mu.Lock()
	r.closed = true
	r.timer.Stop()
	r.mu.Unlock()
	r.sub.Close()
}

func (r *Roster) send(a announcement) {
	if r.closed || r.sub.Err() != nil || !r.api.Conn.IsConnected() {
		return
	}
	data, _ := json.Marshal(a)
	_ = r.api.Conn.Publish(r.subject, data) // The next beat makes up for a loss.
}

func (r *Roster) beat() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.greeted = true
	for name, p := range r.peers {
		if time.Since(p.heard) > silenceLimit {
			delete(r.peers, name)
		}
	}
	r.share(true)
	r.timer.Reset(beatInterval)
}

func (r *Roster) hear(msg *nats.Msg) {
	var a announcement
	err := json.Unmarshal(msg.Data, &a)
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m, h := a.Member, a.Handover
	switch {
	case a.Ask:
		r.send(announcement{Member: &r.self})
	case m != nil && m.Name != r.self.Name && m.Domain == r.self.Domain && m.Partitions == r.self.Partitions:
		r.peers[m.Name] = peer{*m, time.Now()}
		r.share(false)
	case h != nil && h.Domain == r.self.Domain:
		r.keep(h)
	}
}

func (r *Roster) keep(h *handover) {
	for _, seat := range r.seats {
		if seat.consumer == h.Consumer {
			seat.note, seat.notedAt = h.Note, time.Now()
			graceful.Nudge(seat.changed)
		}
	}
}

// share works out the replica's claims, and announces them if they are news or if it must.
func (r *Roster) share(must bool) {
	able := false
	for _, seat := range r.seats {
		able = able || seat.able
	}
	r.endWaitIfRelieved()
	able = able && r.greeted && !r.makesWay()
	var claims []int
	if able {
		all := []order.Claim{r.self.claim()}
		for _, p := range r.peers {
			if p.Able {
				all = append(all, p.claim())
			}
		}
		claims = order.Share(all[0].Replica, all, r.self.Partitions)
	}
	if must || able != r.self.Able || !slices.Equal(claims, r.self.Claims) {
		r.self.Able, r.self.Claims = able, claims
		r.send(announcement{Member: &r.self})
	}
	for _, seat := range r.seats {
		seat.update()
	}
}

// claim names the replica so that, of two that claim as much, the older one prevails.
func (m Member) claim() order.Claim {
	return order.Claim{Replica: fmt.Sprintf("%020d %s", m.Started.UnixNano(), m.Name), Partitions: m.Claims}
}

// Ask returns the replicas that answer on a subject within the given time, by name.
func Ask(ctx context.Context, api link.API, subject string, wait time.Duration) ([]Member, error) {
	answers := make(chan *nats.Msg, 1024)
	sub, err := api.ListenConfirmed(ctx, link.Interest{Subject: subject, Channel: answers, Optional: true})
	if err != nil {
		return nil, err
	}
	defer sub.Close()
	question, _ := json.Marshal(announcement{Ask: true})
	err = api.Conn.Publish(subject, question)
	if err != nil {
		return nil, err
	}
	backoff.Sleep(ctx, wait)
	var members []Member
	for range len(answers) {
		var a announcement
		err := json.Unmarshal((<-answers).Data, &a)
		if err == nil && a.Member != nil && a.Member.Domain == api.DomainName() {
			members = slices.DeleteFunc(members, func(m Member) bool { return m.Name == a.Member.Name })
			members = append(members, *a.Member)
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return members, nil
}
