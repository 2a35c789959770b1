// These tests cover how a service starts, heals and stops, over links that
// break, stall, or cross a leaf node.
package lifecycle_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, nil)
}
