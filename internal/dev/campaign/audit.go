//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/dev/campaign/ledger"
	"github.com/jetbind/jetbind/internal/dev/campaign/service"
)

// idleLooks is how often, a second apart, the audit may find no progress before it takes
// what is left for lost or stuck. That outlasts the default retries, and the watch on health.
const idleLooks = 130

// audit waits for as long as the remaining work shrinks, and balances the ledger.
func (s *site) audit(ctx context.Context) (ledger.Balance, error) {
	calm := time.Now()
	var closing ledger.Closing
	for least, idle := -1, 0; idle < idleLooks; idle++ {
		backoff.Sleep(ctx, time.Second)
		err := insist(ctx, "the streams and consumers answer", func(ctx context.Context) (err error) {
			closing, err = s.inspect(ctx, calm)
			return err
		})
		if err != nil {
			return ledger.Balance{}, err
		}
		pending := s.ledger.Balance(closing).Pending()
		if pending == 0 && time.Since(calm) > cancelDelay {
			break
		}
		if least < 0 || pending < least {
			least, idle = pending, 0
		}
	}
	err := s.readRows(ctx)
	closing.RowsRead = true
	return s.ledger.Balance(closing), err
}

// inspect finds what the ledger cannot know by itself.
func (s *site) inspect(ctx context.Context, calm time.Time) (ledger.Closing, error) {
	c := ledger.Closing{Began: s.began, Calm: calm, Ticking: s.has(ledger.Tick), Crashes: s.fleet.crashed()}
	for _, r := range s.fleet.of(ledger.Shop) {
		c.Running = append(c.Running, r.processNumber())
	}
	streams, consumers, err := s.survey(ctx)
	if err != nil {
		return c, err
	}
	c.Leftovers, c.Overfull = leftovers(streams, consumers), overfull(streams)
	if s.has(ledger.Outbox) && s.load.upgraded.Load() {
		var rows int
		err := s.db.QueryRowContext(ctx, `SELECT count(*) FROM jetbind_outbox`).Scan(&rows)
		if err != nil {
			return c, err
		}
		if rows > 0 {
			c.Leftovers = append(c.Leftovers, fmt.Sprint(rows, " rows in the outbox"))
		}
	}
	return c, s.letters.readNew(ctx, s.js.Conn(), s.ledger)
}

// survey lists every stream, and every durable consumer.
func (s *site) survey(ctx context.Context) (streams []*natsjs.StreamInfo, consumers []*natsjs.ConsumerInfo, err error) {
	names := s.js.StreamNames(ctx)
	for name := range names.Name() {
		stream, failure := s.js.Stream(ctx, name)
		if failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		streams = append(streams, stream.CachedInfo())
		if !hasDurables(stream.CachedInfo().Config) {
			continue
		}
		list := stream.ListConsumers(ctx)
		for consumer := range list.Info() {
			consumers = append(consumers, consumer)
		}
		err = errors.Join(err, list.Err())
	}
	return streams, consumers, errors.Join(err, names.Err())
}

// hasDurables leaves out the streams that only temporary consumers read. One of those can
// be on a server that has lost it, and a list then waits for it in vain.
func hasDurables(stream natsjs.StreamConfig) bool {
	return !strings.HasSuffix(stream.Name, "_ordered-stream") && !strings.HasSuffix(stream.Name, "_dlq-stream") && !strings.HasPrefix(stream.Name, "JETBIND_")
}

// leftovers describes the work that the servers still hold. Ticks never end, so they are
// left to the ledger.
func leftovers(streams []*natsjs.StreamInfo, consumers []*natsjs.ConsumerInfo) (found []string) {
	isForTicks := func(stream string) bool { return strings.HasSuffix(stream, "_sched-stream") }
	for _, stream := range streams {
		if stream.Config.Retention == natsjs.WorkQueuePolicy && stream.State.Msgs > 0 && !isForTicks(stream.Config.Name) {
			found = append(found, fmt.Sprintf("%d messages in %s, from sequence %d", stream.State.Msgs, stream.Config.Name, stream.State.FirstSeq))
		}
	}
	for _, consumer := range consumers {
		if (consumer.NumPending > 0 || consumer.NumAckPending > 0) && !isForTicks(consumer.Stream) {
			found = append(found, fmt.Sprintf("%d waiting and %d unsettled for %s", consumer.NumPending, consumer.NumAckPending, consumer.Name))
		}
	}
	return found
}

// overfull describes the small log if it is above the level at which it is trimmed.
func overfull(streams []*natsjs.StreamInfo) string {
	for _, stream := range streams {
		if stream.Config.Name == service.SmallLog && stream.State.Msgs > service.SmallLogSize*8/10 {
			return fmt.Sprintf("it holds %d messages of %d", stream.State.Msgs, service.SmallLogSize)
		}
	}
	return ""
}

func (s *site) readRows(ctx context.Context) error {
	if s.db == nil {
		return nil
	}
	rows, err := s.db.QueryContext(ctx, `SELECT id, receiver FROM effects`)
	if err != nil {
		return err
	}
	for rows.Next() {
		var id, receiver int
		err := rows.Scan(&id, &receiver)
		if err != nil {
			return errors.Join(err, rows.Close())
		}
		s.ledger.Row(id, receiver)
	}
	return rows.Err()
}
