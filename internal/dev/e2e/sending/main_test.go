// These tests cover publishing, commands and schedules.
package sending_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, nil)
}
