// Checkout saves one order in PostgreSQL, and publishes it through an outbox.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/jetbind/jetbind/examples/shop/tutorial/contracts"
	"github.com/jetbind/jetbind/examples/shop/tutorial/service"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/outbox"
)

var (
	database = flag.String("database", "", "the URL of a PostgreSQL database")
	id       = flag.String("id", "", "the order's ID")
	crash    = flag.Bool("crash", false, "die right after the commit")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	db, err := sql.Open("pgx", *database)
	check(err)
	_, err = db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, cents int)`)
	check(err)
	m := service.New("checkout/config.yaml")
	m.Publishes(contracts.OrderPlaced)
	box, err := outbox.OpenSQL(ctx, db, m, outbox.Config{})
	check(err)

	check(place(ctx, db, m, box, contracts.Order{ID: *id, Cents: 900}))
	if *crash {
		log.Fatal("crashed after the commit")
	}

	// The relay runs while the Module does, and Stop waits for it to send what is committed.
	check(m.Start(ctx))
	check(m.Stop(ctx))
}

func place(ctx context.Context, db *sql.DB, m *jetstream.Module, box *outbox.SQL, order contracts.Order) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	_, err = tx.ExecContext(ctx, `INSERT INTO orders VALUES ($1, $2)`, order.ID, order.Cents)
	if err != nil {
		return err
	}
	_, err = contracts.OrderPlaced.Publish(ctx, box.In(tx, m.Self()), order)
	if err != nil {
		return err
	}
	return tx.Commit()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
