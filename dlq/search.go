package dlq

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/theory/jsonpath"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

const (
	maxPathBytes = 256
	// Each descent multiplies the work by the depth of the payload.
	maxDescents = 2
)

// search is the part of a filter that needs payloads, and what it made of each.
type search struct {
	// text and path are nil where the filter has none.
	text     *phrase
	path     *jsonpath.Path
	value    *value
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
	s = &search{value: newValue(f.Value), verdicts: map[*report]bool{}}
	if f.Text != "" {
		s.text = newPhrase(f.Text)
	}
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

// judge notes whether the payload of a report matches. A nil search does nothing.
func (s *search) judge(r *report, payload []byte) {
	if s == nil {
		return
	}
	decoded := decodeMessagePack(payload)
	if decoded != nil {
		payload = decoded
	}
	hasText := s.text == nil || s.text.isIn(payload) || s.text.number.isAt(anywhere, payload)
	s.verdicts[r] = hasText && (s.path == nil || s.value.isAt(s.path, payload))
}

// anywhere selects every value of a document.
var anywhere = jsonpath.MustParse("$..*")

// decodeMessagePack returns the payload as JSON, or nil unless it is a map, an array
// or a string of MessagePack. No UTF-8 text begins as the short ones of those do.
func decodeMessagePack(payload []byte) []byte {
	if len(payload) == 0 {
		return nil
	}
	isShort, isLong := payload[0] >= 0x80 && payload[0] <= 0xbf, payload[0] >= 0xd9 && payload[0] <= 0xdf
	if !isShort && (!isLong || utf8.Valid(payload)) {
		return nil
	}
	var document any
	err := msgpack.Codec{}.Unmarshal(payload, &document)
	if err != nil {
		return nil
	}
	decoded, _ := json.Marshal(document) // nil for what JSON cannot hold, such as NaN
	return decoded
}

// search keeps the rows whose payload matches, and the named one, which may be nil.
// It reads only the payloads that it has not judged.
func (x *index) search(ctx context.Context, s *search, rows []*row, named *row) ([]*row, error) {
	unjudged := map[string][]*report{}
	for _, r := range rows {
		_, judged := s.verdicts[r.main]
		if !judged && !r.lost {
			stream, _ := r.main.place()
			unjudged[stream] = append(unjudged[stream], r.main)
		}
	}
	for stream, reports := range unjudged {
		if slices.Contains(x.silent, stream) {
			continue
		}
		err := fetch(ctx, x.reader, x.streams[stream], reports, func(r *report, m link.Stored) { s.judge(r, m.Data) })
		if err != nil {
			return nil, fmt.Errorf("search stream %s: %w", stream, err)
		}
	}
	return slices.DeleteFunc(rows, func(r *row) bool { return r != named && !s.verdicts[r.main] }), nil
}
