package dlq

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// bind checks the Manual streams, and provides the capture stream if the config asks for it.
func (d *Desk) bind(ctx context.Context) error {
	streams := slices.DeleteFunc([]plan.Stream{d.config.cases(), d.config.audit()},
		func(s plan.Stream) bool { return s.Management == plan.Auto })
	if d.config.Capture.Management != "" {
		capture := d.config.capture()
		// Only one stream can capture a subject, so an existing one is the one.
		for _, advisories := range advisorySubjects {
			takers, err := d.api.StreamsFor(ctx, advisories)
			if err != nil {
				return fmt.Errorf("look for a capture stream: %w", err)
			}
			if len(takers) > 0 && takers[0] != capture.Name() {
				capture.Config.Name, capture.Management = takers[0], plan.Manual
			}
		}
		streams = append(streams, capture)
	}
	return d.provide(ctx, streams...)
}

// checkCaseStreamName refuses a case stream that does not exist, in an account that
// keeps its statuses in another. With it, closed cases would look open, and the
// first action would create it.
func (d *Desk) checkCaseStreamName(ctx context.Context) error {
	streams, _ := d.api.Streams(ctx) // If this fails, so does the first list of cases, which reports it.
	for _, stream := range streams {
		name := stream.Config.Name
		if name == d.cases || stream.Config.MaxMsgsPerSubject != 1 || !slices.Equal(stream.Config.Subjects, []string{name + ".>"}) {
			continue
		}
		last, _ := d.api.Get(ctx, name, link.Query{Last: name + ".*"})
		if last == nil {
			continue
		}
		_, isOfCase := parseID(strings.TrimPrefix(last.Subject, name+"."))
		if isOfCase && decodeState(*last).Version > 0 {
			return fmt.Errorf("%w: there is no case stream %s, and this account keeps the statuses of its cases in %s; name that one (--cases-stream)",
				ErrInvalidConfig, d.cases, name)
		}
	}
	return nil
}

// update brings the Auto streams up to date, in an account where a desk has acted
// before. Until then the capture stream may be another tool's alone.
//
// It ignores failures to write, since an operator who may only read must still be
// able to. The next action tries again, and lists warn of a stream that could forget a case.
func (d *Desk) update(ctx context.Context) error {
	_, err := d.api.Stream(ctx, d.cases)
	if link.IsNotFound(err) {
		return d.checkCaseStreamName(ctx)
	}
	if err != nil {
		return nil //nolint:nilerr // The first list of cases reports it.
	}
	for _, s := range []plan.Stream{d.config.cases(), d.config.audit()} {
		if s.Management == plan.Auto {
			_ = d.provide(ctx, s)
		}
	}
	d.updateCapture(ctx)
	return nil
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
func (d *Desk) provide(ctx context.Context, streams ...plan.Stream) error {
	changes, err := d.apply(ctx, streams)
	if err != nil {
		return err
	}
	// Auto replaces the first release's defaults only on a stream that nobody has
	// tuned. Those that would lose a case or a status must go from a tuned one too.
	var forgetful []plan.Stream
	for _, change := range changes {
		s := streams[slices.IndexFunc(streams, func(s plan.Stream) bool { return s.Name() == change.Stream.Name })]
		live := change.Stream
		evictsStatuses := s.Name() == d.cases && live.Discard == natsjs.DiscardOld
		expiresCases := isCapture(s.Config) && hasFormerAge(live)
		if s.Management != plan.Auto || !evictsStatuses && !expiresCases {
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

func (d *Desk) apply(ctx context.Context, streams []plan.Stream) ([]plan.Change, error) {
	whole := d.config.planOf(streams...)
	needs := whole.Connections[0]
	snapshot, err := provision.Inspect(ctx, d.api.Conn, needs)
	if err != nil {
		return nil, err
	}
	err = binder.Check(whole, map[string]plan.Snapshot{needs.Name: snapshot}).Err()
	if err != nil {
		return nil, err
	}
	return provision.Apply(ctx, d.api.Conn, needs)
}
