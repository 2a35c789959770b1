package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/replay"
	"github.com/jetbind/jetbind/internal/wire"
)

// VerbReplay is the action of [Desk.Replay].
const VerbReplay Verb = "replay"

// ErrCannotReplay means that the server, the stream or the consumer allows no replay.
var ErrCannotReplay = replay.ErrRefused

// Replay says which subscription is to be given stored messages again, and from where.
type Replay struct {
	// Service and Subscription name it. "broadcast" is the subscription of a service's
	// broadcast handlers.
	Service, Subscription string
	// Consumer names its consumer instead, as is needed if that has a durable_name.
	Consumer string
	// Stream is needed only if several streams have a consumer of that name, or if the
	// credentials may not list the streams.
	Stream string

	// Exactly one of these says where the replay begins. Sequence 1 is the beginning.
	Since    time.Time
	Sequence uint64
}

// Replayed is what a replay does.
type Replayed struct {
	Stream   string `json:"stream"`
	Consumer string `json:"consumer"`
	// From is the sequence that the subscription goes back to, or 0 if there is nothing
	// to replay. It is earlier than was asked for if an earlier message is unsettled.
	From uint64 `json:"from"`
	// Messages counts those that the subscription has had, and gets again.
	Messages uint64 `json:"messages"`
}

// Replay rewinds one subscription while its replicas run. They are given every stored
// message from that point on again, each as a first attempt. No other subscription is
// affected. It needs nats-server 2.14, and a stream with limits retention.
//
// Of the action, it uses Actor, Note and DryRun. The audit takes a record before the
// rewind, and one after it.
func (d *Desk) Replay(ctx context.Context, r Replay, a Action) (Replayed, error) {
	err := cmp.Or(a.validate(), r.validate())
	if err != nil {
		return Replayed{}, err
	}
	consumers, err := d.findConsumers(ctx, r.Stream, r.consumer())
	if err != nil {
		return Replayed{}, err
	}
	rewinds, err := replay.PrepareAll(ctx, d.api, consumers, replay.Start{Time: r.Since, Sequence: r.Sequence})
	if err != nil {
		return Replayed{}, err
	}
	rewind := rewinds.Sum(r.consumer())
	if a.DryRun || rewind.Messages == 0 {
		return Replayed(rewind), nil
	}

	err = d.provide(ctx, d.config.audit())
	if err != nil {
		return Replayed{}, err
	}
	record := Record{
		Actor: a.Actor, Action: VerbReplay, Result: ResultRequested, Note: a.Note,
		Detail: fmt.Sprintf("%d messages to %s/%s, from sequence %d", rewind.Messages, rewind.Stream, rewind.Consumer, rewind.From),
	}
	err = d.record(ctx, record)
	if err != nil {
		return Replayed{}, err
	}
	err = rewinds.Apply(ctx, d.api)
	if err != nil {
		record.Result, record.Detail = ResultFailed, wire.Line(err.Error(), maxDetailBytes)
		return Replayed{}, errors.Join(err, d.record(ctx, record))
	}
	record.Result = ResultDone
	err = d.record(ctx, record)
	if err != nil {
		return Replayed(rewind), fmt.Errorf("the replay has begun, but: %w", err)
	}
	return Replayed(rewind), nil
}

func (r Replay) validate() error {
	isNamed := r.Service != "" && r.Subscription != ""
	switch {
	case isNamed == (r.Consumer != ""):
		return fmt.Errorf("%w: a replay needs either a service and a subscription, or a consumer", ErrInvalidAction)
	case r.Since.IsZero() == (r.Sequence == 0):
		return fmt.Errorf("%w: a replay begins either at a time or at a sequence", ErrInvalidAction)
	}
	for _, name := range []string{r.consumer(), cmp.Or(r.Stream, "any")} {
		err := wire.ValidateName(name)
		if err != nil {
			return fmt.Errorf("%w: %q is not a valid name: %w", ErrInvalidAction, name, err)
		}
	}
	return nil
}

func (r Replay) consumer() string {
	switch {
	case r.Consumer != "":
		return r.Consumer
	case r.Subscription == "broadcast":
		return wire.Identity(r.Service) + "_broadcast-consumer"
	}
	return r.Service + "_" + r.Subscription
}

// findConsumers returns a consumer, or those of its partitions. It looks in every stream
// if none is named.
func (d *Desk) findConsumers(ctx context.Context, stream, name string) ([]*natsjs.ConsumerInfo, error) {
	streams := []string{stream}
	if stream == "" {
		infos, err := d.api.Streams(ctx)
		if err != nil {
			return nil, fmt.Errorf("look for consumer %s: %w", name, err)
		}
		streams = nil
		for _, info := range infos {
			if info.State.Consumers > 0 {
				streams = append(streams, info.Config.Name)
			}
		}
	}
	var found [][]*natsjs.ConsumerInfo
	var places []string
	for _, candidate := range streams {
		consumers, err := d.api.Consumers(ctx, candidate)
		named := replay.Named(consumers, name)
		switch {
		case len(named) > 0:
			found, places = append(found, named), append(places, candidate)
		case err != nil && !link.IsNotFound(err):
			return nil, fmt.Errorf("look for consumer %s in stream %s: %w", name, candidate, err)
		}
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("%w: there is no consumer %s; `jetbind status` lists those that there are", ErrCannotReplay, name)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%w: streams %s each have a consumer %s; name the stream", ErrInvalidAction, strings.Join(places, " and "), name)
}
