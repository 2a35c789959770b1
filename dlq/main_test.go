package dlq_test

import (
	"testing"

	"github.com/jetbind/jetbind/internal/dev/e2e"
)

func TestMain(m *testing.M) {
	e2e.Main(m, map[string]e2e.Role{"operator": playOperator})
}
