package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	tidyInterval = 10 * time.Minute
	// noiseAge is how long an advisory that calls for no action is kept, if there is room.
	noiseAge = 7 * 24 * time.Hour
	// crowded is the share of a capture stream's limit from which such advisories go at once.
	crowded = 0.5
)

// Tidy deletes what no unresolved case needs, so that the desk's streams do not
// fill up: the statuses of cases that are gone, what a purge had to leave, runs
// that ended a week ago, and the advisories that only say that a message was
// dead-lettered or dropped on purpose. Those advisories are kept for seven days
// while the capture stream is less than half full.
//
// [Desk.Purge] also tidies, and so does a desk that stays open, every ten minutes,
// unless one of its streams is Manual.
func (d *Desk) Tidy(ctx context.Context) error {
	streams, found, err := d.findLitter(ctx)
	if err != nil {
		return err
	}
	e := d.newEraser(streams)
	var group errgroup.Group
	group.SetLimit(actionWidth)
	for _, l := range found {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { return e.clear(ctx, l) })
	}
	err = errors.Join(group.Wait(), ctx.Err())
	if err != nil {
		return fmt.Errorf("tidy the desk's streams: %w", err)
	}
	return nil
}

// keepTidy ignores failures: they are repeated, and a stream that fills up is a
// warning in every list.
func (d *Desk) keepTidy(ctx context.Context, interval time.Duration) {
	for backoff.Sleep(ctx, interval) {
		_ = d.Tidy(ctx)
	}
}

// litter is what can be deleted of one family.
type litter struct {
	purged []*row
	noise  []*report
	states []*state
}

func (e *eraser) clear(ctx context.Context, l litter) error {
	for _, r := range l.purged {
		complete, err := e.eraseReports(ctx, r)
		if err == nil && complete {
			err = e.eraseStates(ctx, r.storedStates(r.state)...)
		}
		if err != nil {
			return err
		}
	}
	for _, r := range l.noise {
		err := e.eraseReport(ctx, r)
		if err != nil {
			return err
		}
	}
	return e.eraseStates(ctx, l.states...)
}

// findLitter reads the account twice. The streams are read one after the other, so
// the first reading may have a state whose letter only the second one has.
func (d *Desk) findLitter(ctx context.Context) (streams map[string]*natsjs.StreamInfo, found []litter, err error) {
	err = d.withIndex(ctx, func(x *index) error {
		_, err := x.catchUp(ctx, Filter{})
		if err != nil {
			return err
		}
		var settled uint64
		cases := x.streams[d.cases]
		if cases != nil {
			settled = cases.State.LastSeq
		}
		_, err = x.catchUp(ctx, Filter{})
		if err != nil {
			return err
		}
		streams = x.streams
		seesAll := x.seesAll()
		for _, f := range x.families {
			l := litter{purged: f.purged, noise: f.noise(streams, seesAll)}
			if seesAll {
				l.states = f.unusedStates(settled)
			}
			if len(l.purged)+len(l.noise)+len(l.states) > 0 {
				found = append(found, l)
			}
		}
		found = append(found, litter{states: x.oldRuns()})
		return nil
	})
	return streams, found, err
}

// oldRuns returns what the case stream holds of the runs that are due to be forgotten.
func (x *index) oldRuns() (old []*state) {
	for subject, age := range x.runAges() {
		if age > runAge {
			old = append(old, x.tails[x.cases].runs[subject])
		}
	}
	return old
}

// seesAll reports whether a case that the index lacks is really gone. It may only
// be out of sight while a stream cannot be read, or is away for a migration.
func (x *index) seesAll() bool {
	for name := range x.streams {
		if strings.HasSuffix(name, wire.Backup("")) {
			return false
		}
	}
	return len(x.silent) == 0 && !x.unreadable
}

// unusedStates returns the states, up to the revision, that belong to no case.
func (f *family) unusedStates(revision uint64) []*state {
	var unused []*state
	for _, s := range f.states {
		uses := func(r *row) bool {
			return r.id == s.id || slices.Contains(r.former, s)
		}
		if s.revision <= revision && s.Version <= formatVersion && !slices.ContainsFunc(f.rows, uses) && !slices.ContainsFunc(f.purged, uses) {
			unused = append(unused, s)
		}
	}
	return unused
}

// noise returns the advisories that call for no action and are due to go.
func (f *family) noise(streams map[string]*natsjs.StreamInfo, seesAll bool) []*report {
	var noise []*report
	for _, r := range f.reports {
		capture := streams[r.holder]
		if !r.advisory || capture == nil || freesItself(capture.Config) {
			continue
		}
		isDue := usage(capture) >= crowded || capture.TimeStamp.Sub(r.heldAt.time()) >= noiseAge
		at := slices.IndexFunc(f.rows, func(listed *row) bool { return slices.Contains(listed.reports, r) })
		switch {
		case !r.opensCase() && (isDue || at < 0 && seesAll):
			noise = append(noise, r)
		case at >= 0 && isDue && f.rows[at].main == r && r.isDrop() && f.rows[at].state.revision == 0:
			// The drop goes last, since it is what closes the case.
			others := slices.DeleteFunc(slices.Clone(f.rows[at].reports), func(other *report) bool { return other == r })
			noise = slices.Concat(noise, others, []*report{r})
		}
	}
	return noise
}

// freesItself reports whether the stream's owner has chosen to let advisories expire.
func freesItself(capture natsjs.StreamConfig) bool {
	return capture.Discard == natsjs.DiscardOld && capture.MaxAge > 0
}
