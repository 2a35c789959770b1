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

	"github.com/jetbind/jetbind/internal/subject"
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
	// Subject is a pattern, which may have wildcards.
	Subject string `json:"subject,omitempty"`
	// Reason is text in the reason, in any letter case, or a whole [Group.Reason].
	Reason string `json:"reason,omitempty"`
	// Text is text in the payload, in any letter case.
	Text string `json:"text,omitempty"`
	// Path is a JSONPath of RFC 9535 that must select something in the payload,
	// such as $.items[?@.price > 100]. It has at most 256 bytes and two "..".
	Path string `json:"path,omitempty"`
	// Value is a string, number or literal, without quotes, that Path must select.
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
	switch {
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

// admits judges all but the IDs and the payload. reason is f.Reason in lower case.
func (f *Filter) admits(r *row, reason string) bool {
	return (len(f.Statuses) == 0 || slices.Contains(f.Statuses, r.Status)) &&
		(f.Type == "" || f.Type == r.Type) &&
		(f.Since.IsZero() || !r.FailedAt.Before(f.Since)) &&
		(f.Until.IsZero() || r.FailedAt.Before(f.Until)) &&
		(f.Stream == "" || f.Stream == r.Stream) &&
		(f.Consumer == "" || f.Consumer == r.Consumer || f.Consumer == r.Service) &&
		(f.Subject == "" || r.Subject != "" && subject.Contains(f.Subject, r.Subject)) &&
		(f.Reason == "" || f.Reason == r.group || strings.Contains(strings.ToLower(r.Reason), reason))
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
	var rows []*row
	reason := strings.ToLower(f.Reason)
	for _, r := range x.named(f.IDs) {
		if f.admits(r, reason) {
			rows = append(rows, r)
		}
	}
	if s != nil {
		rows, err = x.search(ctx, s, rows)
		if err != nil {
			return nil, err
		}
	}
	if len(x.views) >= maxCached {
		clear(x.views)
	}
	v = &view{rows, sync.OnceValue(func() Summary { return summarize(rows) })}
	x.views[string(key)] = v
	return v, nil
}

// named returns the cases with the IDs or, given nil, all.
func (x *index) named(ids []string) []*row {
	if ids == nil {
		return x.rows
	}
	var rows []*row
	for _, text := range ids {
		id, _ := parseID(text)
		r := x.find(id)
		if r != nil {
			rows = append(rows, r)
		}
	}
	slices.SortFunc(rows, newestFirst)
	return slices.Compact(rows)
}
