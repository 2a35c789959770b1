package network_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetbind/jetbind/internal/dev/e2e"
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
}`, responseType, e2e.DLQStream)
}

func TestImportThatPassesOneReplyLosesNoMessage(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		start        func(*testing.T, ...string) *e2e.World
		responseType string
	}{
		"stream":                 {e2e.NewWorld, "stream"},
		"singleton":              {e2e.NewWorld, "singleton"},
		"singleton on a cluster": {e2e.NewCluster, "singleton"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const yaml = "events: {consumer: {ack_wait: 1s}}\n"
			w := tc.start(t, importedJetStream(tc.responseType))
			w.ProvisionOrders(yaml)
			w.EnqueueOrders(e2e.IDsUpTo(30)...)
			var handled e2e.Recorder[e2e.Order]
			m := w.ServeOrders(yaml+e2e.BoundOrders+"domain: platform", handled.Handle, e2e.AsLimitedUser)

			w.AwaitQueueLength(0)
			assert.Equal(t, e2e.IDsUpTo(30), e2e.SortedIDs(handled.All()))
			assert.Zero(t, w.Stream(e2e.DLQStream).State.Msgs)
			warned := func() bool { return warnsOf(m, "response_type: stream") }
			if tc.responseType == "singleton" {
				e2e.Eventually(t, "health names the fix", warned)
			} else {
				assert.False(t, warned())
			}
		})
	}
}

func warnsOf(m *jetstream.Module, text string) bool {
	return strings.Contains(m.Health().Connections[0].Loops[0].Warning, text)
}
