//go:build unix

// Command campaign breaks a three-node cluster and two services, all real processes
// on loopback, while messages take every path through the library. It then holds each
// path to its promise. docs/reliability.md has the method and the results.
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

	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

type options struct {
	seed         uint64
	faults, rate int
	// only lists the faults to cause. If it is empty, the seed chooses them.
	only     string
	mode     jetstream.ManagementMode
	postgres bool
	upgrade  bool
	// elections is how many servers to kill for the comparison with a plain client.
	elections int
}

func main() {
	playIfChild()
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults, their victims and their lengths")
	flag.IntVar(&o.faults, "faults", 30, "how many to cause")
	flag.StringVar(&o.only, "only", "", "cause these faults, in this order, instead: "+faultKeys())
	flag.IntVar(&o.rate, "rate", 1000, "messages a second for batch handlers; the other paths add about 150")
	flag.StringVar((*string)(&o.mode), "mode", string(jetstream.Auto), "auto or manual")
	flag.BoolVar(&o.postgres, "postgres", true, "start a PostgreSQL, for the inbox and the outbox")
	flag.BoolVar(&o.upgrade, "upgrade", true, "begin on the last release, and upgrade under load")
	flag.IntVar(&o.elections, "elections", 0, "instead of other faults, kill so many servers, and compare the recovery with a plain client's")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, o)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func playIfChild() {
	testbed.ServeIfChild()
	service.RunIfChild()
}

// run is one campaign. It keeps its files if it fails.
func run(ctx context.Context, out io.Writer, o options) error {
	if o.rate < 0 || o.faults < 0 || o.elections < 0 {
		return errors.New("-rate, -faults and -elections must not be negative")
	}
	if o.mode != jetstream.Auto && o.mode != jetstream.Manual {
		return fmt.Errorf("-mode is %q, and must be auto or manual", o.mode)
	}
	chosen, err := faultsByKey(o.only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "jetbind-campaign-")
	if err != nil {
		return err
	}
	s := newSite(o, out, dir)
	err = s.campaign(ctx, chosen)
	if err != nil {
		s.saveEvidence()
	}
	s.close()
	if err != nil {
		return fmt.Errorf("seed %d failed; the logs are in %s\n%w", o.seed, dir, err)
	}
	return os.RemoveAll(dir)
}

func (s *site) campaign(ctx context.Context, chosen []fault) error {
	err := s.open(ctx)
	if err != nil {
		return err
	}
	s.load.start(ctx)
	failure := s.wreak(ctx, chosen)
	s.load.stop()

	// What was sent is accounted for even if a fault was never recovered from.
	balance, err := s.audit(ctx)
	if err != nil {
		return errors.Join(failure, err)
	}
	s.say("\nnats-server %s, %s, seed %d: %d messages and %d faults in %v\n\n%v\n%v",
		s.version, s.mode, s.seed, balance.Accepted(), s.recoveries.count(), time.Since(s.began).Round(time.Second), balance, s.recoveries)
	return errors.Join(failure, balance.Breaches.Err())
}
