//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"syscall"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// audit lets the queue drain, stops the service, and balances the ledger. It reads
// the DLQ with plain nats.go, so that no fault of jetbind's can hide another.
func (s *site) audit(ctx context.Context) (balance, error) {
	var left uint64
	err := insist(ctx, "the queue is empty", func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, queue)
		if err == nil {
			if left = stream.CachedInfo().State.Msgs; left > 0 {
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
	if err := errors.Join(s.readDeadLetters(ctx), s.readEffects(ctx)); err != nil {
		return balance{}, err
	}
	b := s.ledger.balance(s.db != nil)
	b.stuck = left
	return b, nil
}

func (s *site) readDeadLetters(ctx context.Context) error {
	stream, err := s.js.Stream(ctx, deadLetters)
	if err != nil {
		return err
	}
	for sequence := range stream.CachedInfo().State.LastSeq {
		// The leader is asked, where a direct get might reach a follower that is behind.
		var p posting
		if err := insist(ctx, "a dead letter is read", func(ctx context.Context) error { return s.readLetter(ctx, sequence+1, &p) }); err != nil {
			return err
		}
		if p.ID >= 0 {
			s.ledger.note(p.ID, func(e *entry) { e.deadLettered = true })
		}
	}
	return nil
}

// readLetter gives the ID -1 if the sequence has no message.
func (s *site) readLetter(ctx context.Context, sequence uint64, p *posting) error {
	request, _ := json.Marshal(map[string]uint64{"seq": sequence})
	reply, err := s.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+deadLetters, request)
	if err != nil {
		return err
	}
	var answer struct {
		Error   *natsjs.APIError
		Message struct{ Data []byte }
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case err != nil:
		return err
	case answer.Error == nil:
		return json.Unmarshal(answer.Message.Data, p)
	case answer.Error.ErrorCode == natsjs.JSErrCodeMessageNotFound:
		p.ID = -1
		return nil
	}
	return answer.Error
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
		if err := rows.Scan(&id); err != nil {
			return errors.Join(err, rows.Close())
		}
		s.ledger.note(id, func(e *entry) { e.effects++ })
	}
	return rows.Err()
}
