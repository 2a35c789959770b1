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
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
)

// maxRounds bounds the reading and writing of an entity that others write too.
const maxRounds = 10

// Apply creates, updates and, where c allows it, migrates the Auto entities of c,
// and returns what it did with every entity. If the server cannot make one of the
// changes, or one would delete a message that is still needed, Apply makes none.
// It lowers the defaults that the account or the server does not allow, replicas
// included. Any number of replicas may call it at once.
//
// Whatever c allows, Apply waits for a migration that another replica performs,
// and finishes it if that replica has died.
func Apply(ctx context.Context, nc *nats.Conn, c Connection) ([]Change, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return nil, err
	}
	defer l.Release()
	a := &applier{api: link.API{Link: l, Domain: c.Domain}, plan: c}
	a.version = a.api.Version(ctx)
	for _, s := range c.Streams {
		if err := a.awaitMigration(ctx, s); err != nil {
			return nil, err
		}
	}
	if err := outwaitElection(ctx, func() error { return a.precheck(ctx) }); err != nil {
		return nil, err
	}
	a.settled = time.Now().Add(placementPatience)
	for _, s := range fit(c, a.before) {
		if err := a.provide(ctx, s); err != nil {
			return a.changes, err
		}
	}
	return a.changes, nil
}

type applier struct {
	api     link.API
	plan    Connection
	version natsconfig.Version
	// before is what there was when the writing began, and changes what was done since.
	before  Snapshot
	changes []Change
	// settled is when the cluster should know where it has room.
	settled time.Time
}

// provide sees to one stream and its consumer.
func (a *applier) provide(ctx context.Context, s Stream) error {
	migrated, err := a.migrate(ctx, s)
	if err != nil {
		return err
	}
	change, err := a.converge(ctx, s, a.stream)
	if err != nil {
		return err
	}
	a.changes = append(a.changes, asMigrated(change, migrated))
	if s.Consumer == nil {
		return nil
	}
	stream := change.Stream
	change, err = a.converge(ctx, s, func(ctx context.Context, s Stream) (Change, error) { return a.consumer(ctx, s, stream) })
	if err != nil {
		return err
	}
	a.changes = append(a.changes, asMigrated(change, migrated))
	return nil
}

// read returns as much of a snapshot as [Diff] needs for c.
func (a *applier) read(ctx context.Context, c Connection) (Snapshot, error) {
	snapshot := Snapshot{ServerMinor: int(a.version), Streams: map[string]FoundStream{}, Consumers: map[string][]FoundConsumer{}}
	for _, s := range c.Streams {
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
	snapshot.Topology = topology(a.api, snapshot.Streams)
	return snapshot, nil
}

// precheck refuses the plan if any of its changes cannot or must not be made.
func (a *applier) precheck(ctx context.Context) (err error) {
	a.before, err = observe(ctx, a.api, a.plan, func() (Snapshot, error) { return a.read(ctx, a.plan) })
	if err != nil {
		return err
	}
	var faults []error
	for _, change := range Diff(a.plan, a.before) {
		faults = append(faults, conflictError(change))
		if len(change.immutable()) > 0 && change.Action != Migrated {
			faults = append(faults, refusal(change))
		}
	}
	return errors.Join(faults...)
}

// converge repeats step until it finds nothing to write. The API has no
// compare-and-set, so another replica's update may undo ours. Later rounds
// insist only on what the handlers need, lest two versions take turns for ever.
func (a *applier) converge(ctx context.Context, s Stream, step func(context.Context, Stream) (Change, error)) (Change, error) {
	var first Change
	delay := backoff.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	for round := 1; ; round++ {
		change, err := a.negotiate(ctx, s, step)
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
		if !change.writes() || round >= maxRounds {
			return first, nil
		}
	}
}

// negotiate repeats step with ever more modest defaults, until the server accepts
// them or refuses something else.
func (a *applier) negotiate(ctx context.Context, s Stream, step func(context.Context, Stream) (Change, error)) (Change, error) {
	for madeRoom := false; ; {
		var change Change
		err := outwaitElection(ctx, func() (err error) {
			change, err = step(ctx, s)
			return err
		})
		if (missesAPeer(err) || madeRoom && lacksRoom(err)) && a.awaitPlacement(ctx) {
			continue
		}
		if modest, ok := concede(s, change, err); ok {
			s = modest
			continue
		}
		// Fewer replicas elsewhere are no remedy for a number that the user asks for.
		insists := change.Consumer == nil && change.Stream.Replicas > 1
		if !lacksRoom(err) || insists || !a.makeRoom(ctx, err) {
			return change, err
		}
		madeRoom = true
	}
}

func lostRace(err error) bool {
	return slices.Contains([]int{
		link.CodeStreamNameInUse, link.CodeConsumerNameInUse, link.CodeConsumerExists, link.CodeConsumerVanished,
	}, link.Code(err))
}

func (a *applier) stream(ctx context.Context, s Stream) (Change, error) {
	now := a.before
	now.Streams = map[string]FoundStream{}
	info, raw, err := readInfo[natsjs.StreamInfo](ctx, a.api, "STREAM.INFO."+s.Name())
	var live *natsjs.StreamConfig
	if info != nil {
		now.Streams[s.Name()], live = FoundStream{StreamInfo: *info}, &info.Config
	}
	change := diffStream(s, now)
	if err == nil {
		err = a.guard(ctx, s, change, live)
	}
	switch {
	case err != nil:
	case change.Action == Created:
		err = a.api.Call(ctx, "STREAM.CREATE."+s.Name(), change.Stream, nil)
	case change.Action == Updated:
		// Publishers have gone on since the precheck, so the backlog is measured again.
		if err = a.spareBacklog(ctx, s, change, *info); err == nil {
			err = a.api.Call(ctx, "STREAM.UPDATE."+s.Name(), patch(raw, *live, change.Stream), nil)
		}
	}
	return change, err
}

// spareBacklog fails if the change would delete a message that is still needed.
func (a *applier) spareBacklog(ctx context.Context, s Stream, change Change, info natsjs.StreamInfo) (err error) {
	found := FoundStream{StreamInfo: info}
	if len(deletions(change, found)) == 0 {
		return nil
	}
	if found.Backlog, err = readBacklog(ctx, a.api, s, info); err != nil {
		return err
	}
	if conflicts := deletions(change, found); len(conflicts) > 0 {
		return errors.New(conflicts[0].Problem)
	}
	return nil
}

type consumerRequest struct {
	Stream string `json:"stream_name"`
	Config any    `json:"config"`
	Action string `json:"action,omitempty"`
}

func (a *applier) consumer(ctx context.Context, s Stream, stream natsjs.StreamConfig) (Change, error) {
	name := s.Name() + "." + s.Consumer.Name()
	live, raw, err := readConfig[natsjs.ConsumerConfig](ctx, a.api, "CONSUMER.INFO."+name)
	change := diffConsumer(a.plan, s, stream, live, a.before.Account)
	if err == nil {
		err = a.guard(ctx, s, change, nil)
	}
	if err == nil && change.Action == Updated {
		err = a.stampFilters(ctx, s.Name(), *live, change.Consumer)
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
		before, after := natsconfig.Filters(*live), natsconfig.Filters(*change.Consumer)
		err = a.api.Call(ctx, endpoint, consumerRequest{s.Name(), patch(raw, *live, *change.Consumer), "update"}, nil)
		if err == nil && stream.Retention == natsjs.WorkQueuePolicy && !a.version.Below(14) && a.strands(ctx, s, before, after) {
			// If this fails, as it does on older servers, the sweep dead-letters them.
			_ = a.api.Call(ctx, "CONSUMER.RESET."+name, map[string]int{"seq": 1}, nil)
		}
	}
	return change, err
}

type rawConfig = map[string]json.RawMessage

// readInfo returns an entity's info, and its config as the server sent it. The
// info is nil if the entity does not exist.
func readInfo[I any](ctx context.Context, api link.API, endpoint string) (*I, rawConfig, error) {
	var answer json.RawMessage
	if err := api.Call(ctx, endpoint, nil, &answer); err != nil {
		if link.IsNotFound(err) {
			err = nil
		}
		return nil, nil, err
	}
	var info I
	var raw struct {
		Config rawConfig `json:"config"`
	}
	err := errors.Join(json.Unmarshal(answer, &info), json.Unmarshal(answer, &raw))
	return &info, raw.Config, err
}

// readConfig is [readInfo] for the config alone.
func readConfig[C natsconfig.Config](ctx context.Context, api link.API, endpoint string) (*C, rawConfig, error) {
	type configured struct {
		Config C `json:"config"`
	}
	info, raw, err := readInfo[configured](ctx, api, endpoint)
	if info == nil {
		return nil, nil, err
	}
	return &info.Config, raw, err
}

// patch writes the changed fields into the config as the server sent it. An
// update replaces the whole config, and nats.go would drop what it does not know.
func patch[C natsconfig.Config](raw rawConfig, from, to C) rawConfig {
	for _, name := range natsconfig.Differing(from, to) {
		raw[name], _ = json.Marshal(natsconfig.Get(to, name))
	}
	return raw
}
