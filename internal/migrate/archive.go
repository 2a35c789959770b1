package migrate

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const maxChunk = 128 << 10

// archive is a saved stream, kept in chunks on one subject of the backup. Each
// try has its own subject, so an ousted performer cannot add to it.
type archive struct {
	Subject string `json:"subject"`
	SHA256  []byte `json:"sha256"`
	// State came with the server's snapshot, and goes back with it.
	State json.RawMessage `json:"state,omitempty"`
}

func (m *migration) chunkSize() int { return int(min(maxChunk, m.api.Conn.MaxPayload()/2)) }

// writeArchive replaces the archive with what content writes.
func (m *migration) writeArchive(ctx context.Context, content func(context.Context, io.Writer) error) error {
	err := m.lease.renew(ctx)
	if err != nil {
		return err
	}
	if m.Archive.Subject != "" {
		err := m.api.Call(ctx, "STREAM.PURGE."+m.backup, natsjs.StreamPurgeRequest{Subject: m.Archive.Subject}, nil)
		if err != nil {
			return err
		}
	}
	m.Archive = archive{Subject: m.backup + ".chunk." + nuid.Next()}
	err = m.commit(ctx)
	if err != nil {
		return err
	}
	sum := sha256.New()
	w := bufio.NewWriterSize(io.MultiWriter(&chunkWriter{migration: m, ctx: ctx}, sum), m.chunkSize())
	err = content(ctx, w)
	if err != nil {
		return err
	}
	err = w.Flush()
	m.Archive.SHA256 = sum.Sum(nil)
	return err
}

// chunkWriter publishes what is written to it on the archive's subject.
type chunkWriter struct {
	*migration
	ctx     context.Context
	written int
}

func (w *chunkWriter) Write(data []byte) (int, error) {
	for chunk := range slices.Chunk(data, w.chunkSize()) {
		w.written++
		id := nats.Header{wire.MsgID: {w.Archive.Subject + "." + strconv.Itoa(w.written)}}
		_, err := w.api.Publish(w.ctx, &nats.Msg{Subject: w.Archive.Subject, Header: id, Data: chunk})
		if err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// chunkReader reads the archive back. It ends with an error other than io.EOF if the
// checksum does not match.
type chunkReader struct {
	*migration
	ctx      context.Context
	sum      hash.Hash
	sequence uint64
	unread   []byte
}

func (m *migration) readArchive(ctx context.Context) *chunkReader {
	return &chunkReader{migration: m, ctx: ctx, sum: sha256.New()}
}

func (r *chunkReader) next() ([]byte, error) {
	chunk, err := r.api.Get(r.ctx, r.backup, link.Query{Sequence: r.sequence + 1, Next: r.Archive.Subject})
	switch {
	case err != nil:
		return nil, err
	case chunk != nil:
		r.sum.Write(chunk.Data)
		r.sequence = chunk.Sequence
		return chunk.Data, nil
	case !bytes.Equal(r.sum.Sum(nil), r.Archive.SHA256):
		return nil, fmt.Errorf("what %s holds does not match its checksum", r.backup)
	}
	return nil, io.EOF
}

func (r *chunkReader) Read(p []byte) (n int, err error) {
	if len(r.unread) == 0 {
		r.unread, err = r.next()
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, err
}
