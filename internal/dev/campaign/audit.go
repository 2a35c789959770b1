//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"syscall"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// audit lets the queue drain, stops the service, and balances the ledger. It reads
// the DLQ with plain nats.go, so that no fault of jetbind's can hide another.
func (s *site) audit(ctx context.Context) (balance, error) {
	var left uint64
	err := insist(ctx, "the queue is empty", func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, queue)
		if err == nil {
			left = stream.CachedInfo().State.Msgs
			if left > 0 {
				err = errors.New("it is not")
			}
		}
		return err
	})
	if err != nil && left == 0 {
		return balance{}, err
	}
	for _, r := range s.services {
		r.stop(syscall.SIGTERM)
	}
	reasons, err := s.readDeadLetters(ctx)
	err = errors.Join(err, s.readEffects(ctx))
	if err != nil {
		return balance{}, err
	}
	b := s.ledger.balance(s.db != nil)
	b.stuck, b.reasons = left, reasons
	return b, nil
}

// readDeadLetters notes each in the ledger, and counts those of sound messages by reason.
func (s *site) readDeadLetters(ctx context.Context) (map[string]int, error) {
	stream, err := s.js.Stream(ctx, deadLetters)
	if err != nil {
		return nil, err
	}
	reasons := map[string]int{}
	for sequence := range stream.CachedInfo().State.LastSeq {
		var letter *nats.Msg
		err := insist(ctx, "a dead letter is read", func(ctx context.Context) (err error) {
			letter, err = s.readLetter(ctx, sequence+1)
			return err
		})
		if err != nil {
			return nil, err
		}
		if letter == nil {
			continue
		}
		var p posting
		err = json.Unmarshal(letter.Data, &p)
		if err != nil {
			return nil, err
		}
		s.ledger.note(p.ID, func(e *entry) { e.deadLettered = true })
		if !p.Poison {
			reasons[letter.Header.Get("x-dead-letter-reason")]++
		}
	}
	return reasons, nil
}

// readLetter returns nil if the sequence has no message. It asks the leader, where a
// direct get might reach a follower that is behind.
func (s *site) readLetter(ctx context.Context, sequence uint64) (*nats.Msg, error) {
	request, _ := json.Marshal(map[string]uint64{"seq": sequence})
	reply, err := s.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+deadLetters, request)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Error   *natsjs.APIError
		Message struct{ Hdrs, Data []byte }
	}
	err = json.Unmarshal(reply.Data, &answer)
	switch {
	case err != nil:
		return nil, err
	case answer.Error == nil:
		header, err := nats.DecodeHeadersMsg(answer.Message.Hdrs)
		return &nats.Msg{Header: header, Data: answer.Message.Data}, err
	case answer.Error.ErrorCode == natsjs.JSErrCodeMessageNotFound:
		return nil, nil
	}
	return nil, answer.Error
}

func (s *site) readEffects(ctx context.Context) error {
	if s.db == nil {
		return nil
	}
	rows, err := s.db.QueryContext(ctx, `SELECT id FROM effects`)
	if err != nil {
		return err
	}
	for rows.Next() {
		var id int
		err := rows.Scan(&id)
		if err != nil {
			return errors.Join(err, rows.Close())
		}
		s.ledger.note(id, func(e *entry) { e.effects++ })
	}
	return rows.Err()
}
