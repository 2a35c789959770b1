//go:build unix

package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
)

func killServers(n int) func(blow, context.Context) error {
	return func(b blow, ctx context.Context) (err error) {
		victims := pick(b.dice, b.nodes, n)
		for _, node := range victims {
			b.say("\t%s", node.Name)
			node.Stop()
		}
		b.last(ctx, 1)
		for _, node := range victims {
			err = errors.Join(err, node.Start())
		}
		return err
	}
}

// freezeServer is a partition: nothing is closed, and nothing is answered.
func (b blow) freezeServer(ctx context.Context) error {
	node := pickOne(b.dice, b.nodes)
	b.say("\t%s", node.Name)
	err := node.Signal(syscall.SIGSTOP)
	b.last(ctx, 3) // long enough, at times, for an election
	return errors.Join(err, node.Signal(syscall.SIGCONT))
}

func (b blow) emptyDisk(ctx context.Context) error {
	node := pickOne(b.dice, b.nodes)
	b.say("\t%s", node.Name)
	err := node.Wipe()
	b.last(ctx, 1)
	return errors.Join(err, node.Start())
}

func (b blow) stepStreamDown(ctx context.Context) error {
	return b.stepDown(ctx, func(c *natsjs.ConsumerInfo) string { return "STREAM.LEADER.STEPDOWN." + c.Stream })
}

func (b blow) stepConsumerDown(ctx context.Context) error {
	return b.stepDown(ctx, func(c *natsjs.ConsumerInfo) string { return "CONSUMER.LEADER.STEPDOWN." + c.Stream + "." + c.Name })
}

// stepDown picks one of the durable consumers, for endpoint to make a request of.
func (b blow) stepDown(ctx context.Context, endpoint func(*natsjs.ConsumerInfo) string) error {
	draw := b.dice.Int()
	return insist(ctx, "a leader steps down", func(ctx context.Context) error {
		_, consumers, err := b.survey(ctx)
		if err != nil || len(consumers) == 0 {
			return errors.Join(errors.New("the consumers are not known"), err)
		}
		slices.SortFunc(consumers, func(x, y *natsjs.ConsumerInfo) int { return strings.Compare(x.Name, y.Name) })
		request := endpoint(consumers[draw%len(consumers)])
		b.say("\t%s", request)
		reply, err := b.js.Conn().RequestWithContext(ctx, "$JS.API."+request, nil)
		if err == nil && !strings.Contains(string(reply.Data), `"success":true`) {
			err = errors.New(string(reply.Data))
		}
		return err
	})
}

// deleteConsumer leaves the mending to an Auto service.
func (b blow) deleteConsumer(ctx context.Context) error {
	err := insist(ctx, "the consumer is deleted", func(ctx context.Context) error {
		err := b.js.DeleteConsumer(ctx, queue, queueConsumer)
		if errors.Is(err, natsjs.ErrConsumerNotFound) {
			return nil
		}
		return err
	})
	if err != nil || b.mode == jetstream.Auto {
		return err
	}
	b.last(ctx, 1)
	return b.provide(ctx, int(b.load.version.Load()))
}

// fillDLQ leaves the DLQ room for a few more letters, and has more than that fail.
func (b blow) fillDLQ(ctx context.Context) error {
	const room = 20 // a limit below what it holds would evict
	var usual int64
	err := b.limitDLQ(ctx, func(dlq *natsjs.StreamInfo) int64 {
		usual = max(usual, dlq.Config.MaxMsgs)
		return int64(dlq.State.Msgs) + room
	})
	if err != nil {
		return err
	}
	err = b.load.sendMany(ctx, ledger.Event, ledger.Poison, 2*room)
	if err == nil {
		err = await(ctx, "dead letters are blocked", func() bool {
			return slices.ContainsFunc(b.fleet.replicas, func(r *replica) bool { return r.connection().BlockedDeadLetters > 0 })
		})
	}
	b.last(ctx, 1)
	return errors.Join(err, b.limitDLQ(ctx, func(*natsjs.StreamInfo) int64 { return usual }))
}

func (b blow) limitDLQ(ctx context.Context, limit func(*natsjs.StreamInfo) int64) error {
	return insist(ctx, "the DLQ's limit is changed", func(ctx context.Context) error {
		stream, err := b.js.Stream(ctx, dlqOf(ledger.Shop))
		if err != nil {
			return err
		}
		info := stream.CachedInfo()
		info.Config.MaxMsgs = limit(info)
		// A plain update, with a restart soon after, has nats-server 2.11 delete the stream.
		l, err := link.Acquire(b.js.Conn())
		if err != nil {
			return err
		}
		defer l.Release()
		return link.API{Link: l}.UpdateStream(ctx, info.Config.Name, info.Config)
	})
}

// fillLog sends the small log more than it holds, until it refuses. It is mended when the
// subscribers have caught up, the log is trimmed, and it takes a message again.
func (b blow) fillLog(ctx context.Context) error {
	err := await(ctx, "the small log is full", func() bool {
		return errors.Is(b.load.sendMany(ctx, ledger.Trimmed, ledger.Sound, service.SmallLogSize), jetstream.ErrStreamFull)
	})
	if err != nil {
		return err
	}
	return await(ctx, "the small log has room again", func() bool { return b.load.sendMany(ctx, ledger.Trimmed, ledger.Sound, 1) == nil })
}
