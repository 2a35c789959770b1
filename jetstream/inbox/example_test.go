package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/inbox"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

type Payment struct {
	Account string
	Cents   int
}

const PaymentSettled jetstream.Event[Payment] = "payment.settled"

// The payment is delivered twice, and its receipt is sent once.
func ExampleKVHandler() {
	ctx := context.Background()
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	nc, err := nats.Connect(url)
	exitOn(err)
	defer nc.Close()
	m, err := jetstream.NewModule(jetstream.Config{Name: "mailer", Conn: nc})
	exitOn(err)
	sendReceipt := func(_ context.Context, msg *jetstream.Message[Payment]) error {
		fmt.Println("receipt for", msg.Data.Account)
		return nil
	}

	box, err := inbox.NewKV(m, inbox.KVConfig{Scope: "mailer"})
	if err != nil {
		log.Fatal(err)
	}
	PaymentSettled.Handle(m, inbox.KVHandler(box, inbox.MessageID, sendReceipt))

	results := deliverTwice(m)
	exitOn(m.Start(ctx))
	_, err = PaymentSettled.Publish(ctx, m.Target("mailer"), Payment{Account: "acme", Cents: 1250})
	exitOn(err)
	for range 2 {
		result := <-results
		fmt.Println("attempt", result.Attempt, result.Outcome)
	}
	exitOn(m.Stop(ctx))
	// Output:
	// receipt for acme
	// attempt 1 retried
	// attempt 2 acked
}

// This is the manual's example. It is a test so that it can be skipped without PostgreSQL.
func TestAPaymentThatIsDeliveredTwiceIsBookedOnce(t *testing.T) {
	t.Parallel()
	accounts := newDatabase(t)
	accounts.exec("CREATE TABLE accounts AS SELECT 'acme'::text AS id, 0 AS cents")
	server := jetstreamtest.NewServer(t)
	m := newModule(t, server.Config("billing"))
	ctx, db := t.Context(), accounts.DB

	box, err := inbox.OpenSQL(ctx, db, inbox.SQLConfig{Scope: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	PaymentSettled.Handle(m, inbox.SQLHandler(box, inbox.MessageID,
		func(ctx context.Context, tx *sql.Tx, msg *jetstream.Message[Payment]) error {
			_, err := tx.ExecContext(ctx, `UPDATE accounts SET cents = cents + $1 WHERE id = $2`, msg.Data.Cents, msg.Data.Account)
			return err
		}))

	results := deliverTwice(m)
	server.Start(m)
	_, err = PaymentSettled.Publish(ctx, m.Target("billing"), Payment{Account: "acme", Cents: 1250})
	require.NoError(t, err)
	<-results
	assert.Equal(t, jetstream.Acked, (<-results).Outcome)
	assert.Equal(t, 1, accounts.count("accounts WHERE cents = 1250"))
}

// deliverTwice fails each first attempt after its handler has run, as a crash
// before the ack would. It returns the result of each attempt.
func deliverTwice(m *jetstream.Module) <-chan jetstream.Result {
	m.Use(jetstream.Middleware{Handle: func(next jetstream.HandlerFunc) jetstream.HandlerFunc {
		return func(ctx context.Context, msg *jetstream.Message[[]byte]) error {
			err := next(ctx, msg)
			if err == nil && msg.Attempt == 1 {
				return jetstream.RetryAfter(0, errors.New("the ack was lost"))
			}
			return err
		}
	}})
	results := make(chan jetstream.Result, 2)
	m.Observe(jetstream.Hooks{OnResult: func(r jetstream.Result) { results <- r }})
	return results
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
