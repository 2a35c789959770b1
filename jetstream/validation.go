package jetstream

import (
	"slices"

	"github.com/jetbind/jetbind/internal/payload"
)

// WithValidation makes a dead letter, or for a command an error reply, of a message that
// is not valid, and the handler is not called. The error names the fields at fault.
//
// A payload must have every field that its type needs, at any depth: each that is not
// a pointer and has neither omitempty nor omitzero. It must then pass its type's method
// "Validate() error", if there is one, and each of the checks, which are given the
// handler's T. The option decodes each body twice.
//
// Needed fields are not looked for under Protocol Buffers, which leaves out every zero,
// or under a codec that is no [DescribingCodec].
func WithValidation(checks ...func(payload any) error) HandleOption {
	return HandleOption{func(h *handler) {
		if h.Validation == nil {
			h.Validation = &payload.Validation{}
		}
		h.Validation.Checks = append(h.Validation.Checks, checks...)
		if slices.ContainsFunc(checks, func(check func(any) error) bool { return check == nil }) {
			h.Mistakes = append(h.Mistakes, "a check given to WithValidation is nil")
		}
	}}
}
