// These tests cover the way to the server: several connections, TLS, leaf nodes,
// and links that break or stall.
package network_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, nil)
}
