package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/gate"
	"github.com/jetbind/jetbind/internal/link"
)

const (
	// moveSpread keeps the replicas on one server from being away at the same moment.
	moveSpread = time.Second
	// movePatience bounds each wait of a move. A server's grace is 10 s by default.
	movePatience = 2 * time.Second
)

// ErrLameDuck tells the hooks that the connected server is about to shut down.
var ErrLameDuck = errors.New("the server is in lame duck mode")

var errMoving = fmt.Errorf("%w while the service leaves a server in lame duck mode", gate.ErrPaused)

// watchLameDuck leaves a server that is about to shut down, before it cuts off
// what is on its way.
func (c *connection) watchLameDuck(ctx context.Context, open *line, w *workload) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.lameDuck:
		}
		c.onAsyncError(ErrLameDuck)
		if len(open.api.Conn.Servers()) > 1 {
			move(ctx, open, w)
		}
	}
}

// move lets the pulls expire and the calls finish, and then changes to another server.
func move(ctx context.Context, open *line, w *workload) {
	from := open.api.Conn.ConnectedServerId()
	backoff.Sleep(ctx, rand.N(moveSpread))
	w.moving.Shut(errMoving)
	defer w.moving.Open()
	if !backoff.Sleep(ctx, consume.PullExpiry+consume.PullExpiry/10) {
		return
	}
	holding, cancel := context.WithTimeout(ctx, movePatience)
	defer cancel()
	release := open.sender.Hold(holding)
	defer release()

	moving, cancel := context.WithTimeout(ctx, movePatience)
	defer cancel()
	// Each queue group is left first, so that no request is sent to the old server.
	reconnect := func() { leaveServer(moving, open.api, from) }
	for _, s := range w.opened() {
		group, isGroup := s.source.(*consume.Group)
		if isGroup {
			inner := reconnect
			reconnect = func() { group.StepOut(moving, inner) }
		}
	}
	reconnect()
}

// leaveServer returns once the connection is to another server than from, or ctx ends.
func leaveServer(ctx context.Context, api link.API, from string) {
	_ = api.Flush(ctx) // A broken link is reconnected anyway.
	if api.Conn.ConnectedServerId() != from {
		return
	}
	err := api.Conn.ForceReconnect()
	for err == nil && backoff.Sleep(ctx, time.Millisecond) {
		server := api.Conn.ConnectedServerId()
		if server != "" && server != from {
			return
		}
	}
}
