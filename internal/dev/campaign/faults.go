//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
)

// fault breaks something, keeps it broken for a while, and mends it.
type fault struct {
	// key selects it on the command line.
	key, name string
	layer     layer
	// cards is how often it comes in one deck. The faults that take long have few.
	cards int
	needs ledger.Path
	cause func(blow, context.Context) error
}

// layer is what a fault breaks. Two faults can come at once if their layers differ.
type layer int

const (
	alone layer = iota
	servers
	replicas
	links
	entities
)

var faults = []fault{
	{key: "server", name: "kill a server", layer: servers, cards: 4, cause: killServers(1)},
	{key: "servers", name: "kill two servers", layer: servers, cards: 2, cause: killServers(2)},
	{key: "cluster", name: "kill every server", layer: servers, cards: 2, cause: killServers(3)},
	{key: "freeze-server", name: "freeze a server", layer: servers, cards: 3, cause: blow.freezeServer},
	{key: "disk", name: "restart a server with an empty disk", layer: servers, cards: 3, cause: blow.emptyDisk},
	{key: "replica", name: "kill a replica", layer: replicas, cards: 6, cause: endReplicas(os.Kill, 1)},
	{key: "replicas", name: "kill every replica", layer: replicas, cards: 3, cause: endReplicas(os.Kill, 4)},
	{key: "stop", name: "stop a replica", layer: replicas, cards: 6, cause: endReplicas(syscall.SIGTERM, 1)},
	{key: "freeze-replica", name: "freeze a replica", layer: replicas, cards: 3, cause: blow.freezeReplica},
	{key: "deploy", name: "deploy a new handler", cards: 3, cause: blow.deployHandler},
	{key: "away", name: "keep a subscriber away", cards: 1, cause: blow.keepSubscriberAway},
	{key: "killer", name: "send a message that kills its process", cards: 1, cause: blow.sendKiller},
	{key: "cut", name: "cut a replica's links", layer: links, cards: 6, cause: blow.cutLinks},
	{key: "slow", name: "slow a replica's links", layer: links, cards: 6, cause: blow.slowLinks},
	{key: "stall", name: "stall a replica's link", cards: 2, cause: blow.stallLink},
	{key: "database", name: "take the database away", cards: 1, needs: ledger.Inbox, cause: blow.takeDatabaseAway},
	{key: "stream-leader", name: "step a stream's leader down", layer: entities, cards: 8, cause: blow.stepStreamDown},
	{key: "consumer-leader", name: "step a consumer's leader down", layer: entities, cards: 8, cause: blow.stepConsumerDown},
	{key: "consumer", name: "delete a consumer", layer: entities, cards: 4, cause: blow.deleteConsumer},
	{key: "dlq", name: "fill the DLQ", cards: 3, cause: blow.fillDLQ},
	{key: "log", name: "fill a stream", cards: 4, needs: ledger.Trimmed, cause: blow.fillLog},
}

// twoAtOnce and upgrade are apart from the others, since one draws on them and the other
// can only come first.
var (
	twoAtOnce = fault{key: "two", name: "two at once", cards: 10, cause: blow.causeTwo}
	upgrade   = fault{name: "upgrade from " + lastRelease, cause: blow.upgradeServices}
)

func allFaults() []fault { return append(slices.Clone(faults), twoAtOnce) }

func faultKeys() string {
	var keys []string
	for _, f := range allFaults() {
		keys = append(keys, f.key)
	}
	return strings.Join(keys, ",")
}

func faultsByKey(list string) (chosen []fault, err error) {
	all := allFaults()
	for key := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(all, func(f fault) bool { return f.key == key })
		if i < 0 {
			return nil, fmt.Errorf("-only names the fault %q, which is none of %s", key, faultKeys())
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

// deal draws faults from shuffled decks.
func (s *site) deal() (hand []fault) {
	var deck []fault
	for _, f := range allFaults() {
		if s.has(f.needs) {
			deck = append(deck, slices.Repeat([]fault{f}, f.cards)...)
		}
	}
	for len(hand) < s.faults {
		hand = append(hand, pick(s.random, deck, s.faults-len(hand))...)
	}
	return hand
}

// wreak causes each fault as soon as the system has recovered from the one before.
func (s *site) wreak(ctx context.Context, hand []fault) error {
	if s.elections > 0 {
		return s.compareElections(ctx)
	}
	if len(hand) == 0 {
		hand = s.deal()
	}
	if s.released != "" {
		hand = slices.Insert(hand, 0, upgrade)
	}
	for i, f := range hand {
		if !s.has(f.needs) {
			s.say("LEFT OUT: %s, which needs the path %v", f.name, f.needs)
			continue
		}
		// Twenty faults take about as long as a message's default retries.
		s.load.stubborn.Store(len(hand)-i > 20)
		s.say("%s %d/%d: %s", time.Now().Format(time.TimeOnly), i+1, len(hand), f.name)
		err := s.suffer(ctx, f)
		if err != nil {
			return fmt.Errorf("fault %d, %s: %w", i+1, f.name, err)
		}
	}
	return nil
}

func (s *site) suffer(ctx context.Context, f fault) error {
	err := f.cause(s.newBlow(s.random), ctx)
	if err != nil {
		return err
	}
	mended := time.Now()
	err = s.awaitRecovery(ctx)
	if err != nil {
		return err
	}
	took := time.Since(mended)
	s.recoveries[f.name] = append(s.recoveries[f.name], took)
	s.say("\trecovered in %.1fs", took.Seconds())
	// The next fault must not take the only node that has the latest messages.
	return s.awaitCluster()
}

// blow is one occurrence of a fault. It has its own source of chance, so that two at once
// do not disturb each other's draws.
type blow struct {
	*site
	dice   *rand.Rand
	length time.Duration
}

func (s *site) newBlow(from *rand.Rand) blow {
	return blow{site: s, dice: rand.New(rand.NewPCG(from.Uint64(), 0)), length: time.Duration(200+from.IntN(2800)) * time.Millisecond}
}

// last waits for a multiple of the blow's length, which is up to 3 s.
func (b blow) last(ctx context.Context, times int) { backoff.Sleep(ctx, time.Duration(times)*b.length) }

func (b blow) causeTwo(ctx context.Context) error {
	var pair []fault
	for _, f := range pick(b.dice, faults, len(faults)) {
		if f.layer != alone && len(pair) < 2 && (len(pair) == 0 || pair[0].layer != f.layer) {
			pair = append(pair, f)
		}
	}
	b.say("\t%s, and %s", pair[0].name, pair[1].name)
	var both sync.WaitGroup
	errs := make([]error, len(pair))
	for i, f := range pair {
		own := b.newBlow(b.dice)
		both.Go(func() { errs[i] = f.cause(own, ctx) })
	}
	both.Wait()
	return errors.Join(errs...)
}

func pick[T any](random *rand.Rand, from []T, n int) []T {
	from = slices.Clone(from)
	random.Shuffle(len(from), func(i, j int) { from[i], from[j] = from[j], from[i] })
	return from[:min(n, len(from))]
}

func pickOne[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// recoveries has, for each kind of fault, the times from its mending to [site.awaitRecovery].
type recoveries map[string][]time.Duration

func (r recoveries) count() (n int) {
	for _, times := range r {
		n += len(times)
	}
	return n
}

func (r recoveries) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%-40s %6s %9s %9s\n", "recovery from", "faults", "median", "longest")
	for _, name := range slices.Sorted(maps.Keys(r)) {
		fmt.Fprintf(&text, "%-40s %6d %8.1fs %8.1fs\n", name, len(r[name]), median(r[name]).Seconds(), slices.Max(r[name]).Seconds())
	}
	return text.String()
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
