// Sink writes batches from a bound stream, which sources another, to files or to
// PostgreSQL. Every payment is published twice; the database gets it once.
//
//	go run ./examples/sink
//	go run ./examples/sink -dsn postgres://localhost/payments
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
)

type payment struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

const paymentSettled jetstream.Event[payment] = "settled"

const config = `
name: archive
provisioning: {management: manual}
events:
  subject_prefix: payments.
  stream: {name: ARCHIVE}
  consumer: {durable_name: sink}
dlq: {stream: {name: ARCHIVE_DLQ}}
`

// store is where the batches go.
type store interface {
	io.Closer
	write(context.Context, *jetstream.Batch[payment]) error
	// report says what it holds.
	report(context.Context) (string, error)
}

func main() {
	dir := flag.String("dir", "", "write files to this `directory`; the default is a new temporary one")
	dsn := flag.String("dsn", "", "write to this PostgreSQL database instead")
	flag.Parse()
	demo.Play(1, func(ctx context.Context, urls []string) error { return run(ctx, urls[0], *dir, *dsn, os.Stdout) })
}

func run(ctx context.Context, url, dir, dsn string, out io.Writer) (err error) {
	var s store
	if dsn != "" {
		s, err = openDatabase(ctx, dsn)
	} else {
		s, err = openFiles(dir)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	p, err := openPlatform(ctx, url)
	if err != nil {
		return err
	}
	defer p.Conn().Close()

	cfg, err := jetstream.ParseConfig([]byte(config))
	if err != nil {
		return err
	}
	cfg.Servers = []string{url}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return err
	}
	paymentSettled.HandleBatch(m, jetstream.BatchLimits{Size: 200, Wait: 250 * time.Millisecond}, s.write)
	err = m.Start(ctx)
	if err != nil {
		return err
	}
	err = errors.Join(p.settle(ctx, 500), m.Stop(ctx))
	if err != nil {
		return err
	}
	report, err := s.report(ctx)
	if err == nil {
		_, err = fmt.Fprintln(out, report)
	}
	return err
}
