//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox"
	"github.com/jetbind/jetbind/jetstream/postgres/pgxdb"
)

var (
	atomicStream = jetstream.StreamConfig{Replicas: 3, AllowAtomic: new(true)}

	outboxRaces = []race{
		{name: "outbox", title: "Relay a backlog from PostgreSQL", postgres: true, columns: throughput, contestants: []contestant{
			{"jetbind", 40_000, relayWithJetbind},
			{"By hand, 1,000 at once, with no care for order", 40_000, relayByHand(publishTogether)},
			{"By hand, one confirmed publish a row", 4000, relayByHand(publishEach)},
		}},
		{name: "outbox-replicated", title: "Relay a backlog, three replicas with allow_atomic", postgres: true, nodes: 3, columns: throughput,
			events: jetstream.KindConfig{Stream: atomicStream}, contestants: []contestant{
				{"jetbind", 20_000, relayWithJetbind},
				{"By hand, 1,000 at once, with no care for order", 20_000, relayByHand(publishTogether)},
				{"By hand, one confirmed publish a row", 1000, relayByHand(publishEach)},
			}},
		{name: "outbox-backlog", title: "Relay a long backlog", postgres: true, columns: []column{rate, memory},
			events: jetstream.KindConfig{Stream: jetstream.StreamConfig{MaxBytes: new(int64(-1))}}, contestants: []contestant{
				{"1,000,000 rows", 1_000_000, relayWithJetbind},
				{"100,000 rows", 100_000, relayWithJetbind},
			}},
		{name: "outbox-latency", title: "Commit to handler, on an idle system", postgres: true, columns: latency, contestants: []contestant{
			{"Through the outbox", 40, commitToHandler(true)},
			{"A publish after the commit", 40, commitToHandler(false)},
		}},
		{name: "outbox-commit", title: "A transaction that inserts one row", postgres: true, columns: latency, contestants: []contestant{
			{"With a message in the outbox", 2000, commitWith(1)},
			{"Without a message", 2000, commitWith(0)},
		}},
	}
)

// database returns a pool on an empty schema, which lasts for the current run.
func (a *arena) database(ctx context.Context) (*pgxpool.Pool, error) {
	pool, err := pgxpool.New(ctx, a.dsn)
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, pool.Close)
	_, err = pool.Exec(ctx, `DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE orders (id bigint PRIMARY KEY)`)
	return pool, err
}

// service is a Module with an outbox.
type service struct {
	*jetstream.Module
	pool *pgxpool.Pool
	box  *outbox.Box[pgx.Tx]
}

func (a *arena) service(ctx context.Context) (s service, err error) {
	s.pool, err = a.database(ctx)
	if err != nil {
		return s, err
	}
	s.Module = a.module()
	s.box, err = outbox.Open(ctx, pgxdb.From(s.pool), s.Module, outbox.Config{})
	return s, err
}

// backlog commits the messages, and leaves nothing of that work for the relay to wait for.
// To save time, all but the first 1,000 are copies of those, under IDs of their own.
func (s service) backlog(ctx context.Context, messages int) error {
	const copyRows = `INSERT INTO jetbind_outbox (format, service, connection, stream, subject, header, data)
		SELECT format, service, connection, stream, subject,
			convert_to(replace(convert_from(header, 'UTF8'), 'Nats-Msg-Id: ', 'Nats-Msg-Id: ' || copy), 'UTF8'), data
		FROM generate_series(1, $1::int / 1000 + 1) AS copy, jetbind_outbox LIMIT $1`
	var bulk jetstream.Bulk
	for i := range min(messages, 1000) {
		events[i%len(events)].Add(&bulk, newOrder(i))
	}
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		_, err := bulk.Publish(ctx, s.box.In(tx, s.Self()))
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, copyRows, messages-bulk.Len())
		return err
	})
	if err != nil {
		return err
	}
	_, err = s.pool.Exec(ctx, `CHECKPOINT`)
	return err
}

// relayWithJetbind times the whole life of a Module, whose Stop returns once the table is empty.
func relayWithJetbind(ctx context.Context, a *arena, messages int) (sample, error) {
	s, err := a.service(ctx)
	if err == nil {
		err = s.backlog(ctx, messages)
	}
	if err != nil {
		return sample{}, err
	}
	measured, err := measure(ctx, messages, func() error {
		err := a.start(ctx, s.Module)
		for err == nil && a.checkStored(ctx, messages) != nil {
			time.Sleep(10 * time.Millisecond)
			err = ctx.Err()
		}
		return errors.Join(err, s.Stop(ctx))
	})
	return measured, errors.Join(err, a.checkStored(ctx, messages))
}

// relayByHand selects 1,000 rows of a plain table, publishes them and deletes them, until none is left.
func relayByHand(publish func(context.Context, *arena, []*nats.Msg) error) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, messages int) (sample, error) {
		pool, err := a.database(ctx)
		if err == nil {
			err = fillPlainTable(ctx, pool, messages)
		}
		if err != nil {
			return sample{}, err
		}
		measured, err := measure(ctx, messages, func() error {
			for {
				ids, msgs, err := selectPlainRows(ctx, pool)
				if err != nil || len(ids) == 0 {
					return err
				}
				err = publish(ctx, a, msgs)
				if err != nil {
					return err
				}
				_, err = pool.Exec(ctx, `DELETE FROM plain WHERE id = ANY ($1)`, ids)
				if err != nil {
					return err
				}
			}
		})
		return measured, errors.Join(err, a.checkStored(ctx, messages))
	}
}

func fillPlainTable(ctx context.Context, pool *pgxpool.Pool, messages int) error {
	_, err := pool.Exec(ctx, `CREATE TABLE plain (id bigserial PRIMARY KEY, message_id text, subject text, data bytea)`)
	if err != nil {
		return err
	}
	_, err = pool.CopyFrom(ctx, pgx.Identifier{"plain"}, []string{"message_id", "subject", "data"}, pgx.CopyFromSlice(messages, func(i int) ([]any, error) {
		msg := natsMsg(i, 0)
		return []any{msg.Header.Get(nats.MsgIdHdr), msg.Subject, msg.Data}, nil
	}))
	if err != nil {
		return err
	}
	_, err = pool.Exec(ctx, `CHECKPOINT`)
	return err
}

// selectPlainRows gives each message the headers that jetbind sends.
func selectPlainRows(ctx context.Context, pool *pgxpool.Pool) (ids []int64, msgs []*nats.Msg, err error) {
	rows, err := pool.Query(ctx, `SELECT id, message_id, subject, data FROM plain ORDER BY id LIMIT 1000`)
	if err != nil {
		return nil, nil, err
	}
	var id int64
	var messageID, subject string
	var data []byte
	_, err = pgx.ForEachRow(rows, []any{&id, &messageID, &subject, &data}, func() error {
		ids = append(ids, id)
		msgs = append(msgs, &nats.Msg{Subject: subject, Data: data, Header: nats.Header{
			"x-subject": {subject}, "x-caller-name": {"orders__microservice"}, nats.MsgIdHdr: {messageID},
		}})
		return nil
	})
	return ids, msgs, err
}

func publishTogether(ctx context.Context, a *arena, msgs []*nats.Msg) error {
	acks := make([]natsjs.PubAckFuture, len(msgs))
	for i, msg := range msgs {
		var err error
		acks[i], err = a.js.PublishMsgAsync(msg)
		if err != nil {
			return err
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func publishEach(ctx context.Context, a *arena, msgs []*nats.Msg) error {
	for _, msg := range msgs {
		_, err := a.js.PublishMsg(ctx, msg)
		if err != nil {
			return err
		}
	}
	return nil
}

// placeOrder inserts a row and so many messages in one transaction.
func (s service) placeOrder(ctx context.Context, id, messages int) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1)`, id)
		for i := 0; i < messages && err == nil; i++ {
			_, err = events[0].Publish(ctx, s.box.In(tx, s.Self()), newOrder(id))
		}
		return err
	})
}

// commitToHandler pauses between two orders for longer than the relay stays awake.
func commitToHandler(throughOutbox bool) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, orders int) (measured sample, err error) {
		s, err := a.service(ctx)
		if err != nil {
			return measured, err
		}
		arrived := make(chan time.Time, 1)
		jetstream.Event[json.RawMessage](">").Handle(s.Module, func(context.Context, *jetstream.Message[json.RawMessage]) error {
			arrived <- time.Now()
			return nil
		})
		err = a.start(ctx, s.Module)
		for i := 0; i < orders && err == nil; i++ {
			time.Sleep(110 * time.Millisecond)
			var committed time.Time
			if throughOutbox {
				err = s.placeOrder(ctx, i, 1)
				committed = time.Now()
			} else {
				err = s.placeOrder(ctx, i, 0)
				committed = time.Now()
				_, unsent := events[0].Publish(ctx, s.Self(), newOrder(i))
				err = errors.Join(err, unsent)
			}
			select {
			case at := <-arrived:
				measured.latencies = append(measured.latencies, at.Sub(committed))
			case <-ctx.Done():
				err = fmt.Errorf("order %d did not arrive: %w", i, errors.Join(err, ctx.Err()))
			}
		}
		return measured, err
	}
}

// commitWith times transactions one after another, while the relay works beside them.
func commitWith(messages int) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, orders int) (measured sample, err error) {
		s, err := a.service(ctx)
		if err == nil {
			err = a.start(ctx, s.Module)
		}
		for i := 0; i < orders && err == nil; i++ {
			began := time.Now()
			err = s.placeOrder(ctx, i, messages)
			measured.latencies = append(measured.latencies, time.Since(began))
		}
		if err != nil {
			return measured, err
		}
		return measured, errors.Join(s.Stop(ctx), a.checkStored(ctx, orders*messages))
	}
}
