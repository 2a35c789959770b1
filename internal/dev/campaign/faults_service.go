//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
)

const (
	// absence is long enough for the small log to fill.
	absence = 35 * time.Second
	// databaseOutage outlasts the 102 s in which a message uses up its default attempts.
	databaseOutage = 110 * time.Second
)

func endReplicas(how os.Signal, n int) func(blow, context.Context) error {
	return func(b blow, ctx context.Context) error {
		victims := pick(b.dice, b.fleet.replicas, n)
		for _, r := range victims {
			b.say("\t%s", r.name)
			r.stop(how)
		}
		b.last(ctx, 1)
		for _, r := range victims {
			r.start()
		}
		return nil
	}
}

func (b blow) freezeReplica(ctx context.Context) error {
	r := pickOne(b.dice, b.fleet.replicas)
	b.say("\t%s", r.name)
	r.signal(syscall.SIGSTOP)
	b.last(ctx, 5) // long enough, at times, for others to take over its work
	r.signal(syscall.SIGCONT)
	return nil
}

func (b blow) keepSubscriberAway(ctx context.Context) error {
	r := b.fleet.of(ledger.Mail)[0]
	r.stop(syscall.SIGTERM)
	backoff.Sleep(ctx, absence)
	r.start()
	return nil
}

// deployHandler sends messages for the new handler as soon as one replica has it.
func (b blow) deployHandler(ctx context.Context) error {
	version := int(b.load.version.Load()) + 1
	err := b.provide(ctx, version)
	if err != nil {
		return err
	}
	for i, r := range b.fleet.of(ledger.Shop) {
		err := replace(ctx, r, func() { r.config.Version = version })
		if err != nil {
			return err
		}
		if i == 0 {
			b.load.version.Store(int32(version))
			b.last(ctx, 1)
		}
	}
	return nil
}

// upgradeServices ends once the streams, which began with one replica, have three.
func (b blow) upgradeServices(ctx context.Context) error {
	b.last(ctx, 1)
	for _, r := range b.fleet.replicas {
		err := replace(ctx, r, func() { r.program = b.fleet.program })
		if err != nil {
			return err
		}
	}
	b.load.upgraded.Store(true)
	return insist(ctx, "every stream has three replicas", func(ctx context.Context) error {
		streams, _, err := b.survey(ctx)
		for _, stream := range streams {
			if stream.Config.Replicas != len(b.nodes) {
				return fmt.Errorf("%s has %d", stream.Config.Name, stream.Config.Replicas)
			}
		}
		return err
	})
}

// replace is one step of a rolling deploy.
func replace(ctx context.Context, r *replica, change func()) error {
	r.stop(syscall.SIGTERM)
	change()
	r.start()
	return awaitReady(ctx, r)
}

// sendKiller lasts until the message is in the DLQ.
func (b blow) sendKiller(ctx context.Context) error {
	killer := b.ledger.Open(ledger.Event, ledger.Killer)
	err := b.load.send(ctx, ledger.Event, killer)
	if err != nil {
		return err
	}
	return await(ctx, "the message that kills its process is in the DLQ", func() bool { return b.ledger.InDLQ(killer.ID) })
}

func (b blow) takeDatabaseAway(ctx context.Context) error {
	b.dbLink.Stop()
	backoff.Sleep(ctx, databaseOutage)
	return b.dbLink.Start()
}

func (b blow) cutLinks(ctx context.Context) (err error) {
	r := pickOne(b.dice, b.fleet.replicas)
	b.say("\t%s", r.name)
	for _, link := range r.links {
		link.Stop()
	}
	b.last(ctx, 1)
	for _, link := range r.links {
		err = errors.Join(err, link.Start())
	}
	return err
}

func (b blow) slowLinks(ctx context.Context) (err error) {
	r, direction := pickOne(b.dice, b.fleet.replicas), pickOne(b.dice, directions)
	b.say("\t%s, %s", r.name, direction)
	latency := 100 + b.dice.IntN(1400)
	for _, link := range r.links {
		err = errors.Join(err, impair(link, direction, "latency", latency))
	}
	b.last(ctx, 1)
	for _, link := range r.links {
		err = errors.Join(err, link.Toxics.RemoveToxic(ctx, direction))
	}
	return err
}

// stallLink lets nothing through the link that a replica uses, in one direction or both,
// and does not close it. It lasts until the replica has moved to another server.
func (b blow) stallLink(ctx context.Context) error {
	r, stalled := pickOne(b.dice, b.fleet.replicas), pick(b.dice, directions, 1+b.dice.IntN(2))
	b.say("\t%s, %s", r.name, stalled)
	var link *toxiproxy.Proxy
	err := await(ctx, r.name+" is connected", func() bool {
		link = r.linkInUse()
		return link != nil
	})
	if err != nil {
		return err
	}
	for _, direction := range stalled {
		err = errors.Join(err, impair(link, direction, "timeout", 0))
	}
	err = errors.Join(err, await(ctx, r.name+" has left the stalled link", func() bool {
		now := r.linkInUse()
		return now != nil && now != link
	}))
	for _, direction := range stalled {
		err = errors.Join(err, link.Toxics.RemoveToxic(ctx, direction))
	}
	return err
}

var directions = []string{"upstream", "downstream"}

// impair adds a toxic that is named after its direction. A "latency" delays the data by
// so many milliseconds, and a "timeout" of 0 discards it.
func impair(link *toxiproxy.Proxy, direction, toxic string, milliseconds int) error {
	const spec = `{"name": %[1]q, "stream": %[1]q, "type": %[2]q, "attributes": {%[2]q: %[3]d}}`
	_, err := link.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(spec, direction, toxic, milliseconds)))
	return err
}
