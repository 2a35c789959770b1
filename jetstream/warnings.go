package jetstream

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// warnings holds what a connection's loops show in [LoopHealth.Warning].
type warnings struct {
	mu    sync.Mutex
	texts map[Kind]map[string]string
}

// set replaces what one source has to say of a kind's loop. An empty text ends the warning.
func (w *warnings) set(kind Kind, source, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if text == "" {
		delete(w.texts[kind], source)
		return
	}
	if w.texts == nil {
		w.texts = map[Kind]map[string]string{}
	}
	if w.texts[kind] == nil {
		w.texts[kind] = map[string]string{}
	}
	w.texts[kind][source] = text
}

func (w *warnings) of(kind Kind) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(slices.Sorted(maps.Values(w.texts[kind])), "; ")
}
