package outbox_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/outbox"
	"github.com/jetbind/jetbind/jetstream/postgres/pgxdb"
)

type Order struct {
	ID    string
	Cents int
}

const (
	OrderPlaced jetstream.Topic[Order] = "orders.placed"
	OrderPaid   jetstream.Topic[Order] = "orders.paid"
)

func placeOrder(ctx context.Context, db *sql.DB, m *jetstream.Module, box *outbox.SQL, order Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	_, err = tx.ExecContext(ctx, `INSERT INTO orders (id, cents) VALUES ($1, $2)`, order.ID, order.Cents)
	if err != nil {
		return err
	}
	_, err = OrderPlaced.Publish(ctx, box.In(tx, m.Self()), order)
	if err != nil {
		return err
	}
	return tx.Commit()
}

func logParked(ctx context.Context, box *outbox.SQL) error {
	parked, err := box.Parked(ctx, 0, 100)
	if err != nil {
		return err
	}
	for _, p := range parked {
		log.Println(p.Row, p.Message.Subject, p.Reason)
	}
	return nil
}

func ExampleOpenSQL() {
	ctx := context.Background()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{os.Getenv("NATS_URL")}})
	if err != nil {
		log.Fatal(err)
	}
	m.Publishes(OrderPlaced)
	box, err := outbox.OpenSQL(ctx, db, m, outbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	err = m.Start(ctx)
	if err != nil {
		log.Fatal(err)
	}

	err = placeOrder(ctx, db, m, box, Order{ID: "o-1", Cents: 4200})
	if err != nil {
		log.Fatal(err)
	}

	// Stop publishes what is committed.
	err = m.Stop(ctx)
	if err != nil {
		log.Fatal(err)
	}
	err = logParked(ctx, box)
	if err != nil {
		log.Fatal(err)
	}
}

// On native pgx, with one transaction for the inbox and the outbox.
func ExampleOpen() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	m, err := jetstream.NewModule(jetstream.Config{Name: "payments", Servers: []string{os.Getenv("NATS_URL")}})
	if err != nil {
		log.Fatal(err)
	}
	m.Publishes(OrderPaid)
	out, err := outbox.Open(ctx, pgxdb.From(pool), m, outbox.Config{})
	if err != nil {
		log.Fatal(err)
	}
	in, err := inbox.Open(ctx, pgxdb.From(pool), inbox.SQLConfig{Scope: "payments"})
	if err != nil {
		log.Fatal(err)
	}
	OrderPlaced.Subscribe(m, "charge", inbox.SQLHandler(in, inbox.MessageID,
		func(ctx context.Context, tx pgx.Tx, msg *jetstream.Message[Order]) error {
			_, err := OrderPaid.Publish(ctx, out.In(tx, m.Self()), msg.Data)
			return err
		}))
	err = m.Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
}
