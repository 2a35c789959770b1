package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jetbind/jetbind/jetstream"
)

// LoginLimitedTo is a server config in which the user of [AsLimitedUser] has the
// given permissions, and the test's own client has all.
func LoginLimitedTo(permissions string) string {
	return `no_auth_user: admin
authorization { users: [{user: admin, password: admin}, {user: service, password: secret, permissions: {` + permissions + `}}] }`
}

// AsLimitedUser logs a service in as the user of [LoginLimitedTo].
func AsLimitedUser(cfg *jetstream.Config) {
	cfg.Auth = jetstream.AuthConfig{User: "service", Password: "secret"}
}

// AsService logs a service in as the user of [NewGrantingWorld].
const AsService = "auth: {user: service, password: hunter2}\ninbox_prefix: _orders\n"

// BindGrants are the subjects to which a [BindOnly] service must publish.
var BindGrants = []string{
	"$JS.API.STREAM.INFO.ORDERS", "$JS.API.STREAM.INFO.DLQ", "$JS.API.CONSUMER.INFO.ORDERS.worker",
	"$JS.API.CONSUMER.MSG.NEXT.ORDERS.worker", "$JS.ACK.ORDERS.worker.>",
}

// NewGrantingWorld has a user, service, who may subscribe and publish to no more than is given.
func NewGrantingWorld(t *testing.T, subscribe string, publish ...string) *World {
	t.Helper()
	return NewWorld(t, "no_auth_user: admin", fmt.Sprintf(`authorization {users: [
		{user: admin, password: admin},
		{user: service, password: hunter2, permissions: {subscribe: [%q], publish: ["%s"]}}]}`, subscribe, strings.Join(publish, `", "`)))
}
