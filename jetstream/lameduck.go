package jetstream

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/consume"
)

const (
	// moveSpread keeps the replicas on one server from being away at the same moment.
	moveSpread = time.Second
	// movePatience bounds each wait of a move. A server's grace is 10 s by default.
	movePatience = 2 * time.Second
)

var errMoving = fmt.Errorf("%w while the service leaves a server in lame duck mode", consume.ErrPaused)

// watchLameDuck leaves a server that is about to shut down, before it cuts off
// what is on its way.
func (c *connection) watchLameDuck(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.lameDuck:
		}
		c.onAsyncError(ErrLameDuck)
		if nc := c.api.Load().Conn; len(nc.Servers()) > 1 {
			c.move(ctx)
		}
	}
}

func (c *connection) move(ctx context.Context) {
	api := c.api.Load()
	from := api.Conn.ConnectedServerId()
	backoff.Sleep(ctx, rand.N(moveSpread))
	c.leaving.Shut(errMoving)
	defer c.leaving.Open()
	if !backoff.Sleep(ctx, consume.PullExpiry+consume.PullExpiry/10) {
		return
	}
	holding, cancel := context.WithTimeout(ctx, movePatience)
	defer cancel()
	defer c.caller.Load().Hold(holding)()

	moving, cancel := context.WithTimeout(ctx, movePatience)
	defer cancel()
	reconnect := func() {
		_ = api.Flush(moving) // a broken link is reconnected anyway
		if api.Conn.ConnectedServerId() == from && api.Conn.ForceReconnect() == nil {
			for waiting := true; waiting && slices.Contains([]string{"", from}, api.Conn.ConnectedServerId()); {
				waiting = backoff.Sleep(moving, time.Millisecond)
			}
		}
	}
	c.mu.Lock()
	loops := c.loops
	c.mu.Unlock()
	if i := slices.IndexFunc(loops, func(l *loop) bool { return l.server != nil }); i >= 0 {
		loops[i].server.StepOut(moving, reconnect)
	} else {
		reconnect()
	}
}
