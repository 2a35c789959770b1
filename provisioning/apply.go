package provisioning

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/fields"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// maxRounds bounds the reading and writing of an entity that others write too.
const maxRounds = 10

// Apply creates, updates and, where c allows it, migrates the Auto entities of c,
// and returns what it did with every entity. If the server cannot make one of the
// changes, Apply makes none. Any number of replicas may call it at once.
//
// Whatever c allows, Apply waits for a migration that another replica performs,
// and finishes it if that replica has died.
func Apply(ctx context.Context, nc *nats.Conn, c Connection) ([]Change, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return nil, err
	}
	defer l.Release()
	a := applier{api: link.API{Link: l, Domain: c.Domain}, plan: c}
	a.version = a.api.Version(ctx)
	for _, s := range c.Streams {
		if err := a.awaitMigration(ctx, s); err != nil {
			return nil, err
		}
	}
	if err := outwaitElection(ctx, func() error { return a.precheck(ctx) }); err != nil {
		return nil, err
	}
	var changes []Change
	for _, s := range c.Streams {
		migrated, err := a.migrate(ctx, s)
		if err != nil {
			return changes, err
		}
		change, err := a.converge(ctx, s, a.stream)
		if err != nil {
			return changes, err
		}
		changes = append(changes, asMigrated(change, migrated))
		if s.Consumer == nil {
			continue
		}
		change, err = a.converge(ctx, s, func(ctx context.Context, s Stream) (Change, error) {
			return a.consumer(ctx, s, change.Stream)
		})
		if err != nil {
			return changes, err
		}
		changes = append(changes, asMigrated(change, migrated))
	}
	return changes, nil
}

type applier struct {
	api     link.API
	plan    Connection
	version link.Version
}

// read returns as much of a snapshot as [Diff] needs.
func (a applier) read(ctx context.Context) (Snapshot, error) {
	snapshot := Snapshot{ServerMinor: int(a.version), Streams: map[string]FoundStream{}, Consumers: map[string][]FoundConsumer{}}
	for _, s := range a.plan.Streams {
		stream, err := a.api.Stream(ctx, s.Name())
		if err == nil {
			snapshot.Streams[s.Name()] = FoundStream{StreamInfo: *stream}
		}
		if err == nil && s.Consumer != nil {
			var consumer *natsjs.ConsumerInfo
			if consumer, err = a.api.Consumer(ctx, s.Name(), s.Consumer.Name()); err == nil {
				snapshot.Consumers[s.Name()] = append(snapshot.Consumers[s.Name()], FoundConsumer{ConsumerInfo: *consumer})
			}
		}
		if err != nil && !link.IsNotFound(err) {
			return snapshot, fmt.Errorf("read stream %s: %w", s.Name(), err)
		}
	}
	return snapshot, nil
}

func (a applier) precheck(ctx context.Context) error {
	snapshot, err := a.read(ctx)
	if err != nil {
		return err
	}
	changes := Diff(a.plan, snapshot)
	var faults []error
	for _, change := range changes {
		if len(change.immutable()) > 0 && change.Action != Migrated {
			faults = append(faults, refusal(change))
		}
	}
	if a.plan.PreflightStorageCheck {
		faults = append(faults, preflight(ctx, a.api, changes, snapshot))
	}
	return errors.Join(faults...)
}

// converge repeats step until it finds nothing to write. The API has no
// compare-and-set, so another replica's update may undo ours. Later rounds
// insist only on what the handlers need, lest two versions take turns for ever.
func (a applier) converge(ctx context.Context, s Stream, step func(context.Context, Stream) (Change, error)) (Change, error) {
	var first Change
	delay := backoff.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	for round := 1; ; round++ {
		var change Change
		err := outwaitElection(ctx, func() (err error) {
			change, err = step(ctx, s)
			return err
		})
		if errors.Is(err, errMigrating) && round < maxRounds {
			if err = a.awaitMigration(ctx, s); err == nil {
				continue
			}
		}
		switch {
		case lostRace(err) && round < maxRounds && delay.Wait(ctx):
			continue
		case err != nil:
			return change, fmt.Errorf("%s: %w", change.Entity(), explain(err, change))
		case first.Action == "":
			first, s = change, s.Essentials()
		}
		if change.Action == Unchanged || change.Action == Bound || round >= maxRounds {
			return first, nil
		}
	}
}

func lostRace(err error) bool {
	return slices.Contains([]int{
		link.CodeStreamNameInUse, link.CodeConsumerNameInUse, link.CodeConsumerExists, link.CodeConsumerVanished,
	}, link.Code(err))
}

func (a applier) stream(ctx context.Context, s Stream) (Change, error) {
	live, raw, err := readConfig[natsjs.StreamConfig](ctx, a.api, "STREAM.INFO."+s.Name())
	change := diffStream(s, live, a.version)
	if err == nil {
		err = a.guard(ctx, s, change, live)
	}
	switch {
	case err != nil:
	case change.Action == Created:
		err = a.api.Call(ctx, "STREAM.CREATE."+s.Name(), change.Stream, nil)
	case change.Action == Updated:
		err = a.api.Call(ctx, "STREAM.UPDATE."+s.Name(), patch(raw, *live, change.Stream), nil)
	}
	return change, err
}

type consumerRequest struct {
	Stream string `json:"stream_name"`
	Config any    `json:"config"`
	Action string `json:"action,omitempty"`
}

func (a applier) consumer(ctx context.Context, s Stream, stream natsjs.StreamConfig) (Change, error) {
	name := s.Name() + "." + s.Consumer.Name()
	live, raw, err := readConfig[natsjs.ConsumerConfig](ctx, a.api, "CONSUMER.INFO."+name)
	change := diffConsumer(a.plan, s, stream, live)
	if err == nil {
		err = a.guard(ctx, s, change, nil)
	}
	endpoint := "CONSUMER.CREATE." + name
	if filter := change.Consumer.FilterSubject; filter != "" {
		endpoint += "." + filter // as nats.go does, so that the same grants work
	}
	switch {
	case err != nil:
	case change.Action == Created:
		err = a.api.Call(ctx, endpoint, consumerRequest{s.Name(), change.Consumer, "create"}, nil)
	case change.Action == Updated:
		before, after := link.Filters(*live), link.Filters(*change.Consumer)
		if len(subject.SetOf(after...).Uncovered(before)) > 0 {
			change.Consumer.Metadata = fields.WithoutServerKeys(change.Consumer.Metadata)
			change.Consumer.Metadata[wire.PrunedAt] = wire.Time(time.Now())
		}
		err = a.api.Call(ctx, endpoint, consumerRequest{s.Name(), patch(raw, *live, *change.Consumer), "update"}, nil)
		if err == nil && stream.Retention == natsjs.WorkQueuePolicy && !a.version.Below(14) && a.strands(ctx, s, before, after) {
			// If this fails, as it does on older servers, the sweep dead-letters them.
			_ = a.api.Call(ctx, "CONSUMER.RESET."+name, map[string]int{"seq": 1}, nil)
		}
	}
	return change, err
}

// strands reports whether the consumer has already passed over a message that
// only its new filters match. Rewinding delivers again whatever is in flight,
// so it is done only then.
func (a applier) strands(ctx context.Context, s Stream, before, after []string) bool {
	info, err := a.api.Consumer(ctx, s.Name(), s.Consumer.Name())
	if err != nil {
		return false
	}
	old := subject.SetOf(before...)
	for _, filter := range old.Uncovered(after) {
		for sequence := uint64(0); ; {
			m, _ := a.api.Get(ctx, s.Name(), link.Query{Sequence: sequence + 1, Next: filter})
			if m == nil || m.Sequence > info.Delivered.Stream {
				break
			}
			if !old.Covers(m.Subject) {
				return true
			}
			sequence = m.Sequence
		}
	}
	return false
}

type rawConfig = map[string]json.RawMessage

// readConfig returns nil if the entity does not exist.
func readConfig[C fields.Config](ctx context.Context, api link.API, endpoint string) (*C, rawConfig, error) {
	var info struct {
		Config json.RawMessage `json:"config"`
	}
	if err := api.Call(ctx, endpoint, nil, &info); err != nil {
		if link.IsNotFound(err) {
			err = nil
		}
		return nil, nil, err
	}
	var typed C
	var raw rawConfig
	err := errors.Join(json.Unmarshal(info.Config, &typed), json.Unmarshal(info.Config, &raw))
	return &typed, raw, err
}

// patch writes the changed fields into the config as the server sent it. An
// update replaces the whole config, and nats.go would drop what it does not know.
func patch[C fields.Config](raw rawConfig, from, to C) rawConfig {
	for _, name := range fields.Differing(from, to) {
		raw[name], _ = json.Marshal(fields.Get(to, name))
	}
	return raw
}
