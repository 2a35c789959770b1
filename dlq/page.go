package dlq

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Page selects part of a list that is newest first. It goes on from an entry of
// another page, so entries that come and go meanwhile make it repeat or skip none.
// The zero value is the whole list.
type Page struct {
	// After is the [Paging.Older] of the page before, or Before the [Paging.Newer]
	// of the page after. Without either, the page is the first.
	After, Before string
	// Limit is the most entries on the page; 0 is no limit.
	Limit int
}

// Paging says where a page stands in its list.
type Paging struct {
	// Total counts the entries on all pages, and Offset those before this one.
	Total  int `json:"total"`
	Offset int `json:"offset,omitempty"`
	// Newer and Older lead to the pages on either side, and are empty at the ends.
	Newer string `json:"newer,omitempty"`
	Older string `json:"older,omitempty"`
}

// list is what a [Page] needs to know of the list that it is cut from.
type list struct {
	length int
	// mark returns the text that stands for the place of an entry.
	mark func(index int) string
	// seek returns how many entries are before a place, and whether one is still
	// at it. It reports false if the mark cannot be read.
	seek func(mark string) (index int, present, ok bool)
}

// cut returns the indexes between which the page lies.
func (p Page) cut(l list) (from, to int, paging Paging, err error) {
	limit := l.length
	if p.Limit > 0 {
		limit = min(p.Limit, limit)
	}
	mark := cmp.Or(p.After, p.Before)
	if mark != "" {
		at, present, ok := l.seek(mark)
		switch {
		case !ok || p.After != "" && p.Before != "":
			return 0, 0, paging, fmt.Errorf("%w: page: %.80q is not a place in the list", ErrInvalidFilter, p.After+p.Before)
		case p.Before != "":
			from = max(at-limit, 0)
		case present:
			from = at + 1
		default:
			from = at
		}
	}
	to = min(from+limit, l.length)
	paging = Paging{Total: l.length, Offset: from}
	switch {
	case from > 0 && from == to: // all that followed the mark has left the list
		paging.Newer = mark
	case from > 0:
		paging.Newer = l.mark(from)
	}
	if to < l.length {
		paging.Older = l.mark(to - 1)
	}
	return from, to, paging, nil
}

// place is where a case stands among the others.
type place struct {
	failedAt instant
	// sequence is that of its main report, which orders the failures of one millisecond.
	sequence uint64
	id       caseID
}

func (r *row) place() place { return place{r.main.failedAt, r.main.sequences[0], r.id} }

// compare puts the newer place first.
func (p place) compare(other place) int {
	order := cmp.Or(cmp.Compare(other.failedAt, p.failedAt), cmp.Compare(other.sequence, p.sequence))
	if order != 0 {
		return order
	}
	return p.id.compare(other.id)
}

func newestFirst(a, b *row) int { return a.place().compare(b.place()) }

func (p place) String() string {
	return fmt.Sprintf("%d.%d.%s", p.failedAt, p.sequence, p.id)
}

func parsePlace(text string) (p place, ok bool) {
	var id string
	_, err := fmt.Sscanf(strings.ReplaceAll(text, ".", " "), "%d %d %s", &p.failedAt, &p.sequence, &id)
	p.id, ok = parseID(id)
	return p, ok && err == nil
}

func (p Page) ofRows(rows []*row) ([]*row, Paging, error) {
	from, to, paging, err := p.cut(list{
		length: len(rows),
		mark:   func(index int) string { return rows[index].place().String() },
		seek: func(mark string) (index int, present, ok bool) {
			sought, ok := parsePlace(mark)
			index, present = slices.BinarySearchFunc(rows, sought, func(r *row, sought place) int { return r.place().compare(sought) })
			return index, present, ok
		},
	})
	return rows[from:to], paging, err
}

// ofSequences returns the part of a stream, which has no holes, that is on the page.
func (p Page) ofSequences(stream natsjs.StreamState) (first, last uint64, paging Paging, err error) {
	length := 0
	if stream.Msgs > 0 {
		length = int(stream.LastSeq - stream.FirstSeq + 1)
	}
	from, to, paging, err := p.cut(list{
		length: length,
		mark:   func(index int) string { return strconv.FormatUint(stream.LastSeq-uint64(index), 10) },
		seek: func(mark string) (index int, present, ok bool) {
			sequence, err := strconv.ParseUint(mark, 10, 64)
			index = int(min(stream.LastSeq-min(sequence, stream.LastSeq), uint64(length)))
			return index, index < length && sequence <= stream.LastSeq, err == nil
		},
	})
	return stream.LastSeq + 1 - uint64(to), stream.LastSeq - uint64(from), paging, err
}
