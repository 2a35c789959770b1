package roster

import (
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/engine/order"
	"github.com/jetbind/jetbind/internal/graceful"
)

// Seat is a replica's place at one partition.
type Seat struct {
	roster    *Roster
	partition int
	consumer  string
	changed   chan struct{}

	// The rest is guarded by roster.mu.
	able    bool
	owner   Owner
	note    order.Note
	notedAt time.Time
}

// Owner is the replica that should work on a partition.
type Owner struct {
	// Name is empty while no replica claims it.
	Name string
	Self bool
}

// Seat returns the replica's place at a partition, given the name of its consumer.
func (r *Roster) Seat(partition int, consumer string) *Seat {
	r.mu.Lock()
	defer r.mu.Unlock()
	seat := &Seat{roster: r, partition: partition, consumer: consumer, changed: make(chan struct{}, 1)}
	r.seats[partition] = seat
	return seat
}

// Changed gets a value when the partition has another owner, or was handed over.
func (s *Seat) Changed() <-chan struct{} { return s.changed }

// SetAble says whether the replica could work on the partition. It takes a share for
// as long as it could work on any.
func (s *Seat) SetAble(able bool) {
	s.roster.mu.Lock()
	defer s.roster.mu.Unlock()
	if s.able != able {
		s.able = able
		s.roster.share(false)
	}
}

// Owner is as this replica sees it.
func (s *Seat) Owner() Owner {
	s.roster.mu.Lock()
	defer s.roster.mu.Unlock()
	return s.owner
}

// Note returns the last one that any replica has left for the partition, as it stands now.
func (s *Seat) Note() order.Note {
	s.roster.mu.Lock()
	defer s.roster.mu.Unlock()
	return s.note.After(time.Since(s.notedAt))
}

// Leave passes a note to whichever replica comes next.
func (s *Seat) Leave(note order.Note) {
	r := s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	s.note, s.notedAt = note, time.Now()
	r.send(announcement{Handover: &handover{Domain: r.self.Domain, Consumer: s.consumer, Note: note}})
}

func (s *Seat) update() {
	var owner Owner
	for _, p := range s.roster.peers {
		if slices.Contains(p.Claims, s.partition) {
			owner.Name = max(owner.Name, p.Name) // Two may claim it for a moment.
		}
	}
	if slices.Contains(s.roster.self.Claims, s.partition) {
		owner = Owner{Name: s.roster.self.Name, Self: true}
	}
	if owner != s.owner {
		s.owner = owner
		graceful.Nudge(s.changed)
	}
}
