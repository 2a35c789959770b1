// These tests cover who creates and changes streams and consumers: Auto,
// Manual, permissions, exports and migrations.
package ownership_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, nil)
}
