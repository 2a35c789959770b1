// Recurring declares one schedule in code, and sets, lists and cancels another at
// run time. It uses NATS_URL, which needs nats-server 2.14, or else an embedded server.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/jetbind/jetbind/examples/internal/demo"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/schedule"
)

type report struct{ Tenant string }

const reportDue jetstream.Recurring[report] = "report.due"

func main() {
	slog.SetDefault(demo.Logger())
	url, stop, err := demo.Server()
	if err == nil {
		err = run(url, os.Stdout)
		stop()
	}
	if err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run(url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	m, err := jetstream.NewModule(jetstream.Config{Name: "example-reports", Servers: []string{url}})
	if err != nil {
		return err
	}
	ticks := make(chan report, 64)
	reportDue.Handle(m, func(_ context.Context, msg *jetstream.Message[report]) error {
		ticks <- msg.Data
		return nil
	})
	reportDue.Declare(m, schedule.Spec{When: "0 9 1 jan *", Zone: "Europe/Berlin"}, report{Tenant: "all"})
	err = m.Start(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Stop(context.Background())) }()

	self := m.Target("example-reports")
	err = reportDue.Set(ctx, self, "acme", schedule.Spec{When: "@every 1s"}, report{Tenant: "acme"})
	if err != nil {
		return err
	}
	entries, err := reportDue.List(ctx, self)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		_, _ = fmt.Fprintf(out, "schedule %q: %s\n", entry.ID, entry.Spec.When)
	}
	for range 2 {
		select {
		case r := <-ticks:
			_, _ = fmt.Fprintln(out, "report for", r.Tenant)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return reportDue.Cancel(ctx, self, "acme")
}
