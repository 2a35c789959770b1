package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/jetstream"
)

// importedJetStream has the test's client in the account that owns JetStream, and
// the user of [asLimitedUser] in one that imports it.
func importedJetStream(responseType string) string {
	return fmt.Sprintf(`no_auth_user: admin
accounts {
  PLATFORM {
    jetstream: enabled
    users: [{user: admin, password: admin}]
    exports: [{service: "$JS.API.>", response_type: %s}, {service: "$JS.ACK.>"}, {service: %[2]q}]
  }
  TEAM {
    users: [{user: service, password: secret}]
    imports: [
      {service: {account: PLATFORM, subject: "$JS.API.>"}, to: "$JS.platform.API.>"}
      {service: {account: PLATFORM, subject: "$JS.ACK.>"}}
      {service: {account: PLATFORM, subject: %[2]q}}
    ]
  }
}`, responseType, dlqStream)
}

func TestImportThatPassesOneReplyLosesNoMessage(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start        func(*testing.T, ...string) *world
		responseType string
	}{
		"stream":                 {newWorld, "stream"},
		"singleton":              {newWorld, "singleton"},
		"singleton on a cluster": {newCluster, "singleton"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const yaml = "events: {consumer: {ack_wait: 1s}}\n"
			w := tc.start(t, importedJetStream(tc.responseType))
			w.provisionOrders(yaml)
			w.enqueueOrders(idsUpTo(30)...)
			var handled recorder[order]
			m := w.serveOrders(yaml+boundOrders+"domain: platform", handled.handle, asLimitedUser)

			w.awaitQueueLength(0)
			assert.Equal(t, idsUpTo(30), sortedIDs(handled.all()))
			assert.Zero(t, w.stream(dlqStream).State.Msgs)
			warned := func() bool { return warnsOf(m, "response_type: stream") }
			if tc.responseType == "singleton" {
				eventually(t, "health names the fix", warned)
			} else {
				assert.False(t, warned())
			}
		})
	}
}

func warnsOf(m *jetstream.Module, text string) bool {
	return strings.Contains(m.Health().Connections[0].Loops[0].Warning, text)
}
