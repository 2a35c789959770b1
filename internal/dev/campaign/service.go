//go:build unix

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
)

const (
	replicaRole = "replica"
	// dsnVariable keeps the database's password off the command line.
	dsnVariable = "JETBIND_CAMPAIGN_DSN"

	queue       = "ledger__microservice_ev-stream"
	consumer    = "ledger__microservice_ev-consumer"
	deadLetters = "ledger__microservice_dlq-stream"

	single  jetstream.Event[posting] = "single"
	batched jetstream.Event[posting] = "batched"
)

type posting struct {
	ID     int  `json:"id"`
	Poison bool `json:"poison,omitempty"`
}

type replicaConfig struct {
	Servers []string
	Mode    jetstream.ManagementMode
	Probes  string
}

// newService prints the ID of each message that it is about to ack. db may be nil.
func newService(ctx context.Context, c replicaConfig, db *sql.DB) (*jetstream.Module, error) {
	cfg := jetstream.Config{Name: "ledger", Servers: c.Servers, DLQ: &jetstream.DLQConfig{Stream: jetstream.StreamConfig{Replicas: 3}}}
	cfg.Options = []nats.Option{nats.IgnoreDiscoveredServers()} // or it would get around its links
	cfg.Provisioning.Management, cfg.Events.Stream.Replicas = c.Mode, 3
	cfg.Events.Retry = []time.Duration{100 * time.Millisecond, time.Second}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	one := func(_ context.Context, msg *jetstream.Message[posting]) error { return judge(msg) }
	many := func(_ context.Context, b *jetstream.Batch[posting]) error { return judge(b.Messages...) }
	if db != nil {
		box, err := inbox.OpenSQL(ctx, db, inbox.SQLConfig{Scope: "ledger"})
		if err != nil {
			return nil, err
		}
		one = inbox.SQLHandler(box, inbox.MessageID, func(ctx context.Context, tx *sql.Tx, msg *jetstream.Message[posting]) error {
			return post(ctx, tx, msg)
		})
		many = inbox.SQLBatchHandler(box, inbox.MessageID, func(ctx context.Context, tx *sql.Tx, b *jetstream.Batch[posting]) error {
			return post(ctx, tx, b.Messages...)
		})
	}
	single.Handle(m, func(ctx context.Context, msg *jetstream.Message[posting]) error { return announce(one(ctx, msg), msg) })
	batched.HandleBatch(m, jetstream.BatchLimits{Wait: 100 * time.Millisecond}, func(ctx context.Context, b *jetstream.Batch[posting]) error {
		return announce(many(ctx, b), b.Messages...)
	})
	return m, nil
}

// judge fails poison for good, and a few of the others once.
func judge(messages ...*jetstream.Message[posting]) error {
	for _, msg := range messages {
		p := msg.Data
		switch {
		case p.Poison && p.ID%2 == 0:
			return jetstream.DeadLetter(errors.New("poison"))
		case p.Poison, p.ID%1009 == 0 && msg.Attempt == 1:
			return errors.New("it does not work")
		}
	}
	return nil
}

// post writes before it judges, so that a failure has something to roll back.
func post(ctx context.Context, tx *sql.Tx, messages ...*jetstream.Message[posting]) error {
	ids := make([]int, len(messages))
	for i, msg := range messages {
		ids[i] = msg.Data.ID
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO effects SELECT unnest($1::bigint[])`, ids)
	if err != nil {
		return err
	}
	return judge(messages...)
}

func announce(err error, messages ...*jetstream.Message[posting]) error {
	for i := 0; err == nil && i < len(messages); i++ {
		_, err = fmt.Println(messages[i].Data.ID)
	}
	return err
}

func playReplica(argument string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends with the campaign, however that ends
		os.Exit(1)
	}()
	var c replicaConfig
	var db *sql.DB
	err := json.Unmarshal([]byte(argument), &c)
	dsn := os.Getenv(dsnVariable)
	if err == nil && dsn != "" {
		db, err = sql.Open("pgx", dsn)
		if err == nil {
			db.SetMaxOpenConns(8)
			db.SetMaxIdleConns(8)
		}
	}
	if err != nil {
		return err
	}
	m, err := newService(ctx, c, db)
	if err != nil {
		return err
	}
	probes := &http.Server{Addr: c.Probes, Handler: m.Readiness(), ReadHeaderTimeout: time.Minute}
	go func() { slog.Error("no probes are served", "error", probes.ListenAndServe()) }()
	for ctx.Err() == nil { // as an orchestrator restarts a service whose boot fails
		err := m.Run(ctx)
		if err != nil {
			slog.Error("the service ended", "error", err)
			backoff.Sleep(ctx, 500*time.Millisecond)
		}
	}
	return nil
}
