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

	scheduleHeader = "Nats-Schedule"
)

var (
	errManySubjects = fmt.Errorf("it has more than %d subjects", maxSubjects)

	// holderPatterns match the subjects that hold schedules, which are meant for no
	// consumer, under a prefix of up to four tokens.
	holderPatterns = []string{
		"*._sch.>", "*.*._sch.>", "*.*.*._sch.>", "*.*.*.*._sch.>",
		"*._cron.>", "*.*._cron.>", "*.*.*._cron.>", "*.*.*.*._cron.>",
	}
)

type subjectsPage struct {
	Total int                `json:"total"`
	State natsjs.StreamState `json:"state"`
}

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
	if err := find(ctx); err != nil {
		e.couldNotRead("the subjects", err)
	}
}

func (e *examination) findUnclaimed(ctx context.Context) error {
	if err := e.readSubjects(ctx); err != nil {
		return err
	}
	if len(e.suspects()) == 0 || !e.listConsumers(ctx) {
		return nil
	}
	suspects := e.suspects()
	for _, name := range suspects[:min(len(suspects), maxSuspects)] {
		m, err := e.api.Get(ctx, e.Stream, link.Query{Sequence: 1, Next: name})
		if err != nil && !errors.Is(err, link.ErrDenied) {
			return err
		}
		// A young one may be for a version that is being rolled out.
		excused := err == nil && (m == nil || m.Header[scheduleHeader] != nil || e.report.Stream.TimeStamp.Sub(m.Time) < e.Patience)
		if !excused {
			e.report.UnclaimedSubject = name
			e.add(Unclaimed, "no consumer takes %s, of which stream %s holds %d: add a handler for it, or correct its publisher", name, e.Stream, e.subjects[name])
			return nil
		}
	}
	return nil
}

// suspects are the subjects that no known consumer takes, but for those of holders.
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

// countUnclaimed does without the subjects' names. A message that was stored both
// before and after the consumers were read, and holds no schedule, is in the count
// of the consumer that takes it. Those that are left over are taken by none.
func (e *examination) countUnclaimed(ctx context.Context) error {
	if !e.listConsumers(ctx) {
		return nil
	}
	var accounted uint64
	for _, c := range e.known {
		accounted += unhandled(c)
	}
	before := e.report.Stream
	if before.Config.AllowMsgSchedules {
		for _, pattern := range holderPatterns {
			page, err := e.askForSubjects(ctx, pattern, math.MaxInt32) // past the last, to get only their number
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
