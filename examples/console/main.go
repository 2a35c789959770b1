// Console serves the dead letter console, by default on loopback, over an embedded server on
// which messages really fail. It runs until it is interrupted.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/provisioning"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:0", "the `address` to serve the console on; port 0 is any free one")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	demo.Play(1, func(ctx context.Context, urls []string) error {
		ctx, stop := signal.NotifyContext(context.WithoutCancel(ctx), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return run(ctx, urls[0], *listen, os.Stdout)
	})
}

func run(ctx context.Context, url, listen string, out io.Writer) (err error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer nc.Close()
	desk, err := dlq.Open(ctx, nc, dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}})
	if err != nil {
		return err
	}
	defer desk.Close()

	// A real service identifies its users. Here, whoever knows the path is one.
	path := "/" + rand.Text() + "/"
	operator := console.User{Name: "on-call", Permissions: []console.Permission{console.Read, console.Manage, console.ReadAudit}}
	mux := http.NewServeMux()
	mux.Handle(path, console.New(desk, console.Config{
		Identify: func(*http.Request) console.User { return operator },
	}))

	s, err := openShop(ctx, nc)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Stop(context.Background())) }()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer func() { _ = server.Close() }()
	go func() { _ = server.Serve(listener) }() // it ends with Close
	_, err = fmt.Fprintf(out, "http://%s%s\n", listener.Addr(), path)
	if err != nil {
		return err
	}
	slog.Info("open the address above; Ctrl-C stops the example")
	return s.trade(ctx)
}
