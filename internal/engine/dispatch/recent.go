package dispatch

import (
	"sync"
	"time"
)

const generationSize = 8192

// recentSet remembers the last several thousand messages added to it.
type recentSet struct {
	mu           sync.Mutex
	young, older map[messageKey]bool
}

type messageKey struct {
	sequence uint64
	storedAt int64
}

func (s *recentSet) add(sequence uint64, storedAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.young == nil || len(s.young) == generationSize {
		s.young, s.older = map[messageKey]bool{}, s.young
	}
	s.young[messageKey{sequence, storedAt.UnixNano()}] = true
}

func (s *recentSet) has(sequence uint64, storedAt time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := messageKey{sequence, storedAt.UnixNano()}
	return s.young[key] || s.older[key]
}
