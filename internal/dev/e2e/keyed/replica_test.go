//go:build unix

package keyed_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/jetstream"
)

// step is the Nth message of its key, counted from 1.
type step struct {
	Key string
	N   int
	// Takes is how long its handler needs, and Kills makes that end the process.
	Takes time.Duration
	Kills bool
}

var byKey = jetstream.OrderBy(func(msg *jetstream.Message[step]) string { return msg.Data.Key })

// script tells a replica in a process of its own what to do.
type script struct {
	Name, Service, YAML, Journal string
	// Broadcast has it handle broadcasts, in place of events.
	Broadcast bool
	NoFence   bool
}

func playReplica(argument string) error {
	var s script
	err := json.Unmarshal([]byte(argument), &s)
	if err != nil {
		return err
	}
	m, err := s.module()
	if err != nil {
		return err
	}
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err = m.Start(context.Background())
	if err != nil {
		stop()
		return err
	}
	fmt.Println("started")
	go func() {
		defer stop()
		<-terminated.Done()
		fmt.Println("stopped:", m.Stop(context.Background()))
	}()
	return nil
}

func (s script) module() (*jetstream.Module, error) {
	cfg, err := jetstream.ParseConfig([]byte(s.YAML))
	if err != nil {
		return nil, err
	}
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	if s.NoFence {
		cfg.Options = append(cfg.Options, nats.SetCustomDialer(fenceless{}))
	}
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	handle := func(ctx context.Context, msg *jetstream.Message[step]) error { return s.handle(ctx, msg.Data) }
	if s.Broadcast {
		jetstream.Broadcast[step](s.Service).Handle(m, handle, byKey)
	} else {
		jetstream.Event[step](s.Service).Handle(m, handle, byKey)
	}
	return m, nil
}

// handle heeds its context, and fails now and then.
func (s script) handle(ctx context.Context, st step) error {
	write := func(what string) { entry{What: what, Replica: s.Name, Key: st.Key, N: st.N}.appendTo(s.Journal) }
	write(started)
	if st.Kills {
		os.Exit(1)
	}
	if !backoff.Sleep(ctx, st.Takes) || st.Takes < slow && rand.IntN(10) == 0 {
		write(failed)
		return errors.New("not this time")
	}
	write(done)
	return nil
}

// fenceless takes the fence out of a replica, by telling it that its consumer has no
// unacked message. What is left is all that a pin gives.
//
// It hides how far the consumer has delivered too. The replica would otherwise end its
// term at each message that it is given again, and sweep the unacked ones into the DLQ.
type fenceless struct{ net.Conn }

var consumerProgress = regexp.MustCompile(`(?:"num_ack_pending":|"delivered":\{"consumer_seq":\d+,"stream_seq":)(\d+)`)

func (fenceless) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return fenceless{conn}, err
}

func (c fenceless) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for _, at := range consumerProgress.FindAllSubmatchIndex(p[:n], -1) {
		copy(p[at[2]:at[3]], "0          ") // JSON allows the spaces.
	}
	return n, err
}
