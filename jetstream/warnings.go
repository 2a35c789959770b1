package jetstream

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/jetbind/jetbind/internal/vitals"
	"github.com/jetbind/jetbind/provisioning"
)

// Warning is something in a stream that needs attention.
type Warning struct {
	// Kind is that of the stream. A warning about the DLQ concerns every loop.
	Kind Kind `json:"kind"`
	// Cause is a short, stable name for the sort of trouble, fit for a metric's
	// label. The manual's page on operations lists them.
	Cause string `json:"cause"`
	// Text says what is wrong, and what to do about it.
	Text string `json:"text"`
}

// CauseMaxAge is the cause of a [Warning] that an unhandled message has reached
// three quarters of its stream's max_age.
const CauseMaxAge = vitals.MaxAge

// warnings holds what the chores of a connection have found.
type warnings struct {
	mu      sync.Mutex
	current []Warning
}

// set replaces the warning of one cause on a kind's stream. An empty text ends it.
func (w *warnings) set(kind Kind, cause, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = slices.DeleteFunc(w.current, func(old Warning) bool { return old.Kind == kind && old.Cause == cause })
	if text == "" {
		return
	}
	w.current = append(w.current, Warning{Kind: kind, Cause: cause, Text: text})
	slices.SortFunc(w.current, func(a, b Warning) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Cause, b.Cause))
	})
}

func (w *warnings) all() []Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.current)
}

// warningText joins the warnings that concern a kind's loop.
func warningText(all []Warning, kind Kind) string {
	var texts []string
	for _, w := range all {
		if w.Kind == kind || w.Kind == provisioning.KindDLQ {
			texts = append(texts, w.Text)
		}
	}
	return strings.Join(texts, "; ")
}
