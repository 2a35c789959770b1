package letter

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// Entry is a letter, or what can be read of one, and where it is stored.
type Entry struct {
	Letter
	// Sequences are those of its messages in the dead letter stream.
	Sequences []uint64
	// Loss is set if the entry is the record of one, and so has no message.
	Loss *Loss
	// Fault says why the letter is not whole.
	Fault error
}

// Decoder turns the messages of a dead letter stream, in order, into entries.
// The zero value is ready to use.
type Decoder struct {
	partial map[string]*assembly
}

// assembly collects the parts of one letter.
type assembly struct {
	entry  Entry
	digest string
	total  int
	packed int
	parts  []part
}

type part struct {
	offset int
	data   []byte
}

// Add takes the next message. It reports false while a letter awaits more parts.
func (d *Decoder) Add(m link.Stored) (Entry, bool) {
	entry := Entry{Letter: fromHeader(m.Header), Sequences: []uint64{m.Sequence}}
	entry.Data = m.Data
	if entry.FailedAt.IsZero() {
		entry.FailedAt = m.Time
	}
	v := m.Header.Get(headerVersion)
	switch {
	case v == lossVersion:
		loss, ok := ParseLoss(m.Header)
		if ok {
			entry.Loss = &loss
		} else {
			entry.Fault = errors.New("unreadable record of expired messages")
		}
	case v != "" && v != version:
		entry.Fault = fmt.Errorf("the letter has format version %q; a newer jetbind reads it", v)
	case m.Header.Get(headerPart) != "":
		return d.addPart(entry, m.Header)
	case entry.Subject == "" || entry.Stream == "":
		entry.Fault = fmt.Errorf("not a dead letter: it lacks %s or %s", headerSubject, headerStream)
	}
	return entry, true
}

func (d *Decoder) addPart(entry Entry, h nats.Header) (Entry, bool) {
	entry.Subject = h.Get(headerPartSubject)
	a, offset := &assembly{entry: entry}, 0
	a.packed, _ = strconv.Atoi(h.Get(headerPacked))
	_, err := fmt.Sscanf(h.Get(headerPart), "%s %d %d", &a.digest, &offset, &a.total)
	if err != nil || offset < 0 || offset > a.total-len(entry.Data) || a.packed < 0 || a.packed > a.total {
		entry.Fault = fmt.Errorf("unreadable %s header", headerPart)
		return entry, true
	}
	id := idOf(entry.Letter)
	if strings.HasPrefix(h.Get(wire.MsgID), serviceID(entry.Letter)+":") {
		// Under this ID, two consumers may each have stored some parts of one letter.
		id = serviceID(entry.Letter)
	}
	key := fmt.Sprint(id, a.digest, a.total, a.packed)
	known := d.partial[key]
	if known != nil {
		a = known
		a.entry.Sequences = append(a.entry.Sequences, entry.Sequences...)
	}
	if offset == 0 {
		a.entry.Header = entry.Header
	}
	a.parts = append(a.parts, part{offset, entry.Data})
	if a.whole() {
		delete(d.partial, key)
		return a.join(), true
	}
	if d.partial == nil {
		d.partial = map[string]*assembly{}
	}
	d.partial[key] = a
	return Entry{}, false
}

// whole reports whether the parts cover the content. They may overlap, since
// a copy that was retried may be cut differently.
func (a *assembly) whole() bool {
	slices.SortStableFunc(a.parts, func(x, y part) int { return cmp.Compare(x.offset, y.offset) })
	end := 0
	for _, p := range a.parts {
		if p.offset > end {
			return false
		}
		end = max(end, p.offset+len(p.data))
	}
	return end == a.total
}

func (a *assembly) join() Entry {
	content := make([]byte, a.total)
	for _, p := range a.parts {
		copy(content[p.offset:], p.data)
	}
	entry := a.entry
	entry.Data = content[a.packed:]
	digest := sha256.Sum256(content)
	if fmt.Sprintf("%x", digest[:8]) != a.digest {
		entry.Fault = errors.New("the letter's parts do not add up to its digest")
	} else if a.packed > 0 {
		entry.Header, entry.Fault = unpack(string(content[:a.packed]))
	}
	return entry
}

// unpack goes pair by pair: url.ParseQuery refuses more than 10,000 at once, and
// a message can have more headers than that.
func unpack(packed string) (nats.Header, error) {
	h := nats.Header{}
	for pair := range strings.SplitSeq(packed, "&") {
		parsed, err := url.ParseQuery(pair)
		if err != nil {
			return h, fmt.Errorf("unreadable packed headers: %w", err)
		}
		for name, values := range parsed {
			h[name] = append(h[name], values...)
		}
	}
	return h, nil
}

// Incomplete returns the letters that still lack parts, oldest first.
func (d *Decoder) Incomplete() []Entry {
	var entries []Entry
	for _, a := range d.partial {
		entry := a.entry
		entry.Data, entry.Fault = nil, errors.New("some of the letter's parts are missing")
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(x, y Entry) int { return cmp.Compare(x.Sequences[0], y.Sequences[0]) })
	return entries
}
