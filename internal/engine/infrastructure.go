package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// infrastructure is the streams and consumers of one connection: what the plan
// wants of them, what the server last had, and what the binder made of that.
type infrastructure struct {
	service   string
	plan      plan.Connection
	began     time.Time // when the run did
	log       *slog.Logger
	onFinding Hook[binder.Finding]

	mu       sync.Mutex
	snapshot plan.Snapshot
	findings []binder.Finding
	// hindered are the boot's changes that had to leave something out.
	hindered []plan.Change
}

// inspect reads all that the plan names, and remembers it.
func (i *infrastructure) inspect(ctx context.Context, api link.API) error {
	snapshot, err := provision.Inspect(ctx, api.Conn, i.plan)
	if err != nil {
		return err
	}
	i.remember(snapshot)
	return nil
}

func (i *infrastructure) remember(snapshot plan.Snapshot) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.snapshot = snapshot
}

func (i *infrastructure) lastSnapshot() plan.Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.snapshot
}

// judge runs the binder on the connection's plan, or on a part of it.
func (i *infrastructure) judge(part plan.Connection, snapshot plan.Snapshot) binder.Report {
	whole := plan.Plan{Version: plan.Version, Service: i.service, Connections: []plan.Connection{part}}
	return binder.Check(whole, map[string]plan.Snapshot{part.Name: snapshot})
}

// apply provisions what Auto owns. It reports whether the last snapshot is out of
// date, which it is too if another replica made the changes first.
func (i *infrastructure) apply(ctx context.Context, api link.API) (bool, error) {
	changes, err := provision.Apply(ctx, api.Conn, i.plan)
	if err != nil {
		return true, err
	}
	i.logSummary(changes)
	i.noteObstacles(changes)
	expected := diff.Changes(i.plan, i.lastSnapshot())
	return slices.ContainsFunc(slices.Concat(changes, expected), plan.Change.Writes), nil
}

func (i *infrastructure) logSummary(changes []plan.Change) {
	var reserved uint64
	for _, change := range changes {
		planned, _ := i.plan.Stream(change.Stream.Name)
		_, existed := i.lastSnapshot().Streams[planned.Name()]
		if planned.Awaited && !existed {
			continue // Nothing is bound yet, and a finding says so.
		}
		attrs := []any{"kind", change.Kind}
		if change.Consumer == nil && change.Action != plan.Bound && change.Action != plan.Postponed {
			s := change.Stream
			attrs = append(attrs, "storage", natsconfig.Format("storage", s.Storage), "replicas", s.Replicas,
				"max_bytes", natsconfig.Format("max_bytes", s.MaxBytes))
			if s.Storage == natsjs.FileStorage {
				reserved += uint64(max(s.MaxBytes, 0))
			}
		}
		i.log.Info(change.String(), attrs...)
	}
	_, hasDLQ := i.plan.DLQ()
	consumes := slices.ContainsFunc(i.plan.Subscriptions, func(s plan.Subscription) bool { return s.Stream != "" })
	if consumes && !hasDLQ {
		i.log.Info("the DLQ is off, so a message that fails for good stays in its stream; set dlq to turn it on")
	}
	if reserved > 0 {
		i.log.Info("file storage reserved per node", "size", humanize.IBytes(reserved))
	}
}

// noteFindings keeps the connection's findings for health, and tells of new ones.
func (i *infrastructure) noteFindings(report binder.Report) {
	own := slices.DeleteFunc(slices.Clone(report.Findings), func(f binder.Finding) bool { return f.Connection != i.plan.Name })
	own = i.withObstacles(own)
	i.mu.Lock()
	known := i.findings
	i.findings = own
	i.mu.Unlock()
	for _, f := range own {
		if !slices.Contains(known, f) {
			i.log.Warn(briefFinding(f), "severity", f.Severity, "fix", f.Fix)
			i.onFinding.call(i.log, f)
		}
	}
}

func (i *infrastructure) lastFindings() []binder.Finding {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.findings)
}

// brief is an error on one line, for health and for logs that repeat.
func brief(err error) string {
	refusal, isRefusal := errors.AsType[*binder.Error](err)
	if !isRefusal {
		return err.Error()
	}
	var lines []string
	for _, f := range refusal.Report.Findings {
		if f.Severity == binder.SeverityError {
			lines = append(lines, briefFinding(f))
		}
	}
	return strings.Join(lines, "; ")
}

func briefFinding(f binder.Finding) string {
	problem := f.Problem
	switch {
	case f.Wanted != "" && f.Found != "":
		problem += fmt.Sprintf(" (wanted %s; found %s)", f.Wanted, f.Found)
	case f.Wanted != "" || f.Found != "":
		problem += " (" + f.Wanted + f.Found + ")"
	}
	entity := strings.TrimSuffix(f.Stream+"/"+f.Consumer, "/")
	if entity == "" {
		return string(f.Code) + ": " + problem
	}
	return string(f.Code) + ": " + entity + ": " + problem
}
