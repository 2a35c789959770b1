//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

// fault breaks something, calls last while it is broken, and mends it.
type fault struct {
	name  string
	cause func(s *site, ctx context.Context, last func()) error
}

var faults = []fault{
	{"kill a server", killServers(1)},
	{"kill two servers", killServers(2)},
	{"kill every server", killServers(3)},
	{"freeze a server", (*site).freezeServer},
	{"kill a replica", endReplicas(os.Kill, 1)},
	{"kill every replica", endReplicas(os.Kill, 100)},
	{"stop a replica", endReplicas(syscall.SIGTERM, 1)},
	{"step the stream's leader down", stepDown("STREAM.LEADER.STEPDOWN." + queue)},
	{"step the consumer's leader down", stepDown("CONSUMER.LEADER.STEPDOWN." + queue + "." + consumer)},
	{"cut a replica's links", (*site).cutLinks},
	{"slow a replica's links", (*site).slowLinks},
	{"delete the consumer", (*site).deleteConsumer},
	{"fill the DLQ", (*site).fillDLQ},
}

// recoveries has, for each kind of fault, the times from its mending to [site.awaitRecovery].
type recoveries map[string][]time.Duration

// wreak causes every kind of fault once, in a seeded order, before it repeats one.
func (s *site) wreak(ctx context.Context, out io.Writer, count int) (recoveries, error) {
	took := recoveries{}
	var deck []int
	for n := 1; n <= count; n++ {
		if len(deck) == 0 {
			deck = s.random.Perm(len(faults))
		}
		f, length := faults[deck[0]], time.Duration(200+s.random.IntN(2800))*time.Millisecond
		deck = deck[1:]
		began := time.Now()
		err := f.cause(s, ctx, func() { backoff.Sleep(ctx, length) })
		mended := time.Now()
		if err == nil {
			err = s.awaitRecovery(ctx)
		}
		recovery := time.Since(mended)
		// The next fault must not take the only node that has the latest messages.
		err = errors.Join(err, s.awaitCluster())
		if err != nil {
			return nil, fmt.Errorf("fault %d, %s: %w", n, f.name, err)
		}
		took[f.name] = append(took[f.name], recovery)
		_, _ = fmt.Fprintf(out, "%s %s %d/%d: %s; recovered in %.1fs\n", began.Format(time.TimeOnly), s.mode, n, count, f.name, recovery.Seconds())
	}
	return took, nil
}

func (r recoveries) String() string {
	text := fmt.Sprintf("%-34s %9s %9s %9s\n", "recovery from", "faults", "median", "longest")
	for _, name := range slices.Sorted(maps.Keys(r)) {
		times := slices.Sorted(slices.Values(r[name]))
		text += fmt.Sprintf("  %-32s %9d %8.1fs %8.1fs\n", name, len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
	}
	return text
}

func pick[T any](s *site, from []T, n int) []T {
	from = slices.Clone(from)
	s.random.Shuffle(len(from), func(i, j int) { from[i], from[j] = from[j], from[i] })
	return from[:min(n, len(from))]
}

func outage[T any](victims []T, breakOne func(T), last func(), mend func(T) error) (err error) {
	for _, victim := range victims {
		breakOne(victim)
	}
	last()
	for _, victim := range victims {
		err = errors.Join(err, mend(victim))
	}
	return err
}

func killServers(n int) func(*site, context.Context, func()) error {
	return func(s *site, _ context.Context, last func()) error {
		return outage(pick(s, s.nodes, n), (*testbed.Node).Stop, last, (*testbed.Node).Start)
	}
}

// freezeServer is a partition: nothing is closed, and nothing is answered.
func (s *site) freezeServer(_ context.Context, last func()) error {
	node := pick(s, s.nodes, 1)[0]
	err := node.Signal(syscall.SIGSTOP)
	for range 3 { // long enough, at times, for an election
		last()
	}
	return errors.Join(err, node.Signal(syscall.SIGCONT))
}

func endReplicas(how os.Signal, n int) func(*site, context.Context, func()) error {
	return func(s *site, _ context.Context, last func()) error {
		return outage(pick(s, s.services, n), func(r *replica) { r.stop(how) }, last, (*replica).start)
	}
}

func stepDown(endpoint string) func(*site, context.Context, func()) error {
	return func(s *site, ctx context.Context, _ func()) error {
		return insist(ctx, "the leader steps down", func(ctx context.Context) error {
			reply, err := s.js.Conn().RequestWithContext(ctx, "$JS.API."+endpoint, nil)
			if err == nil && !strings.Contains(string(reply.Data), `"success":true`) {
				err = errors.New(string(reply.Data))
			}
			return err
		})
	}
}

func (s *site) cutLinks(_ context.Context, last func()) error {
	return outage(pick(s, s.services, 1)[0].links, (*toxiproxy.Proxy).Stop, last, (*toxiproxy.Proxy).Start)
}

func (s *site) slowLinks(ctx context.Context, last func()) (err error) {
	toxic := fmt.Sprintf(`{"name": "slow", "type": "latency", "stream": %q, "attributes": {"latency": %d}}`,
		pick(s, []string{"upstream", "downstream"}, 1)[0], 100+s.random.IntN(1400))
	mending := outage(pick(s, s.services, 1)[0].links, func(link *toxiproxy.Proxy) {
		_, refusal := link.Toxics.AddToxicJson(strings.NewReader(toxic))
		err = errors.Join(err, refusal)
	}, last, func(link *toxiproxy.Proxy) error { return link.Toxics.RemoveToxic(ctx, "slow") })
	return errors.Join(err, mending)
}

// deleteConsumer leaves the mending to an Auto service.
func (s *site) deleteConsumer(ctx context.Context, last func()) error {
	err := insist(ctx, "the consumer is deleted", func(ctx context.Context) error {
		err := s.js.DeleteConsumer(ctx, queue, consumer)
		if !errors.Is(err, natsjs.ErrConsumerNotFound) {
			return err
		}
		return nil
	})
	if err != nil || s.mode == jetstream.Auto {
		return err
	}
	last()
	return s.provide(ctx)
}

// fillDLQ leaves the DLQ room for a few more letters, and has more than that fail.
func (s *site) fillDLQ(ctx context.Context, last func()) error {
	const room = 50 // a limit below what it holds would evict
	limit := func(of func(held uint64) int64) error {
		return insist(ctx, "the DLQ's limit is changed", func(ctx context.Context) error {
			stream, err := s.js.Stream(ctx, deadLetters)
			if err == nil {
				info := stream.CachedInfo()
				info.Config.MaxMsgs = of(info.State.Msgs)
				_, err = s.js.UpdateStream(ctx, info.Config)
			}
			return err
		})
	}
	err := limit(func(held uint64) int64 { return int64(held) + room })
	if err != nil {
		return err
	}
	poison := make([]posting, 3*room)
	for i := range poison {
		poison[i] = s.newPosting(true)
	}
	err = errors.Join(s.publish(ctx, poison...), await(ctx, patience, "dead letters are blocked", func() bool {
		return slices.ContainsFunc(s.services, func(r *replica) bool {
			h := r.health()
			return len(h.Connections) > 0 && h.Connections[0].BlockedDeadLetters > 0
		})
	}))
	last()
	return errors.Join(err, limit(func(uint64) int64 { return -1 }))
}
