package letter

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// headerPart is "{digest} {offset} {total}": which content, and where in it.
	headerPart = "x-dead-letter-part"
	// headerPartSubject stands for headerSubject, which other tools redrive by.
	headerPartSubject = "x-dead-letter-subject"
	// headerPacked is how many bytes at the start of the content are headers.
	headerPacked = "x-dead-letter-packed-headers"

	maxHeaderBytes = 60 << 10 // the server stores at most 64 KiB of headers
	idSuffix       = 24       // room for a Writer to change an ID that is spent
	partOverhead   = 192      // room for headerPart and the longer ID
)

// Encode returns the messages that store l on subject, none above limit bytes.
// That is one message if the letter fits. Otherwise its content is cut into parts,
// and original headers that cannot go as headers are packed before the payload.
func Encode(l Letter, subject string, limit int) ([]*nats.Msg, error) {
	l.Reason = wire.Line(l.Reason, min(maxReason, limit/8))
	whole := ownHeader(l)
	whole.Set(headerSubject, l.Subject)
	inlined := inline(whole, l.Header)
	if inlined && size(whole) <= maxHeaderBytes && size(whole)+idSuffix+len(l.Data) <= limit {
		return []*nats.Msg{{Subject: subject, Header: whole, Data: l.Data}}, nil
	}

	rest := ownHeader(l)
	rest.Set(headerPartSubject, l.Subject)
	first, content := maps.Clone(rest), l.Data
	inlined = inline(first, l.Header)
	if !inlined || size(first)+partOverhead > min(maxHeaderBytes, limit/2) {
		packed := url.Values(l.Header).Encode()
		rest.Set(headerPacked, strconv.Itoa(len(packed)))
		first, content = rest, slices.Concat([]byte(packed), l.Data)
	}
	digest := sha256.Sum256(content)
	var parts []*nats.Msg
	for offset, h := 0, first; offset < len(content) || parts == nil; h = rest {
		room := limit - size(h) - partOverhead
		if room <= 0 {
			return nil, fmt.Errorf("a message of %d bytes has no room for a dead letter's headers", limit)
		}
		end := min(offset+room, len(content))
		h = maps.Clone(h)
		h.Set(headerPart, fmt.Sprintf("%x %d %d", digest[:8], offset, len(content)))
		h.Set(wire.MsgID, fmt.Sprintf("%s:%x:%d-%d", idOf(l), digest[:8], offset, end))
		parts = append(parts, &nats.Msg{Subject: subject, Header: h, Data: content[offset:end]})
		offset = end
	}
	return parts, nil
}

func size(h nats.Header) int { return (&nats.Msg{Header: h}).Size() }
