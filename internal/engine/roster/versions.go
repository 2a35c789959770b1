package roster

import (
	"hash/crc32"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/subject"
)

// During a deploy the replicas are of two versions, whose handlers may differ. This file
// has what they tell each other so that neither does harm with the other's messages.

const (
	// bootPatience is how long a replica waits for a newer one that seems to be booting.
	bootPatience = 30 * time.Second
	maxSamples   = 16
)

// MakeWay is for a message that this replica has no handler for, and so no key: the later
// messages with its key would overtake it. It reports whether the replica has given up its
// partitions for one that has the handler, which it does for as long as that one can work.
//
// isNew says that the consumer did not let the subject in when this replica started. The
// replica that has added it may still be booting, and is waited for once.
func (s *Seat) MakeWay(subject string, isNew bool) bool {
	r := s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.makesWay() {
		return true
	}
	r.unhandled = subject
	isAwaited := isNew || r.hasPeer(func(m Member) bool { return m.isNewerThan(r.self) && m.handles(subject) })
	if isAwaited && r.waitsUntil.IsZero() {
		r.waitsUntil = time.Now().Add(bootPatience)
	}
	if !r.makesWay() {
		return false
	}
	r.share(false)
	return true
}

// IsWaiting reports whether the replica has made way for one that cannot work yet.
func (s *Seat) IsWaiting() bool {
	s.roster.mu.Lock()
	defer s.roster.mu.Unlock()
	return s.roster.isWaiting()
}

func (r *Roster) makesWay() bool { return r.isWaiting() || r.hasSuccessor() }

func (r *Roster) isWaiting() bool { return time.Now().Before(r.waitsUntil) }

// endWaitIfRelieved lets the replica go on at once if its successor should leave again.
func (r *Roster) endWaitIfRelieved() {
	if r.isWaiting() && r.hasSuccessor() {
		r.waitsUntil = time.Now()
	}
}

// hasSuccessor reports whether a replica can work that has the handler which this one lacks.
// Where each has a handler that the other lacks, only the older one makes way.
func (r *Roster) hasSuccessor() bool {
	return r.unhandled != "" && r.hasPeer(func(m Member) bool {
		return m.Able && m.handles(r.unhandled) && (m.isNewerThan(r.self) || m.handlesAllOf(r.self))
	})
}

func (r *Roster) hasPeer(fits func(Member) bool) bool {
	for _, p := range r.peers {
		if fits(p.Member) {
			return true
		}
	}
	return false
}

func (m Member) isNewerThan(other Member) bool { return m.Started.After(other.Started) }

func (m Member) handles(s string) bool {
	return slices.ContainsFunc(m.Subjects, func(pattern string) bool { return subject.Contains(pattern, s) })
}

func (m Member) handlesAllOf(other Member) bool {
	return len(subject.SetOf(m.Subjects...).Uncovered(other.Subjects)) == 0
}

// Sample tells which key a replica has found for a stored message, so that a newer one
// can check that it finds the same. It has too little of the key to give that away.
type Sample struct {
	Sequence uint64    `json:"sequence"`
	StoredAt time.Time `json:"stored_at"`
	Checksum uint16    `json:"checksum"`

	subject string
}

// HasKey reports whether the message was given that key.
func (s Sample) HasKey(key string) bool { return s.Checksum == checksum(key) }

func checksum(key string) uint16 { return uint16(crc32.ChecksumIEEE([]byte(key))) }

// Sample adds a message to those that the replica tells of. It keeps the latest of each
// subject, so that a busy one does not crowd out the others.
func (s *Seat) Sample(subject string, sequence uint64, storedAt time.Time, key string) {
	r := s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	samples := slices.DeleteFunc(r.self.Samples, func(old Sample) bool { return old.subject == subject })
	samples = append(samples, Sample{Sequence: sequence, StoredAt: storedAt, Checksum: checksum(key), subject: subject})
	r.self.Samples = samples[max(len(samples)-maxSamples, 0):]
}
