//go:build unix

// Command bench measures jetbind against hand-written nats.go loops. It runs the
// contestants of each race in turns, against a server in its own process, and
// prints Markdown tables of the medians. docs/performance.md has its results.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"

	"github.com/jetbind/jetbind/internal/dev/testbed"
)

type options struct {
	runs  int
	scale float64
	only  *regexp.Regexp
	// dsn is that of the PostgreSQL which the races share, once one has needed it.
	dsn string
}

func main() {
	testbed.ServeIfChild()
	o := options{only: regexp.MustCompile("")}
	flag.IntVar(&o.runs, "runs", 9, "how many times each contestant runs")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the number of messages")
	flag.TextVar(o.only, "only", o.only, "runs only the races whose names match this `regexp`")
	profile := flag.String("cpuprofile", "", "writes a CPU profile to this `file`")
	flag.Parse()
	err := profiled(*profile, func() error { return run(context.Background(), os.Stdout, o) })
	if err != nil {
		log.Fatal(err)
	}
}

func profiled(path string, work func() error) error {
	if path == "" {
		return work()
	}
	file, err := os.Create(path)
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		return err
	}
	err = work()
	pprof.StopCPUProfile()
	return errors.Join(err, file.Close())
}

func run(ctx context.Context, out io.Writer, o options) error {
	_, _ = fmt.Fprintf(out, "%s, %s/%s, %d cores; medians of %d runs\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.runs)
	for _, r := range slices.Concat(races, outboxRaces) {
		if !o.only.MatchString(r.name) {
			continue
		}
		if r.postgres && o.dsn == "" {
			server, err := testbed.NewPostgres("--fsync=on")
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			defer server.Stop()
			o.dsn = server.DSN()
		}
		samples, err := r.run(ctx, o)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		r.print(out, samples)
	}
	return nil
}
