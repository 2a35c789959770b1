package engine

import (
	"cmp"
	"slices"
	"strings"
	"sync"
)

// Warning is something in a stream that needs attention. If its origin names no
// subscription, it concerns all that read the stream.
type Warning struct {
	Origin
	Cause string
	Text  string
}

// warnings holds what the chores of a connection have found.
type warnings struct {
	mu      sync.Mutex
	current []Warning
}

// set replaces the warning with this origin and cause. An empty text ends it.
func (w *warnings) set(origin Origin, cause, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = slices.DeleteFunc(w.current, func(old Warning) bool { return old.Origin == origin && old.Cause == cause })
	if text == "" {
		return
	}
	w.current = append(w.current, Warning{origin, cause, text})
	slices.SortFunc(w.current, func(a, b Warning) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Text, b.Text))
	})
}

func (w *warnings) all() []Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.current)
}

// warningText joins the warnings that concern a subscription. Those about the DLQ
// concern every one.
func warningText(all []Warning, of Origin, dlq string) string {
	var texts []string
	for _, w := range all {
		aboutItsStreams := w.Subscription == "" && (w.Stream == of.Stream || w.Stream == dlq)
		if w.Subscription == of.Subscription && w.Partition == of.Partition || aboutItsStreams {
			texts = append(texts, w.Text)
		}
	}
	return strings.Join(texts, "; ")
}
