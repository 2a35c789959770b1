// Package holder keeps schedules on the server. A holder is the stored message,
// one to a subject, from which the server makes a schedule's deliveries.
package holder

import (
	"context"
	"maps"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	headerWhen     = "Nats-Schedule"
	headerTarget   = "Nats-Schedule-Target"
	headerZone     = "Nats-Schedule-Time-Zone"
	headerTickTTL  = "Nats-Schedule-TTL"
	headerRollup   = "Nats-Rollup"
	headerExpected = "Nats-Expected-Last-Subject-Sequence"
	headerPattern  = "x-schedule-pattern"
	headerHash     = "x-schedule-hash"

	// forever is the only TTL that outlives a stream's max_age.
	forever = "never"
)

// Cancel ends the schedule on a subject, if there is one. It publishes, since a
// bound service may not purge. prefix is that of all the stream's holders.
func Cancel(ctx context.Context, api link.API, prefix, subject string) error {
	return cancel(ctx, api, prefix, subject, nats.Header{})
}

func cancel(ctx context.Context, api link.API, prefix, subject string, conditions nats.Header) error {
	header := nats.Header{headerRollup: {"sub"}, wire.TTL: {"1s"}}
	maps.Copy(header, conditions)
	_, err := api.Publish(ctx, &nats.Msg{Subject: subject, Header: header})
	if link.Code(err) == link.CodeTTLDisabled {
		// That would leave a message for each schedule; this leaves one in all.
		_, err = api.Publish(ctx, &nats.Msg{Subject: prefix + "_cancel", Header: nats.Header{
			headerRollup: {"sub"}, "Nats-Scheduler": {subject}, "Nats-Schedule-Next": {"purge"},
		}})
	}
	return err
}
