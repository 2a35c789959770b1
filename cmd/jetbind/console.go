package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
)

type consoleCommand struct {
	Listen string     `default:"127.0.0.1:8280" placeholder:"HOST:PORT" help:"Where to serve (127.0.0.1:8280). Beyond loopback, put a proxy with TLS in front."`
	Tokens string     `placeholder:"FILE" help:"A YAML file of users, each with a token and permissions."`
	Grant  []string   `placeholder:"NAME[=PERMISSION,...]" sep:"none" help:"Make a token for this run, and print it. The default is every permission."`
	Access deskAccess `embed:""`
}

func (*consoleCommand) Help() string {
	return `Nobody gets in without a token. The browser asks for it as a password, with its name as the user. The permissions are dlq.read, dlq.manage and audit.read.

Examples:

  jetbind console --grant on-call
  jetbind console --grant support=dlq.read --context production
  jetbind console --tokens users.yaml`
}

func (c *consoleCommand) Run(ctx context.Context, t *terminal) error {
	users, granted, err := c.users(t)
	if err != nil {
		return err
	}
	return c.Access.use(ctx, t, func(desk *dlq.Desk) error {
		ctx, stop := untilInterrupted(ctx)
		defer stop()
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
		if err != nil {
			return fmt.Errorf("%w; choose another address with --listen", err)
		}
		defer func() { _ = listener.Close() }()
		address, ok := listener.Addr().(*net.TCPAddr)
		if ok && !address.IP.IsLoopback() {
			t.note("warning: tokens and payloads cross the network in the clear, unless a proxy with TLS is in front")
		}
		err = t.print(fmt.Sprintf("http://%s/\n%s", listener.Addr(), granted))
		if err != nil {
			return err
		}
		t.note("the console is ready; Ctrl-C stops it")
		return serve(ctx, listener, users.guard(console.New(desk, console.Config{Identify: users.identify})))
	})
}

// serve returns once the requests under way are answered. The runs end with the desk.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err := server.Shutdown(grace)
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
