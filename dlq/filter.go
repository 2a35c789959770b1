package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrInvalidFilter matches when a [Filter] has a fault, which the error names.
var ErrInvalidFilter = errors.New("invalid filter")

// Filter selects the cases that meet all its fields. The zero value selects every case.
type Filter struct {
	// IDs that is empty, and not nil, selects no case.
	IDs      []string `json:"ids,omitzero"`
	Statuses []Status `json:"statuses,omitempty"`
	Type     Type     `json:"type,omitempty"`
	// Since and Until bound the time of the failure. Until is not included.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Stream is the source stream's name.
	Stream string `json:"stream,omitempty"`
	// Consumer is the name of the consumer, or of the service.
	Consumer string `json:"consumer,omitempty"`
	// Subject is a pattern, which may have wildcards. It is matched against the whole
	// subject, and against the part that a contract names, such as order.created.
	Subject string `json:"subject,omitempty"`
	// Group is a [Group.ID].
	Group string `json:"group,omitempty"`
	// Reason is text in the reason, and Text is text in the payload, which may be
	// MessagePack. Letter case, escapes and the layout of JSON do not matter. Either
	// also selects the case whose ID it is.
	Reason string `json:"reason,omitempty"`
	Text   string `json:"text,omitempty"`
	// Path is a JSONPath of RFC 9535 that must select something in the payload,
	// such as $.items[?@.price > 100]. It has at most 256 bytes and two "..".
	Path string `json:"path,omitempty"`
	// Value is a string, number or literal that Path must select. A string may be in
	// quotes, and numbers are compared by their value.
	Value string `json:"value,omitempty"`
}

func (f Filter) validate() error {
	fault := func(field, format string, args ...any) error {
		return fmt.Errorf("%w: %s: %s", ErrInvalidFilter, field, fmt.Sprintf(format, args...))
	}
	for _, id := range f.IDs {
		_, ok := parseID(id)
		if !ok {
			return fault("id", "%.80q is not the ID of a case", id)
		}
	}
	for _, status := range f.Statuses {
		if !slices.Contains(statuses, status) {
			return fault("status", "%.80q is not one of %v", status, statuses)
		}
	}
	_, isGroup := parseGroupID(f.Group)
	texts := []string{f.Stream, f.Consumer, f.Subject, f.Reason, f.Text, f.Path, f.Value}
	switch {
	case !utf8.ValidString(strings.Join(texts, " ")):
		return fault("text", "it is not UTF-8")
	case f.Text != "" && strings.TrimSpace(f.Text) == "", f.Reason != "" && strings.TrimSpace(f.Reason) == "":
		return fault("text", "it has only white space, which would select every case")
	case f.Group != "" && !isGroup:
		return fault("group", "%.80q is not the ID of a group in the summary", f.Group)
	case f.Type != "" && !slices.Contains(types, f.Type):
		return fault("type", "%.80q is not one of %v", f.Type, types)
	case !f.Until.IsZero() && !f.Since.Before(f.Until):
		return fault("since", "it is not before until")
	case f.Value != "" && f.Path == "":
		return fault("value", "it needs a path")
	}
	err := subject.ValidatePattern(f.Subject)
	if f.Subject != "" && err != nil {
		return fault("subject", "%v", err)
	}
	return nil
}

// sieve returns a test for all but the IDs and the payload.
func (x *index) sieve(f Filter) func(*row) bool {
	group, _ := parseGroupID(f.Group)
	reason, named := newPhrase(f.Reason), x.findText(f.Reason)
	return func(r *row) bool {
		main := r.main
		return (len(f.Statuses) == 0 || slices.Contains(f.Statuses, r.status())) &&
			(f.Type == "" || f.Type == main.failure) &&
			(f.Since.IsZero() || !main.failedAt.time().Before(f.Since)) &&
			(f.Until.IsZero() || main.failedAt.time().Before(f.Until)) &&
			(f.Stream == "" || f.Stream == main.stream) &&
			(f.Consumer == "" || f.Consumer == r.consumer() || f.Consumer == main.service) &&
			(f.Group == "" || group == r.group) &&
			(f.Subject == "" || r.hasSubject(f.Subject)) &&
			(f.Reason == "" || r == named || reason.isIn([]byte(main.reason)))
	}
}

// hasSubject reports whether the pattern matches the case's subject, with or
// without the prefix that its service puts before a contract's pattern.
func (r *row) hasSubject(pattern string) bool {
	rest := r.envelope.subject
	if rest == "" || subject.Contains(pattern, rest) {
		return rest != ""
	}
	if r.main.service == "" {
		return false
	}
	// A default prefix is the service and the kind. The length of any other is not known.
	own, isDefault := strings.CutPrefix(rest, wire.Identity(r.main.service)+".")
	if isDefault {
		_, rest, _ = strings.Cut(own, ".")
		return rest != "" && subject.Contains(pattern, rest)
	}
	for {
		_, rest, _ = strings.Cut(rest, ".")
		if rest == "" || subject.Contains(pattern, rest) {
			return rest != ""
		}
	}
}

// maxCached is how many views, and how many searches, the index keeps.
const maxCached = 16

// view is the answer to one filter.
type view struct {
	rows    []*row
	summary func() Summary
}

func (x *index) view(ctx context.Context, f Filter, s *search) (*view, error) {
	key, err := json.Marshal(f)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidFilter, err)
	}
	v := x.views[string(key)]
	if v != nil {
		return v, nil
	}
	candidates, admits := x.named(f.IDs), x.sieve(f)
	rows := slices.DeleteFunc(slices.Clone(candidates), func(r *row) bool { return !admits(r) })
	if s != nil {
		rows, err = x.search(ctx, s, rows, x.findText(f.Text))
		if err != nil {
			return nil, err
		}
	}
	// The view is kept, so it should hold no more memory than it needs.
	if len(rows) == len(candidates) {
		rows = candidates
	} else {
		rows = append([]*row(nil), rows...)
	}
	if len(x.views) >= maxCached {
		clear(x.views)
	}
	v = &view{rows, sync.OnceValue(func() Summary { return summarize(rows, f.Since, f.Until) })}
	if len(x.silent) == 0 { // While a stream is silent, the same search may find more later.
		x.views[string(key)] = v
	}
	return v, nil
}

// named returns the cases with the IDs or, given nil, all.
func (x *index) named(ids []string) []*row {
	if ids == nil {
		return x.rows
	}
	var rows []*row
	for _, text := range ids {
		r := x.findText(text)
		if r != nil {
			rows = append(rows, r)
		}
	}
	slices.SortFunc(rows, newestFirst)
	return slices.Compact(rows)
}
