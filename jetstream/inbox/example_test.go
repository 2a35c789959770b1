package inbox_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
)

type Payment struct {
	Account string
	Cents   int
}

const PaymentSettled jetstream.Event[Payment] = "payment.settled"

// What a service has by the time it registers its handlers.
var (
	m  *jetstream.Module
	db *sql.DB
	nc *nats.Conn
)

func ExampleSQLHandler() {
	ctx := context.Background()
	box, err := inbox.OpenSQL(ctx, db, inbox.SQLConfig{Scope: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	PaymentSettled.Handle(m, inbox.SQLHandler(box, inbox.MessageID,
		func(ctx context.Context, tx *sql.Tx, msg *jetstream.Message[Payment]) error {
			_, err := tx.ExecContext(ctx, `UPDATE accounts SET cents = cents + $1 WHERE id = $2`, msg.Data.Cents, msg.Data.Account)
			return err
		}))
}

func ExampleKVHandler() {
	ctx := context.Background()
	sendReceipt := func(context.Context, *jetstream.Message[Payment]) error { return nil }

	box, err := inbox.OpenKV(ctx, nc, inbox.KVConfig{Scope: "mailer"})
	if err != nil {
		log.Fatal(err)
	}
	PaymentSettled.Handle(m, inbox.KVHandler(box, inbox.MessageID, sendReceipt))
}
