package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// provision checks, so that a doomed boot touches nothing, then applies, and
// then checks what the server made of it.
func (r *run) provision(ctx context.Context, connections []*connection) error {
	report, err := r.check(ctx, connections)
	if err != nil || report.Err() != nil {
		return errors.Join(err, report.Err())
	}
	var failed error
	changed := false
	for _, c := range connections {
		changes, err := provisioning.Apply(ctx, c.api.Load().Conn, c.plan)
		if failed = c.bootError(err); failed != nil {
			break
		}
		c.logSummary(changes)
		// Another replica may have made what the snapshot lacks.
		changed = changed || slices.ContainsFunc(slices.Concat(changes, provisioning.Diff(c.plan, c.lastSnapshot())), isWrite)
	}
	if changed || failed != nil {
		// If we lost a race for a subject, the report names the winner.
		if report, err = r.check(ctx, connections); report.Err() != nil {
			return report.Err()
		}
	}
	if failed != nil {
		return failed
	}
	for _, c := range connections {
		c.noteFindings(report)
	}
	return err
}

func isWrite(c provisioning.Change) bool {
	return c.Action != provisioning.Unchanged && c.Action != provisioning.Bound
}

func (r *run) check(ctx context.Context, connections []*connection) (binder.Report, error) {
	err := each(connections, func(c *connection) error {
		snapshot, err := provisioning.Inspect(ctx, c.api.Load().Conn, c.plan)
		if err == nil {
			c.mu.Lock()
			c.snapshot = snapshot
			c.mu.Unlock()
		}
		return c.wrap(err)
	})
	if err != nil {
		return binder.Report{}, err
	}
	snapshots := map[string]provisioning.Snapshot{}
	for _, c := range r.connections {
		if snapshot := c.lastSnapshot(); snapshot.Streams != nil {
			snapshots[c.name] = snapshot
		}
	}
	// The others were there only to be told apart from these.
	report := binder.Check(r.plan, snapshots)
	report.Findings = slices.DeleteFunc(report.Findings, func(f binder.Finding) bool {
		return f.Code != "same-cluster" && !slices.ContainsFunc(connections, func(c *connection) bool { return c.name == f.Connection })
	})
	return report, nil
}

func (c *connection) lastSnapshot() provisioning.Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.snapshot
}

// bootError words a denial that only trying could find as the binder would.
func (c *connection) bootError(err error) error {
	denied, ok := errors.AsType[*link.DeniedError](err)
	if !ok {
		return c.wrap(err)
	}
	snapshot := c.lastSnapshot()
	snapshot.Denied = []provisioning.Denial{{Subject: denied.Subject, Subscribe: denied.Subscribe}}
	return c.judge(c.plan, snapshot).Err()
}

func (c *connection) judge(plan provisioning.Connection, snapshot provisioning.Snapshot) binder.Report {
	whole := c.run.plan
	whole.Connections = []provisioning.Connection{plan}
	return binder.Check(whole, map[string]provisioning.Snapshot{c.name: snapshot})
}

func (c *connection) logSummary(changes []provisioning.Change) {
	var reserved uint64
	for _, change := range changes {
		attrs := []any{"kind", change.Kind}
		if s := change.Stream; change.Consumer == nil && change.Action != provisioning.Bound {
			attrs = append(attrs, "storage", natsconfig.Format("storage", s.Storage), "replicas", s.Replicas,
				"max_bytes", natsconfig.Format("max_bytes", s.MaxBytes))
			if s.Storage == natsjs.FileStorage {
				reserved += uint64(max(s.MaxBytes, 0))
			}
		}
		c.log.Info(change.String(), attrs...)
	}
	if len(changes) > 0 && c.DLQ.Disabled {
		c.log.Info("the DLQ is off, so a message that fails for good stays in its stream; set dlq to turn it on")
	}
	if reserved > 0 {
		c.log.Info("file storage reserved per node", "size", humanize.IBytes(reserved))
	}
}

// noteFindings keeps the connection's findings for health, and tells of new ones.
func (c *connection) noteFindings(report binder.Report) {
	own := slices.DeleteFunc(slices.Clone(report.Findings), func(f binder.Finding) bool { return f.Connection != c.name })
	c.mu.Lock()
	known := c.findings
	c.findings = own
	c.mu.Unlock()
	for _, f := range own {
		if !slices.Contains(known, f) {
			c.log.Warn(briefFinding(f), "severity", f.Severity, "fix", f.Fix)
			c.run.module.hooks.finding.call(c.log, f)
		}
	}
}

// rebind proves one stream and its consumer again, after a fault. Auto puts back
// what is missing but rewrites no setting, which a newer replica may have changed.
func (c *connection) rebind(ctx context.Context, s provisioning.Stream) (provisioning.Snapshot, error) {
	plan := c.partOfPlan(s.Essentials())
	api := c.api.Load()
	if api == nil {
		return provisioning.Snapshot{}, ErrNotRunning
	}
	for applied := false; ; applied = true {
		snapshot, err := provisioning.Inspect(ctx, api.Conn, plan)
		if err != nil {
			return snapshot, err
		}
		if c.prunedSinceBoot(s, snapshot) {
			plan.Streams[0].Handled = nil
		}
		err = c.judgeWithinPlan(ctx, api.Conn, plan.Streams[0], snapshot).Err()
		if err != nil {
			return snapshot, err
		}
		if !slices.ContainsFunc(provisioning.Diff(plan, snapshot), isWrite) {
			return snapshot, nil
		}
		if applied {
			return snapshot, errors.New("the stream or consumer changed again while it was being mended")
		}
		changes, err := provisioning.Apply(ctx, api.Conn, plan)
		if err != nil {
			return snapshot, err
		}
		for _, change := range slices.DeleteFunc(changes, func(c provisioning.Change) bool { return !isWrite(c) }) {
			c.log.Warn("healed "+change.String(), "kind", change.Kind)
		}
	}
}

func (c *connection) partOfPlan(s provisioning.Stream) provisioning.Connection {
	return provisioning.Connection{Name: c.name, Domain: c.Domain, Streams: []provisioning.Stream{s}}
}

// judgeWithinPlan runs the checks of a boot, and returns the findings about one
// stream and its consumer. Some, such as dlq-loop, take the rest of the plan.
func (c *connection) judgeWithinPlan(ctx context.Context, nc *nats.Conn, s provisioning.Stream, fresh provisioning.Snapshot) binder.Report {
	plan := c.partOfPlan(s)
	for _, other := range c.plan.Streams {
		if other.Kind != s.Kind {
			plan.Streams = append(plan.Streams, other.Essentials())
		}
	}
	own := fresh.Streams
	fresh.Streams = c.latestDLQ(ctx, nc, s)
	maps.Copy(fresh.Streams, own)

	report := c.judge(plan, fresh)
	report.Findings = slices.DeleteFunc(report.Findings, func(f binder.Finding) bool {
		otherStream := f.Stream != "" && f.Stream != s.Name()
		otherConsumer := f.Consumer != "" && (s.Consumer == nil || f.Consumer != s.Consumer.Name())
		return otherStream || otherConsumer
	})
	return report
}

// latestDLQ reads the one other stream that bears on a consumer. If the DLQ does
// not answer, it is taken to be as it was, since that must not hold up the healing.
func (c *connection) latestDLQ(ctx context.Context, nc *nats.Conn, beside provisioning.Stream) map[string]provisioning.FoundStream {
	streams := map[string]provisioning.FoundStream{}
	dlq := c.planned(provisioning.KindDLQ)
	if dlq.Name() == "" || beside.Consumer == nil {
		return streams
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	snapshot, err := provisioning.Inspect(ctx, nc, c.partOfPlan(dlq.Essentials()))
	if err != nil {
		snapshot = c.lastSnapshot()
	}
	maps.Copy(streams, snapshot.Streams)
	delete(streams, beside.Name())
	return streams
}

// leavesConsumingSafe reports whether a failed check may be lived with. A filter or
// stream that misses subjects harms nothing that it still lets in.
func leavesConsumingSafe(err error) bool {
	refusal, refused := errors.AsType[*binder.Error](err)
	return !refused || !slices.ContainsFunc(refusal.Report.Findings, func(f binder.Finding) bool {
		return f.Severity == binder.SeverityError && slices.Contains(harmfulToConsume, f.Code)
	})
}

var harmfulToConsume = []binder.Code{"dlq-loop", "holders-consumed", "headers-only", "ack-policy"}

// prunedSinceBoot reports whether a newer replica has narrowed the filters on purpose.
func (c *connection) prunedSinceBoot(s provisioning.Stream, snapshot provisioning.Snapshot) bool {
	if s.Consumer == nil || s.Consumer.Management != Auto {
		return false
	}
	found, _ := snapshot.Consumer(s.Name(), s.Consumer.Name())
	at, err := time.Parse(time.RFC3339, found.Config.Metadata[wire.PrunedAt])
	return err == nil && at.After(c.run.began)
}

func bindingOf(s provisioning.Stream, snapshot provisioning.Snapshot) (*consume.Binding, error) {
	stream, hasStream := snapshot.Streams[s.Name()]
	consumer, hasConsumer := snapshot.Consumer(s.Name(), s.Consumer.Name())
	if !hasStream || !hasConsumer {
		return nil, fmt.Errorf("consumer %s/%s was deleted during the boot", s.Name(), s.Consumer.Name())
	}
	return &consume.Binding{Stream: &stream.StreamInfo, Consumer: &consumer.ConsumerInfo}, nil
}

// brief is an error on one line, for health and for logs that repeat.
func brief(err error) string {
	refusal, ok := errors.AsType[*binder.Error](err)
	if !ok {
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
	parts := []string{string(f.Code), strings.TrimSuffix(f.Stream+"/"+f.Consumer, "/"), f.Problem}
	if f.Wanted != "" && f.Found != "" {
		parts[2] += fmt.Sprintf(" (wanted %s; found %s)", f.Wanted, f.Found)
	} else if detail := f.Wanted + f.Found; detail != "" {
		parts[2] += " (" + detail + ")"
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}
