//go:build unix

package main

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
)

// letterReader follows the services' DLQs. It uses plain nats.go, so that no fault of
// jetbind's can hide another.
type letterReader struct {
	mu sync.Mutex
	// last has, for each service, the sequence of the latest letter that was read.
	last map[string]uint64
}

// readNew enters the letters that have come since its last call in the ledger.
func (r *letterReader) readNew(ctx context.Context, nc *nats.Conn, l *ledger.Ledger) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, service := range []string{ledger.Shop, ledger.Mail} {
		for {
			stored, err := nextLetter(ctx, nc, dlqOf(service), r.last[service])
			if err != nil {
				return err
			}
			if stored == nil {
				break
			}
			header, err := nats.DecodeHeadersMsg(stored.Hdrs)
			if err != nil {
				return err
			}
			var message ledger.Message
			_ = json.Unmarshal(stored.Data, &message) // The ledger objects to a letter without an ID.
			l.DeadLetter(ledger.Letter{ID: message.ID, Service: service, Consumer: header.Get("x-original-consumer"), Reason: header.Get("x-dead-letter-reason")})
			r.last[service] = stored.Seq
		}
	}
	return nil
}

type storedMessage struct {
	Seq        uint64
	Hdrs, Data []byte
}

// nextLetter returns nil if none follows the sequence. It asks the leader, where a direct
// get might reach a follower that is behind.
func nextLetter(ctx context.Context, nc *nats.Conn, stream string, after uint64) (*storedMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, _ := json.Marshal(map[string]any{"seq": after + 1, "next_by_subj": ">"})
	reply, err := nc.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+stream, request)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *natsjs.APIError
		Message *storedMessage
	}
	err = json.Unmarshal(reply.Data, &answer)
	if err != nil {
		return nil, err
	}
	if answer.Error != nil && answer.Error.ErrorCode != natsjs.JSErrCodeMessageNotFound {
		return nil, answer.Error
	}
	return answer.Message, nil
}
