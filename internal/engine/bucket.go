package engine

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/send"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// UseBucket adds a bucket to the plan, and returns the function that opens it.
func (e *Engine) UseBucket(connection string, bucket plan.Stream) func(context.Context) (natsjs.KeyValue, error) {
	opener := &bucketOpener{name: strings.TrimPrefix(bucket.Name(), "KV_")}
	var index int
	e.Setup("UseBucket", func() { index = e.service.Planner.UseBucket(connection, bucket) })
	return func(ctx context.Context) (natsjs.KeyValue, error) {
		r := e.active()
		if r == nil {
			return nil, send.ErrNotRunning
		}
		open, err := r.connections[index].ready()
		if err != nil {
			return nil, err
		}
		return opener.open(ctx, open)
	}
}

// bucketOpener opens a bucket once for each line. A service that starts again has a new one.
type bucketOpener struct {
	name   string
	latest atomic.Pointer[openBucket]
}

type openBucket struct {
	line   *line
	bucket natsjs.KeyValue
}

func (o *bucketOpener) open(ctx context.Context, l *line) (natsjs.KeyValue, error) {
	latest := o.latest.Load()
	if latest != nil && latest.line == l {
		return latest.bucket, nil
	}
	js, err := natsjs.NewWithAPIPrefix(l.api.Conn, l.api.Subject(""))
	if err != nil {
		return nil, err
	}
	bucket, err := js.KeyValue(ctx, o.name)
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", o.name, err)
	}
	o.latest.Store(&openBucket{l, bucket})
	return bucket, nil
}
