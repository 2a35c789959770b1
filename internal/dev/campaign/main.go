//go:build unix

// Command campaign breaks a three-node cluster and a service's replicas, all real
// processes on loopback, under steady load, and then accounts for every publish
// that was acknowledged. docs/reliability.md has its results.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

type options struct {
	seed             uint64
	messages, faults int
	rate, replicas   int
	postgres         bool
}

func main() {
	playIfChild()
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults, their victims and their lengths")
	flag.IntVar(&o.messages, "messages", 20_000, "the least to publish, half in each mode")
	flag.IntVar(&o.faults, "faults", 2*len(faults), "how many to cause, half in each mode")
	flag.IntVar(&o.rate, "rate", 1000, "messages a second")
	flag.IntVar(&o.replicas, "replicas", 3, "how many of the service run")
	flag.BoolVar(&o.postgres, "postgres", false, "write the effects through the SQL inbox, on a PostgreSQL that is started for it")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := errors.Join(run(ctx, os.Stdout, o, jetstream.Auto), run(ctx, os.Stdout, o, jetstream.Manual))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func playIfChild() {
	testbed.ServeIfChild()
	if len(os.Args) == 3 && os.Args[1] == replicaRole {
		err := playReplica(os.Args[2])
		if err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

// run is the campaign's half in one mode. It keeps its files if it fails.
func run(ctx context.Context, out io.Writer, o options, mode jetstream.ManagementMode) (err error) {
	if o.rate < 1 || o.replicas < 1 {
		return errors.New("-rate and -replicas must be at least 1")
	}
	dir, err := os.MkdirTemp("", "jetbind-campaign-")
	if err != nil {
		return err
	}
	s := newSite(o, mode, dir)
	defer func() {
		s.close()
		if err != nil {
			err = fmt.Errorf("%s, seed %d: %w; the logs are in %s", mode, o.seed, err, dir)
		} else {
			_ = os.RemoveAll(dir)
		}
	}()
	err = s.open(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	stopLoad := s.startLoad(ctx)
	recoveries, err := s.wreak(ctx, out, (o.faults+1)/2)
	if err == nil {
		err = await(ctx, time.Duration(o.messages/o.rate+60)*time.Second, "enough is published", func() bool { return 2*s.ledger.acknowledged() >= o.messages })
	}
	stopLoad()
	if err != nil {
		return err
	}
	b, err := s.audit(ctx)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "\n%s, nats-server %s, seed %d, %v\n%v%v\n", mode, s.js.Conn().ConnectedServerVersion(), o.seed, time.Since(began).Round(time.Second), b, recoveries)
	return b.err()
}
