//go:build unix

package main

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/jetstream"
)

const (
	beat           = 250 * time.Millisecond
	beatsPerSecond = int(time.Second / beat)
	// maxBeats bounds what an outage can pile up on one path; past it the path pauses.
	maxBeats = 12
	// maxLag is by how many beats the shop's queue may be behind before the batches pause.
	// Without it, a slow machine would never catch up.
	maxLag      = 10 * beatsPerSecond
	sendTimeout = time.Minute
	// cancelDelay is how long a message that is to be cancelled waits.
	cancelDelay = 4 * time.Second
)

// perBeat is how many messages each path sends at a time. The batches have -rate.
var perBeat = [ledger.Paths]int{
	ledger.Event: 5, ledger.Topic: 5, ledger.Keyed: 8, ledger.Broadcast: 2, ledger.Added: 1, ledger.Ordered: 1, ledger.Command: 1,
	ledger.Delayed: 1, ledger.Cancelled: 1, ledger.Inbox: 4, ledger.Outbox: 1, ledger.Trimmed: 8,
}

// load sends on every path, from a process that no fault touches.
type load struct {
	ledger *ledger.Ledger
	module *jetstream.Module
	paths  []ledger.Path
	rate   int

	// upgraded says that the services have the paths which the last release lacks.
	upgraded atomic.Bool
	// version is that of the newest replica of the shop.
	version atomic.Int32
	// stubborn says that there is time left for a message to use up its attempts.
	stubborn atomic.Bool

	// queued has the first event of each beat that the shop has not come to.
	queued    []int
	stopBeats context.CancelFunc
	beats     sync.WaitGroup
	// flights has the sends that are under way. Commands are not among them, since a
	// caller whose reply was lost waits for its whole deadline.
	flights sync.WaitGroup
}

func (s *site) openLoad(ctx context.Context) error {
	log, err := os.Create(filepath.Join(s.dir, "load.log"))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { _ = log.Close() })
	m, err := jetstream.NewModule(jetstream.Config{
		Name: "load", Servers: s.urls(), PublisherOnly: new(true), Logger: slog.New(slog.NewTextHandler(log, nil)),
		Targets: map[string]jetstream.TargetConfig{ledger.Shop: {RPC: jetstream.TargetRPCConfig{Mode: jetstream.RPCJetStream}}},
	})
	if err != nil {
		return err
	}
	s.load = &load{ledger: s.ledger, module: m, paths: s.paths, rate: s.rate}
	s.load.upgraded.Store(s.released == "")
	s.closers = append(s.closers, func() { _ = m.Stop(context.Background()) })
	return m.Start(ctx)
}

func (l *load) start(ctx context.Context) {
	beating, stop := context.WithCancel(ctx)
	l.stopBeats = stop
	room := make([]chan struct{}, ledger.Paths)
	for path := range room {
		room[path] = make(chan struct{}, maxBeats)
	}
	l.beats.Go(func() {
		ticker := time.NewTicker(beat)
		defer ticker.Stop()
		for ; beating.Err() == nil; <-ticker.C {
			for _, path := range l.paths {
				l.beat(ctx, path, room[path])
			}
		}
	})
}

// stop returns once every send but a command has its outcome.
func (l *load) stop() {
	l.stopBeats()
	l.beats.Wait()
	l.flights.Wait()
}

func (l *load) beat(ctx context.Context, path ledger.Path, room chan struct{}) {
	count := perBeat[path]
	if path == ledger.Batch && l.lag() < maxLag {
		count = l.rate / beatsPerSecond
	}
	isServed := (path.Traits().Released || l.upgraded.Load()) && (path != ledger.Added || l.version.Load() > 0)
	if count == 0 || !isServed || len(room) == cap(room) {
		return
	}
	if path == ledger.Command {
		go l.call(ctx, l.ledger.Open(path, ledger.Sound))
		return
	}
	messages := make([]ledger.Message, count)
	for i := range messages {
		messages[i] = l.ledger.Open(path, l.chooseFate(path))
	}
	if path == ledger.Event {
		l.queued = append(l.queued, messages[0].ID)
	}
	room <- struct{}{}
	l.flights.Go(func() {
		defer func() { <-room }()
		_ = l.send(ctx, path, messages...) // the ledger knows which were accepted
	})
}

// lag returns how many beats have passed since the latest one that the shop has come to.
func (l *load) lag() int {
	for i, id := range slices.Backward(l.queued) {
		if l.ledger.Handled(id) {
			l.queued = l.queued[i+1:]
			break
		}
	}
	return len(l.queued)
}

// chooseFate makes a few messages fail, in the ways that their path must cope with.
func (l *load) chooseFate(path ledger.Path) ledger.Fate {
	odds := 100
	if path == ledger.Batch {
		odds = 5000
	}
	if rand.IntN(odds) > 0 || path == ledger.Cancelled {
		return ledger.Sound
	}
	fates := []ledger.Fate{ledger.Flaky, ledger.Poison, ledger.Mendable, ledger.Stubborn}
	switch {
	case path == ledger.Ordered, path == ledger.Trimmed: // One that keeps failing rightly holds these up.
		fates = fates[:1]
	case path == ledger.Keyed: // A retry from the DLQ rightly comes after later messages.
		fates = fates[:2]
	case !l.stubborn.Load():
		fates = fates[:3]
	}
	return fates[rand.IntN(len(fates))]
}

// sendSoon sends one message in the background, and returns its ID.
func (l *load) sendSoon(ctx context.Context, path ledger.Path, fate ledger.Fate) int {
	message := l.ledger.Open(path, fate)
	l.flights.Go(func() { _ = l.send(ctx, path, message) })
	return message.ID
}

// sendMany sends so many messages of one fate.
func (l *load) sendMany(ctx context.Context, path ledger.Path, fate ledger.Fate, count int) error {
	messages := make([]ledger.Message, count)
	for i := range messages {
		messages[i] = l.ledger.Open(path, fate)
	}
	return l.send(ctx, path, messages...)
}

func (l *load) send(ctx context.Context, path ledger.Path, messages ...ledger.Message) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if path == ledger.Cancelled {
		return l.sendAndCancel(ctx, messages[0])
	}
	var bulk jetstream.Bulk
	for _, message := range messages {
		l.add(&bulk, path, message)
	}
	outcomes, err := bulk.Publish(ctx, l.module.Target(path.Traits().Receivers[0].Service))
	for i, outcome := range outcomes {
		if outcome.Err == nil {
			l.ledger.Mark(messages[i].ID, ledger.Accepted)
		}
	}
	return err
}

func (l *load) add(bulk *jetstream.Bulk, path ledger.Path, message ledger.Message) {
	switch path {
	case ledger.Event:
		service.Event.Add(bulk, message)
	case ledger.Batch:
		service.Batch.Add(bulk, message)
	case ledger.Inbox:
		service.Inbox.Add(bulk, message)
	case ledger.Topic:
		service.Topic.Add(bulk, message)
	case ledger.Keyed:
		service.Keyed.Add(bulk, message)
	case ledger.Outbox:
		service.Outbox.Add(bulk, message)
	case ledger.Trimmed:
		service.Trimmed.Add(bulk, message)
	case ledger.Broadcast:
		service.Broadcast.Add(bulk, message)
	case ledger.Added:
		service.Added(int(l.version.Load())).Add(bulk, message)
	case ledger.Ordered:
		service.Ordered.Add(bulk, message)
	case ledger.Delayed:
		delay := rand.N(3 * time.Second)
		l.ledger.Delay(message.ID, time.Now().Add(delay))
		service.Delayed.Add(bulk, message, jetstream.After(delay))
	}
}

// sendAndCancel leaves the message unconfirmed unless the cancel was in good time.
func (l *load) sendAndCancel(ctx context.Context, message ledger.Message) error {
	mail, key, due := l.module.Target(ledger.Mail), strconv.Itoa(message.ID), time.Now().Add(cancelDelay)
	l.ledger.Delay(message.ID, due)
	_, err := service.Cancelled.Publish(ctx, mail, message, jetstream.At(due), jetstream.WithKey(key))
	if err != nil {
		return err
	}
	err = service.Cancelled.Cancel(ctx, mail, key)
	if err == nil && time.Now().Before(due) {
		l.ledger.Mark(message.ID, ledger.Withdrawn)
	}
	return err
}

// call takes the command for stored unless an error says otherwise. A caller gets no
// receipt, and its deadline is far longer than any outage of the servers.
func (l *load) call(ctx context.Context, message ledger.Message) {
	ctx, cancel := context.WithTimeout(ctx, 3*sendTimeout)
	defer cancel()
	l.ledger.Mark(message.ID, ledger.Accepted)
	result, err := service.Command.Call(ctx, l.module.Target(ledger.Shop), message)
	_, isAnswer := errors.AsType[*jetstream.CommandError](err)
	switch {
	case err == nil:
		l.ledger.Answer(message.ID, result)
	case !isAnswer && ctx.Err() == nil:
		l.ledger.Mark(message.ID, ledger.Unconfirmed)
	}
}
