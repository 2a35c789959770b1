// These tests show that jetbind works beside nestjs-jetstream, against
// recordings of what that library sends and creates.
package nestjs_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, nil)
}
