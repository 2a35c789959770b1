package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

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
