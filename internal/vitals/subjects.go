package vitals

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
)

const (
	// maxSubjects keeps a list of subjects well below a megabyte. The server has no
	// smaller pages, and a larger answer can close a leaf node's link.
	maxSubjects = 3000
	// maxSuspects is how many subjects that no filter takes are looked into.
	maxSuspects = 32
)

var errManySubjects = fmt.Errorf("it has more than %d subjects", maxSubjects)

type subjectsPage struct {
	Total int                `json:"total"`
	State natsjs.StreamState `json:"state"`
}

// askForSubjects reads the message counts of the subjects that match filter.
func (e *examination) askForSubjects(ctx context.Context, filter string, offset int) (subjectsPage, error) {
	e.readAllSubjects = true
	var page subjectsPage
	err := e.api.Call(ctx, "STREAM.INFO."+e.Stream, map[string]any{"subjects_filter": filter, "offset": offset}, &page)
	return page, err
}

func (e *examination) readSubjects(ctx context.Context) error {
	if e.subjects != nil {
		return nil
	}
	if e.report.Stream.State.NumSubjects > maxSubjects {
		return errManySubjects
	}
	page, err := e.askForSubjects(ctx, ">", 0)
	e.subjects = page.State.Subjects
	return err
}

// checkClaims looks for messages in a workqueue that no consumer's filter takes.
func (e *examination) checkClaims(ctx context.Context) {
	stream := e.report.Stream
	if stream.Config.Retention != natsjs.WorkQueuePolicy || stream.State.Msgs == 0 || stream.TimeStamp.Sub(stream.State.FirstTime) < e.Patience {
		return
	}
	find := e.findUnclaimed
	if stream.State.NumSubjects > maxSubjects {
		find = e.countUnclaimed
	}
	err := find(ctx)
	if err != nil {
		e.couldNotRead("the subjects", err)
	}
}

// findUnclaimed reports the first subject that no consumer takes and that has an old message.
func (e *examination) findUnclaimed(ctx context.Context) error {
	err := e.readSubjects(ctx)
	if err != nil {
		return err
	}
	if len(e.suspects()) == 0 {
		return nil
	}
	// Another consumer may take what the service's own does not.
	complete := e.listConsumers(ctx)
	if !complete {
		return nil
	}
	suspects := e.suspects()
	for _, name := range suspects[:min(len(suspects), maxSuspects)] {
		m, err := e.api.Get(ctx, e.Stream, link.Query{Sequence: 1, Next: name})
		if err != nil && !errors.Is(err, link.ErrDenied) {
			return err
		}
		// A young message may be meant for a version that is being rolled out.
		excused := err == nil && (m == nil || m.Header[natsjs.ScheduleHeader] != nil || e.report.Stream.TimeStamp.Sub(m.Time) < e.Patience)
		if !excused {
			e.report.UnclaimedSubject = name
			e.add(Unclaimed, "no consumer takes %s, of which stream %s holds %d: add a handler for it, or correct its publisher", name, e.Stream, e.subjects[name])
			return nil
		}
	}
	return nil
}

// suspects returns the subjects that no known consumer takes, leaving out those that
// hold schedules.
func (e *examination) suspects() []string {
	var filters []string
	for _, c := range e.known {
		filters = append(filters, natsconfig.Filters(c.Config)...)
	}
	taken := subject.SetOf(filters...)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.subjects)), func(name string) bool {
		return taken.Covers(name) || strings.Contains(name, "._sch.") || strings.Contains(name, "._cron.")
	})
}

// countUnclaimed is for a stream with too many subjects to list. It adds up the
// messages that the consumers count as unhandled, the holders of schedules, and what
// arrived meanwhile. If the stream has more than that, no consumer takes the rest.
func (e *examination) countUnclaimed(ctx context.Context) error {
	complete := e.listConsumers(ctx)
	if !complete {
		return nil
	}
	var accounted uint64
	for _, c := range e.known {
		accounted += unhandled(c)
	}
	before := e.report.Stream
	if before.Config.AllowMsgSchedules {
		for _, pattern := range holderPatterns(before.Config) {
			// An offset past the last subject gives their number without their names.
			page, err := e.askForSubjects(ctx, pattern, math.MaxInt32)
			if err != nil {
				return err
			}
			accounted += uint64(page.Total)
		}
	}
	after, err := e.api.Stream(ctx, e.Stream)
	if err != nil {
		return err
	}
	accounted += after.State.LastSeq - before.State.LastSeq
	if after.State.Msgs > accounted {
		e.add(Unclaimed, "no consumer takes at least %d of the messages in stream %s: `%s` lists their subjects among the others",
			after.State.Msgs-accounted, e.Stream, command("nats stream subjects", e.Stream))
	}
	return nil
}
