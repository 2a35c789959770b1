package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
)

const (
	chunkTimeout = 10 * time.Second
	// unpackTimeout is how long the server may take once it has the last chunk.
	unpackTimeout = 10 * time.Minute
)

// saveSnapshot has the server take a snapshot, and writes it to w.
func (m *migration) saveSnapshot(ctx context.Context, w io.Writer) error {
	sub, err := m.api.Conn.SubscribeSync(m.api.Conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }()
	// nats.go must never drop a chunk. The server's flow control bounds how many wait.
	err = sub.SetPendingLimits(-1, -1)
	if err != nil {
		return err
	}
	var response struct {
		State json.RawMessage `json:"state"`
	}
	reconnects := m.api.Conn.Stats().Reconnects
	request := map[string]any{"deliver_subject": sub.Subject, "chunk_size": m.chunkSize()}
	err = m.api.Call(ctx, "STREAM.SNAPSHOT."+m.stream, request, &response)
	if err != nil {
		return err
	}
	m.Archive.State = response.State
	for {
		chunk, err := nextChunk(ctx, sub)
		switch {
		case err != nil:
			return err
		case m.api.Conn.Stats().Reconnects != reconnects:
			return link.ErrDisconnected
		case len(chunk.Data) == 0:
			return nil
		}
		_, err = w.Write(chunk.Data)
		if err != nil {
			return err
		}
		if chunk.Reply != "" {
			_ = chunk.Respond(nil) // If this ack is lost, the snapshot ends with an error.
		}
	}
}

// nextChunk returns an empty message at the end of a whole snapshot.
func nextChunk(ctx context.Context, sub *nats.Subscription) (*nats.Msg, error) {
	limited, cancel := context.WithTimeout(ctx, chunkTimeout)
	defer cancel()
	chunk, err := sub.NextMsgWithContext(limited)
	if err != nil {
		if limited.Err() != nil && ctx.Err() == nil {
			err = nats.ErrTimeout
		}
		return nil, err
	}
	status := chunk.Header.Get("Status")
	if status != "" && status != "204" {
		return nil, fmt.Errorf("%w: it ended the snapshot with %s %s", errUnsettled, status, chunk.Header.Get("Description"))
	}
	return chunk, nil
}

// restoreSnapshot has the server restore the snapshot under config.
func (m *migration) restoreSnapshot(ctx context.Context, config Config) error {
	var response struct {
		Subject string `json:"deliver_subject"`
	}
	err := m.api.Call(ctx, "STREAM.RESTORE."+m.stream, map[string]any{"config": config, "state": m.Archive.State}, &response)
	if err != nil {
		return err
	}
	chunks := m.readArchive(ctx)
	for {
		chunk, err := chunks.next()
		if errors.Is(err, io.EOF) {
			return m.send(ctx, response.Subject, nil, unpackTimeout)
		}
		if err == nil {
			err = m.send(ctx, response.Subject, chunk, chunkTimeout)
		}
		if err != nil {
			return err
		}
	}
}

// send gives the server one chunk of a snapshot. An empty one ends the snapshot.
func (m *migration) send(ctx context.Context, subject string, chunk []byte, wait time.Duration) error {
	reply, err := m.api.Request(ctx, &nats.Msg{Subject: subject, Data: chunk}, wait)
	if errors.Is(err, nats.ErrNoResponders) {
		return fmt.Errorf("%w: it stopped taking the snapshot", errUnsettled)
	}
	if err != nil || len(reply.Data) == 0 {
		return err
	}
	var answer struct {
		Error *natsjs.APIError `json:"error"`
	}
	err = json.Unmarshal(reply.Data, &answer)
	if err != nil {
		return fmt.Errorf("the server answered %q", reply.Data)
	}
	if answer.Error != nil {
		return answer.Error
	}
	return nil
}
