package console_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/dev/testbed"
)

// signedIn stands in for a service's authentication.
func signedIn(r *http.Request) (name string, onCall bool) {
	name = r.Header.Get("X-User")
	return name, name == "on-call"
}

func ExampleNew() {
	url, stopServer := testbed.ExampleServer()
	defer stopServer()
	nc, err := nats.Connect(url)
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()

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
	defer desk.Close()

	for _, user := range []string{"guest", "on-call"} {
		request := httptest.NewRequest(http.MethodGet, "/dlq/audit", nil)
		request.Header.Set("X-User", user)
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, request)
		fmt.Println(user, "opens the audit trail:", response.Code)
	}
	// Output:
	// guest opens the audit trail: 403
	// on-call opens the audit trail: 200
}
