package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/link"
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
