package link

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// Stored is a message as a stream holds it.
type Stored struct {
	Subject  string
	Header   nats.Header
	Data     []byte
	Sequence uint64
	Time     time.Time
}

func (m *Stored) size() uint64 {
	return uint64((&nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}).Size())
}

// Query selects one stored message: the one at Sequence, the first from
// Sequence on that matches Next, or the last that matches Last.
type Query struct {
	Sequence uint64 `json:"seq,omitempty"`
	Next     string `json:"next_by_subj,omitempty"`
	Last     string `json:"last_by_subj,omitempty"`
}

func (q Query) isExact() bool { return q.Next == "" && q.Last == "" }

// Get reads a message. It returns nil only if the stream's leader finds none that
// matches, which is also its answer when it fails to read its disk. Behind a leaf link,
// a very large message comes from a replica, so it may have been removed a moment ago.
func (a API) Get(ctx context.Context, stream string, q Query) (*Stored, error) {
	if a.isRemote() {
		return a.getRemote(ctx, stream, q)
	}
	return a.getFromLeader(ctx, stream, q)
}

func (a API) getFromLeader(ctx context.Context, stream string, q Query) (*Stored, error) {
	var response struct {
		Message struct {
			Subject  string    `json:"subject"`
			Sequence uint64    `json:"seq"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
			Time     time.Time `json:"time"`
		} `json:"message"`
	}
	err := a.Call(ctx, "STREAM.MSG.GET."+stream, q, &response)
	if Code(err) == CodeNoMessage {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	m := response.Message
	stored := &Stored{Subject: m.Subject, Data: m.Data, Sequence: m.Sequence, Time: m.Time}
	if len(m.Header) > 0 {
		// As on delivery, a message with unreadable headers has none.
		stored.Header, _ = nats.DecodeHeadersMsg(m.Header)
	}
	return stored, nil
}
