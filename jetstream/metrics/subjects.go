package metrics

import (
	"strings"
	"sync"

	"github.com/jetbind/jetbind/jetstream"
)

const (
	// maxUndeclared bounds the series of a sender that puts IDs in its subjects.
	maxUndeclared = 100
	other         = "<other>"
)

// subjects chooses the subject label of what is sent. That is the contract's pattern
// if one was declared, and otherwise the subject itself.
type subjects struct {
	mu         sync.Mutex
	undeclared map[string]bool
}

func (s *subjects) of(out *jetstream.Outgoing) string {
	if out.Template != "" {
		return out.Template
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.undeclared == nil {
		s.undeclared = map[string]bool{}
	}
	if !s.undeclared[out.Pattern] && len(s.undeclared) >= maxUndeclared {
		return other
	}
	s.undeclared[out.Pattern] = true
	return strings.ToValidUTF8(out.Pattern, "\uFFFD")
}
