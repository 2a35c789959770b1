//go:build unix

// These tests cover order per key: OrderBy, takeovers and partitions.
package keyed_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
)

func TestMain(m *testing.M) {
	testbed.ServeIfChild()
	e2e.Main(m, map[string]e2e.Role{"replica": playReplica})
}
