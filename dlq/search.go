package dlq

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/theory/jsonpath"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	maxPathBytes = 256
	// Each descent multiplies the work by the depth of the payload.
	maxDescents = 2
)

// search is the part of a filter that needs payloads, and what it made of each.
type search struct {
	text     []byte
	path     *jsonpath.Path
	value    string
	verdicts map[*report]bool
}

// searchFor returns nil if the filter needs no payload.
func (x *index) searchFor(f Filter) (*search, error) {
	if f.Text == "" && f.Path == "" {
		return nil, nil
	}
	key := fmt.Sprintf("%q %q %q", f.Text, f.Path, f.Value)
	s := x.searches[key]
	if s != nil {
		return s, nil
	}
	s = &search{text: bytes.ToLower([]byte(f.Text)), value: f.Value, verdicts: map[*report]bool{}}
	if f.Path != "" {
		if len(f.Path) > maxPathBytes || strings.Count(f.Path, "..") > maxDescents {
			return nil, fmt.Errorf(`%w: path: it may have %d bytes and %d ".."`, ErrInvalidFilter, maxPathBytes, maxDescents)
		}
		var err error
		s.path, err = jsonpath.Parse(f.Path)
		if err != nil {
			return nil, fmt.Errorf("%w: path: %w; write one such as $.customer.id", ErrInvalidFilter, err)
		}
	}
	if len(x.searches) >= maxCached {
		clear(x.searches)
	}
	x.searches[key] = s
	return s, nil
}

func (s *search) judge(r *report, payload []byte) {
	if s != nil {
		s.verdicts[r] = (len(s.text) == 0 || bytes.Contains(bytes.ToLower(payload), s.text)) && (s.path == nil || s.selects(payload))
	}
}

func (s *search) selects(payload []byte) bool {
	// Without escapes, a value is there only if its text is.
	if !bytes.Contains(payload, []byte(s.value)) && bytes.IndexByte(payload, '\\') < 0 {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	var document any
	if decoder.Decode(&document) != nil {
		return false
	}
	return slices.ContainsFunc(s.path.Select(document), func(node any) bool {
		switch node.(type) {
		case nil:
			return s.value == "" || s.value == "null"
		case map[string]any, []any:
			return s.value == ""
		}
		return s.value == "" || s.value == fmt.Sprint(node)
	})
}

// search keeps the rows whose payload matches. It reads only those that it has not judged.
func (x *index) search(ctx context.Context, s *search, rows []*row) ([]*row, error) {
	unjudged := map[string][]*report{}
	for _, r := range rows {
		_, judged := s.verdicts[r.main]
		if !judged && r.Status != StatusUnavailable {
			stream, _ := r.main.place()
			unjudged[stream] = append(unjudged[stream], r.main)
		}
	}
	for stream, reports := range unjudged {
		err := fetch(ctx, x.reader, x.streams[stream], reports, func(r *report, m link.Stored) { s.judge(r, m.Data) })
		if err != nil {
			return nil, fmt.Errorf("search stream %s: %w", stream, err)
		}
	}
	return slices.DeleteFunc(rows, func(r *row) bool { return !s.verdicts[r.main] }), nil
}
