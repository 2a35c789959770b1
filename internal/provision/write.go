package provision

import (
	"context"
	"encoding/json"
	"errors"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// writer brings one entity in line with the plan.
type writer interface {
	// write reads the entity, and makes the change that it needs, if any.
	write(context.Context) (plan.Change, error)
	// concede lowers the default that the server refused the change for. It reports
	// false if no default is to blame.
	concede(change plan.Change, err error) bool
	// planned is the entity's stream.
	planned() *diff.Stream
}

type streamWriter struct {
	*applier
	stream diff.Stream
}

func (w *streamWriter) planned() *diff.Stream { return &w.stream }

func (w *streamWriter) write(ctx context.Context) (plan.Change, error) {
	name := w.stream.Name()
	info, raw, err := readInfo[natsjs.StreamInfo](ctx, w.api, "STREAM.INFO."+name)
	now := w.before
	now.Streams = map[string]plan.FoundStream{}
	if info != nil {
		now.Streams[name] = plan.FoundStream{StreamInfo: *info}
	}
	change := w.stream.Change(now)
	if err != nil || !change.Writes() {
		return change, err
	}
	err = w.guard(ctx, w.stream.Stream, now.Streams[name].Config)
	if err != nil {
		return change, err
	}
	if change.Action == plan.Created {
		return change, w.api.Call(ctx, "STREAM.CREATE."+name, change.Stream, nil)
	}
	// Publishers have gone on since the plan was checked, so the backlog is measured again.
	err = w.spareBacklog(ctx, change, *info)
	if err != nil {
		return change, err
	}
	return change, w.api.UpdateStream(ctx, name, patch(raw, info.Config, change.Stream))
}

// spareBacklog fails if the change would delete a message that is still needed.
func (w *streamWriter) spareBacklog(ctx context.Context, change plan.Change, info natsjs.StreamInfo) error {
	found := plan.FoundStream{StreamInfo: info}
	if len(diff.Deletions(change, found)) == 0 {
		return nil
	}
	backlog, err := readBacklog(ctx, w.api, w.stream, info)
	if err != nil {
		return err
	}
	found.Backlog = backlog
	conflicts := diff.Deletions(change, found)
	if len(conflicts) > 0 {
		return errors.New(conflicts[0].Problem)
	}
	return nil
}

type consumerWriter struct {
	*applier
	stream diff.Stream
	// config is the stream's, after its own change.
	config       natsjs.StreamConfig
	subscription plan.Subscription
}

func (w *consumerWriter) planned() *diff.Stream { return &w.stream }

// path names the consumer in the subjects of the API.
func (w *consumerWriter) path() string { return w.stream.Name() + "." + w.subscription.Consumer.Name() }

func (w *consumerWriter) write(ctx context.Context) (plan.Change, error) {
	info, raw, err := readInfo[natsjs.ConsumerInfo](ctx, w.api, "CONSUMER.INFO."+w.path())
	var live *natsjs.ConsumerConfig
	if info != nil {
		live = &info.Config
	}
	change := w.stream.ConsumerChange(w.subscription, w.config, live, w.before.Account)
	if err != nil || !change.Writes() {
		return change, err
	}
	err = w.guard(ctx, w.stream.Stream, natsjs.StreamConfig{})
	if err != nil {
		return change, err
	}
	next := change.Consumer
	if change.Action == plan.Created {
		return change, w.send(ctx, "create", next.FilterSubject, next)
	}
	change.Obstacle, err = w.startBackfill(ctx, *live, *next)
	if err != nil {
		return change, err
	}
	err = w.stampFilters(ctx, *live, next)
	if err != nil {
		return change, err
	}
	err = w.send(ctx, "update", next.FilterSubject, patch(raw, *live, *next))
	if err != nil {
		return change, err
	}
	w.rewindIfStranded(ctx, natsconfig.Filters(*live), natsconfig.Filters(*next))
	return change, nil
}

func (w *consumerWriter) send(ctx context.Context, action, filter string, config any) error {
	endpoint := "CONSUMER.CREATE." + w.path()
	if filter != "" {
		endpoint += "." + filter // as nats.go does, so that the same permissions work
	}
	request := map[string]any{"stream_name": w.stream.Name(), "config": config, "action": action}
	return w.api.Call(ctx, endpoint, request, nil)
}

// rawConfig is a config as the server sent it, with the fields that nats.go does not know.
type rawConfig = map[string]json.RawMessage

// readInfo returns an entity's info and its raw config. The info is nil if the entity
// does not exist.
func readInfo[I any](ctx context.Context, api link.API, endpoint string) (*I, rawConfig, error) {
	var answer json.RawMessage
	err := api.Call(ctx, endpoint, nil, &answer)
	if link.IsNotFound(err) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	var info I
	var raw struct {
		Config rawConfig `json:"config"`
	}
	err = errors.Join(json.Unmarshal(answer, &info), json.Unmarshal(answer, &raw))
	return &info, raw.Config, err
}

// patch writes the changed fields into a raw config. An update replaces the whole
// config, so sending only what nats.go knows would reset the rest.
func patch[C natsconfig.Config](raw rawConfig, from, to C) rawConfig {
	for _, name := range natsconfig.Differing(from, to) {
		raw[name], _ = json.Marshal(natsconfig.Get(to, name)) // every field of a config can be encoded
	}
	// The server does not take what nats.go writes for no priority policy.
	if string(raw["priority_policy"]) == `""` {
		delete(raw, "priority_policy")
	}
	return raw
}
