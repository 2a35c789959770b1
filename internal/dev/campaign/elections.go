//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/internal/dev/testbed"
)

// plainTry is how long the plain client waits for an answer before it asks again.
const plainTry = 100 * time.Millisecond

// race has the times from the kill of one server until each client works again. Both use
// the same streams and consumers, so both wait for the same elections.
type race struct {
	// plainEvent ends when the queue has stored a message and its consumer answers a pull,
	// and event when an event that jetbind began to publish after the kill is handled.
	plainEvent, event time.Duration
	// plainAll ends when that holds and every durable consumer answers a pull, and all
	// when the event is handled and every replica is ready.
	plainAll, all time.Duration
}

// compareElections kills the server that leads the shop's queue, again and again. It is
// kept down until the recovery is over.
func (s *site) compareElections(ctx context.Context) error {
	var plainEvent, event, behindEvent, plainAll, all, behindAll []time.Duration
	for range s.elections {
		r, err := s.runRace(ctx)
		if err != nil {
			return err
		}
		s.say("%s an event: plain %.1fs, jetbind %.1fs; everything: plain %.1fs, jetbind %.1fs",
			time.Now().Format(time.TimeOnly), r.plainEvent.Seconds(), r.event.Seconds(), r.plainAll.Seconds(), r.all.Seconds())
		s.recoveries["kill a leader"] = append(s.recoveries["kill a leader"], r.all)
		plainEvent, event, behindEvent = append(plainEvent, r.plainEvent), append(event, r.event), append(behindEvent, r.event-r.plainEvent)
		plainAll, all, behindAll = append(plainAll, r.plainAll), append(all, r.all), append(behindAll, r.all-r.plainAll)
	}
	const row = "%-12s medians: plain %.1fs, jetbind %.1fs, behind by %.1fs; at most by %.1fs"
	s.say(row, "an event", median(plainEvent).Seconds(), median(event).Seconds(), median(behindEvent).Seconds(), slices.Max(behindEvent).Seconds())
	s.say(row, "everything", median(plainAll).Seconds(), median(all).Seconds(), median(behindAll).Seconds(), slices.Max(behindAll).Seconds())
	return nil
}

func (s *site) runRace(ctx context.Context) (r race, err error) {
	victim, consumers, err := s.findLeader(ctx)
	if err != nil {
		return r, err
	}
	victim.Stop()
	killed := time.Now()
	var plain sync.WaitGroup
	var plainErr error
	plain.Go(func() { r.plainEvent, r.plainAll, plainErr = s.racePlainly(ctx, killed, consumers) })

	id := s.load.sendSoon(ctx, ledger.Event, ledger.Sound)
	err = await(ctx, "the event is handled", func() bool { return s.ledger.Handled(id) })
	r.event = time.Since(killed)
	err = errors.Join(err, awaitReady(ctx, s.fleet.replicas...))
	r.all = time.Since(killed)
	plain.Wait()

	err = errors.Join(err, plainErr, victim.Start())
	if err != nil {
		return r, err
	}
	err = s.awaitCluster()
	backoff.Sleep(ctx, 2*time.Second) // so that one recovery does not run into the next
	return r, errors.Join(err, s.awaitRecovery(ctx))
}

func (s *site) findLeader(ctx context.Context) (leader *testbed.Node, consumers []*natsjs.ConsumerInfo, err error) {
	err = insist(ctx, "the queue has a leader", func(ctx context.Context) error {
		streams, found, err := s.survey(ctx)
		if err != nil {
			return err
		}
		consumers = found
		for _, stream := range streams {
			i := slices.IndexFunc(s.nodes, func(n *testbed.Node) bool { return n.Name == stream.Cluster.Leader })
			if stream.Config.Name == queue && i >= 0 {
				leader = s.nodes[i]
				return nil
			}
		}
		return errors.New("it has none")
	})
	return leader, consumers, err
}

func (s *site) racePlainly(ctx context.Context, killed time.Time, consumers []*natsjs.ConsumerInfo) (event, all time.Duration, err error) {
	message := s.ledger.Open(ledger.Event, ledger.Sound)
	data, _ := json.Marshal(message)
	err = await(ctx, "the queue stores a message", func() bool {
		ctx, cancel := context.WithTimeout(ctx, plainTry)
		defer cancel()
		_, err := s.js.Publish(ctx, ledger.Shop+"__microservice.ev."+string(service.Event), data, natsjs.WithMsgID(string(data)), natsjs.WithRetryAttempts(0))
		return err == nil
	})
	err = errors.Join(err, s.awaitPullAnswer(ctx, queue, queueConsumer))
	event = time.Since(killed)
	for _, consumer := range consumers {
		err = errors.Join(err, s.awaitPullAnswer(ctx, consumer.Stream, consumer.Name))
	}
	return event, time.Since(killed), err
}

// awaitPullAnswer sends a pull whose heartbeat does not fit its expiry. Only the consumer's
// leader answers that, and it takes no message from the service.
func (s *site) awaitPullAnswer(ctx context.Context, stream, consumer string) error {
	const pull = `{"batch": 1, "expires": 1000000, "idle_heartbeat": 1000000}`
	return await(ctx, consumer+" answers a pull", func() bool {
		_, err := s.js.Conn().Request("$JS.API.CONSUMER.MSG.NEXT."+stream+"."+consumer, []byte(pull), plainTry)
		return err == nil
	})
}
