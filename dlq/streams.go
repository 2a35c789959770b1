package dlq

import (
	"context"
	"fmt"
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/provisioning"
)

// bind checks the Manual streams, and provides the capture stream if the config asks for it.
func (d *Desk) bind(ctx context.Context) error {
	streams := slices.DeleteFunc([]provisioning.Stream{d.config.cases(), d.config.audit()},
		func(s provisioning.Stream) bool { return s.Management == provisioning.Auto })
	if capture := d.config.capture(); d.config.Capture.Management != "" {
		// Only one stream can capture a subject, so an existing one is the one.
		for _, advisories := range advisorySubjects {
			takers, err := d.api.StreamsFor(ctx, advisories)
			if err != nil {
				return fmt.Errorf("look for a capture stream: %w", err)
			}
			if len(takers) > 0 && takers[0] != capture.Name() {
				capture.Config.Name, capture.Management = takers[0], provisioning.Manual
			}
		}
		streams = append(streams, capture)
	}
	return d.provide(ctx, streams...)
}

// update brings the Auto streams up to date, in an account where a desk has acted
// before. Until then the capture stream may be another tool's alone.
//
// It ignores failures, since an operator who may only read must still be able to.
// The next action tries again, and lists warn of a stream that could forget a case.
func (d *Desk) update(ctx context.Context) {
	if _, err := d.api.Stream(ctx, d.cases); err != nil {
		return
	}
	for _, s := range []provisioning.Stream{d.config.cases(), d.config.audit()} {
		if s.Management == provisioning.Auto {
			_ = d.provide(ctx, s)
		}
	}
	d.updateCapture(ctx)
}

// updateCapture takes the former default age off a capture stream that the config
// does not mention. It never creates one.
func (d *Desk) updateCapture(ctx context.Context) {
	if d.config.Capture.Management != "" || d.config.hasManualStream() {
		return
	}
	capture := d.config.capture()
	live, err := d.api.Stream(ctx, capture.Name())
	if err == nil && hasFormerAge(live.Config) {
		_ = d.provide(ctx, capture)
	}
}

// hasFormerAge reports whether a capture stream has the age that the first release
// gave it, under which open cases expire without anybody having asked for it.
func hasFormerAge(capture natsjs.StreamConfig) bool {
	return capture.MaxAge == 7*24*time.Hour && capture.Discard == natsjs.DiscardOld
}

// provide checks the streams as a boot would, and makes the Auto ones.
func (d *Desk) provide(ctx context.Context, streams ...provisioning.Stream) error {
	changes, err := d.apply(ctx, streams)
	if err != nil {
		return err
	}
	// Apply leaves the former defaults on a stream that was given a size or replicas.
	// Those that would lose a case or a status have to go all the same.
	var forgetful []provisioning.Stream
	for _, change := range changes {
		s := streams[slices.IndexFunc(streams, func(s provisioning.Stream) bool { return s.Kind == change.Kind })]
		live := change.Stream
		evictsStatuses := s.Kind == provisioning.KindCases && live.Discard == natsjs.DiscardOld
		expiresCases := s.Kind == provisioning.KindCapture && hasFormerAge(live)
		if s.Management != provisioning.Auto || !evictsStatuses && !expiresCases {
			continue
		}
		s.Stated = []string{"discard"}
		if expiresCases {
			s.Stated = append(s.Stated, "max_age")
		}
		forgetful = append(forgetful, s)
	}
	if len(forgetful) > 0 {
		_, err = d.apply(ctx, forgetful)
	}
	return err
}

func (d *Desk) apply(ctx context.Context, streams []provisioning.Stream) ([]provisioning.Change, error) {
	plan := d.config.planOf(streams...)
	needs := plan.Connections[0]
	snapshot, err := provisioning.Inspect(ctx, d.api.Conn, needs)
	if err != nil {
		return nil, err
	}
	if err := binder.Check(plan, map[string]provisioning.Snapshot{needs.Name: snapshot}).Err(); err != nil {
		return nil, err
	}
	return provisioning.Apply(ctx, d.api.Conn, needs)
}
