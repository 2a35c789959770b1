package console_test

import (
	"context"
	"log"
	"net/http"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
)

// What a service has by the time it mounts the console.
var (
	nc       *nats.Conn
	signedIn func(*http.Request) (name string, onCall bool)
)

func ExampleNew() {
	ctx, mux := context.Background(), http.NewServeMux()
	desk, err := dlq.Open(ctx, nc, dlq.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/dlq/", console.New(desk, console.Config{Identify: func(r *http.Request) console.User {
		name, onCall := signedIn(r) // your own authentication
		user := console.User{Name: name, Permissions: []console.Permission{console.Read}}
		if onCall {
			user.Permissions = append(user.Permissions, console.Manage, console.ReadAudit)
		}
		return user
	}}))
}
