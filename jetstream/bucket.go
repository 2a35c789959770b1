package jetstream

import (
	"context"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// UseBucket adds a key-value bucket, made with [plan.NewBucket], to the plan of a
// connection; "" is the default one. Start then provisions or checks the bucket, and the
// exports and permissions have it. An empty Management is the connection's. Set the
// bucket's Retention if the service reads keys as well as writing them.
//
// The returned function gives the bucket on the Module's own connection, and fails with
// [ErrNotRunning] while there is none. Call it for each use; it asks the server only once.
//
// Like Handle, UseBucket must be called before Start, and its mistakes come from [Module.Plan].
func (m *Module) UseBucket(connection string, bucket plan.Stream) func(context.Context) (natsjs.KeyValue, error) {
	return m.engine.UseBucket(connection, bucket)
}
