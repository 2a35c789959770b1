package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	// runBeat is how often a run stores its progress, and looks for a request to stop.
	runBeat = 500 * time.Millisecond
	// runSilence is how long it may fail to, before its desk is taken to have died.
	runSilence = 20 * time.Second
	// runAge is how long a run is remembered.
	runAge = 7 * 24 * time.Hour
)

// ErrNoRun means that no run has the ID.
var ErrNoRun = errors.New("no such run")

// RunState is where a [Run] stands.
type RunState string

// The states of a run.
const (
	RunActive RunState = "active"
	// RunFinished means that it has come to every case.
	RunFinished RunState = "finished"
	// RunStopped means that an operator stopped it.
	RunStopped RunState = "stopped"
	// RunInterrupted means that it was cut short by an error, or by the end of its desk.
	RunInterrupted RunState = "interrupted"
)

// Run is an action that goes on in the background. It is kept in the case stream for
// a week, so every desk of the account can show it and stop it.
type Run struct {
	ID      string    `json:"id"`
	Verb    Verb      `json:"verb"`
	Actor   string    `json:"actor"`
	Started time.Time `json:"started"`
	State   RunState  `json:"state"`
	Tally
	// Exceptions says of up to 20 cases why they were not done.
	Exceptions []Record `json:"exceptions,omitempty"`
	// Fault says why the state is [RunInterrupted], and StoppedBy who asked for [RunStopped].
	Fault     string `json:"fault,omitempty"`
	StoppedBy string `json:"stopped_by,omitempty"`
}

var isRunID = regexp.MustCompile(`^[a-z2-7]{26}$`).MatchString

func runPrefix(cases string) string { return cases + ".run." }

func (d *Desk) runSubject(id string) string  { return runPrefix(d.cases) + id }
func (d *Desk) stopSubject(id string) string { return d.runSubject(id) + ".stop" }

// liveRun is a run in the desk that works on it.
type liveRun struct {
	cancel context.CancelFunc

	mu  sync.Mutex
	run Run
}

func (l *liveRun) update(change func(*Run)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.run)
}

func (l *liveRun) snapshot() Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	run := l.run
	run.Exceptions = slices.Clone(run.Exceptions)
	return run
}

func (l *liveRun) stop(actor string) {
	l.update(func(run *Run) { run.StoppedBy = actor })
	l.cancel()
}

// Start begins to carry out a proposal, and returns the ID of its run. The run goes on
// until it is done, [Desk.Stop] is called or the desk is closed, whatever becomes of
// ctx. A proposal has one run: starting it again, on any desk, returns the same ID.
// After an error, nothing was done.
func (d *Desk) Start(ctx context.Context, p Proposal, a Action) (id string, err error) {
	confirmed, err := p.decode()
	if err != nil {
		return "", err
	}
	d.starting.Lock()
	defer d.starting.Unlock()
	if d.life.Err() != nil {
		return "", errors.New("the desk is closed")
	}
	_, err = d.Run(ctx, confirmed.Run)
	if !errors.Is(err, ErrNoRun) {
		return confirmed.Run, err
	}
	work, err := d.confirmedJob(ctx, confirmed, a)
	if err == nil {
		err = work.ready(ctx)
	}
	if err != nil {
		return "", err
	}
	// A caller who leaves now must not leave a stored run that nobody works on.
	run := Run{ID: confirmed.Run, Verb: work.verb, Actor: a.Actor, Started: time.Now(), State: RunActive, Tally: work.tally}
	err = d.storeRun(context.WithoutCancel(ctx), run, nats.Header{natsjs.ExpectedLastSubjSeqHeader: {"0"}, wire.MsgID: {nuid.Next()}})
	switch {
	case link.Code(err) == link.CodeWrongLastSequence: // another desk was first
		return run.ID, nil
	// Only this desk then knows the run. But a purge has to work on a full stream, and
	// a run that has nothing to record is no reason to create one.
	case errors.Is(err, link.ErrFull), !work.writes():
	case err != nil:
		return "", fmt.Errorf("write to the case stream %s: %w", d.cases, err)
	}
	working, cancel := context.WithCancel(d.life)
	live := &liveRun{cancel: cancel, run: run}
	d.runs.Store(run.ID, live)
	d.background.Go(func() { d.carryOut(working, work, live) })
	return run.ID, nil
}

func (d *Desk) storeRun(ctx context.Context, run Run, header nats.Header) error {
	data, err := json.Marshal(run)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, link.PublishTimeout)
	defer cancel()
	_, err = d.api.Publish(ctx, &nats.Msg{Subject: d.runSubject(run.ID), Data: data, Header: header})
	return err
}

// carryOut does a run's job, and stores how it ended.
func (d *Desk) carryOut(ctx context.Context, work *job, live *liveRun) {
	told := work.Progress
	work.Progress = func(record Record, tally Tally) {
		live.update(func(run *Run) { run.note(record, tally) })
		if told != nil {
			told(record, tally)
		}
	}
	var beating sync.WaitGroup
	beating.Go(func() { d.beat(ctx, live) })
	err := work.announce(ctx)
	if err == nil {
		err = work.all(ctx)
	}
	live.cancel()
	beating.Wait()
	live.update(func(run *Run) { run.end(err) })

	ctx = context.WithoutCancel(ctx)
	run := live.snapshot()
	if run.State == RunStopped {
		detail := fmt.Sprintf("%d of %d were left as they were", run.Left(), run.Selected)
		_ = d.record(ctx, Record{Actor: run.StoppedBy, Action: run.Verb, Result: ResultStopped, Detail: detail}) // the run says so too
	}
	err = d.storeRun(ctx, run, nil)
	if err == nil {
		d.runs.Delete(run.ID)
	}
}

func (run *Run) note(record Record, tally Tally) {
	run.Tally = tally
	if record.IsException() && len(run.Exceptions) < maxExceptions {
		record.Actor, record.Note = "", ""
		run.Exceptions = append(run.Exceptions, record)
	}
}

func (run *Run) end(err error) {
	switch {
	case err == nil:
		run.State, run.StoppedBy = RunFinished, ""
	case errors.Is(err, context.Canceled) && run.StoppedBy != "":
		run.State = RunStopped
	case errors.Is(err, context.Canceled):
		run.State, run.Fault = RunInterrupted, "the process that worked on it was shut down"
	default:
		run.State, run.Fault = RunInterrupted, wire.Line(err.Error(), maxDetailBytes)
	}
}

// beat keeps the other desks informed of a run, and obeys their requests to stop it.
// It ignores failures, which the next beat makes up for.
func (d *Desk) beat(ctx context.Context, live *liveRun) {
	for backoff.Sleep(ctx, runBeat) {
		run := live.snapshot()
		_ = d.storeRun(ctx, run, nil)
		request, _ := d.api.Get(ctx, d.cases, link.Query{Last: d.stopSubject(run.ID)})
		if request != nil {
			live.stop(string(request.Data))
		}
	}
}

// Run returns the progress or the result of a run, or [ErrNoRun].
func (d *Desk) Run(ctx context.Context, id string) (Run, error) {
	if !isRunID(id) {
		return Run{}, fmt.Errorf("%w: %.80q is not the ID of one", ErrNoRun, id)
	}
	live, isOurs := d.runs.Load(id)
	if isOurs {
		return live.(*liveRun).snapshot(), nil
	}
	m, err := d.api.Get(ctx, d.cases, link.Query{Last: d.runSubject(id)})
	if link.IsNotFound(err) || err == nil && m == nil {
		return Run{}, fmt.Errorf("%w: a run is kept for a week, and the audit has what it did", ErrNoRun)
	}
	var run Run
	if err == nil {
		err = json.Unmarshal(m.Data, &run)
	}
	if err == nil && run.State == RunActive {
		err = d.checkAlive(ctx, &run, m.Time)
	}
	if err != nil {
		return Run{}, fmt.Errorf("read run %s: %w", id, err)
	}
	return run, nil
}

// ActiveRuns returns the runs that are under way, oldest first. It knows those of
// other desks as of this one's last look at the cases.
func (d *Desk) ActiveRuns(ctx context.Context) ([]Run, error) {
	var ids []string
	for id := range d.runs.Range {
		ids = append(ids, id.(string))
	}
	err := d.withIndex(ctx, func(x *index) error {
		for subject, age := range x.runAges() {
			if age < runSilence {
				ids = append(ids, strings.TrimPrefix(subject, runPrefix(d.cases)))
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var active []Run
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		run, err := d.Run(ctx, id)
		if err != nil && !errors.Is(err, ErrNoRun) {
			return nil, err
		}
		if run.State == RunActive {
			active = append(active, run)
		}
	}
	slices.SortFunc(active, func(a, b Run) int { return a.Started.Compare(b.Started) })
	return active, nil
}

// runAges returns, by subject, how long ago each message about a run was stored.
func (x *index) runAges() map[string]time.Duration {
	cases, t := x.streams[x.cases], x.tails[x.cases]
	if cases == nil || t == nil {
		return nil
	}
	ages := map[string]time.Duration{}
	for subject, s := range t.runs {
		ages[subject] = cases.TimeStamp.Sub(s.Covers)
	}
	return ages
}

// checkAlive goes by the server's clock, since the desks' own may differ.
func (d *Desk) checkAlive(ctx context.Context, run *Run, lastBeat time.Time) error {
	cases, err := d.api.Stream(ctx, d.cases)
	if err == nil {
		run.judgeSilence(cases.TimeStamp.Sub(lastBeat))
	}
	return err
}

func (run *Run) judgeSilence(silence time.Duration) {
	if silence > runSilence {
		run.State = RunInterrupted
		run.Fault = "the process that worked on it has gone silent; it may have done a few more cases than are counted here, which the audit has"
	}
}

// Stop asks a run to end after the cases that it has in hand, and does not wait for
// that. The audit records the actor. Stopping a run that has ended does nothing.
func (d *Desk) Stop(ctx context.Context, id, actor string) error {
	err := Action{Actor: actor}.validate()
	if err != nil {
		return err
	}
	run, err := d.Run(ctx, id)
	if err != nil || run.State != RunActive {
		return err
	}
	live, isOurs := d.runs.Load(id)
	if isOurs {
		live.(*liveRun).stop(actor)
		return nil
	}
	_, err = d.api.Publish(ctx, &nats.Msg{Subject: d.stopSubject(id), Data: []byte(actor)})
	if err != nil {
		return fmt.Errorf("ask run %s to stop: %w", id, err)
	}
	return nil
}
