// These tests cover what becomes of a stored message: handling, retries, batches,
// order and dead letters, while its service starts, crashes, heals and stops.
package delivery_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, map[string]e2e.Role{"stuck-service": playStuckService, "fragile-service": playFragileService})
}
