package binder

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate/rules"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Check judges each connection of p that has a snapshot, keyed by its name.
// An Auto entity is judged as it will be once the service has provisioned it.
func Check(p plan.Plan, snapshots map[string]plan.Snapshot) Report {
	var findings []Finding
	for i, connection := range p.Connections {
		snapshot, ok := snapshots[connection.Name]
		if !ok {
			continue
		}
		c := newChecker(p, connection, snapshot)
		c.checkAll()
		for _, earlier := range p.Connections[:i] {
			c.checkDistinct(earlier.Name, snapshots[earlier.Name])
		}
		findings = append(findings, c.findings...)
	}
	return newReport(findings)
}

func newReport(findings []Finding) Report {
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	return Report{Findings: append([]Finding{}, findings...)}
}

// checker collects the findings of one connection.
type checker struct {
	plan       plan.Plan
	connection plan.Connection
	snapshot   plan.Snapshot
	// assumed has the gaps whose consumers were put in the snapshot, by their location.
	assumed map[string]plan.Gap
	steps   []diff.Step
	// streams holds each stream's config as it will be after provisioning.
	streams  map[string]natsjs.StreamConfig
	findings []Finding
}

func newChecker(p plan.Plan, connection plan.Connection, snapshot plan.Snapshot) *checker {
	snapshot, assumed := withLikelyConsumers(connection, snapshot)
	c := &checker{
		assumed: assumed,
		plan:    p, connection: connection, snapshot: snapshot,
		steps:   diff.Steps(connection, snapshot),
		streams: map[string]natsjs.StreamConfig{},
	}
	for name, found := range snapshot.Streams {
		c.streams[name] = found.Config
	}
	for _, step := range c.steps {
		name := step.Stream.Name()
		if step.Change.Action != plan.Bound && !c.denied(name, "") {
			c.streams[name] = step.Change.Stream
		}
	}
	return c
}

// entity is a stream or a consumer under check. Its Change has the configs as they will
// be after provisioning, which is what the checks judge.
type entity struct {
	*checker
	plan.Change
	// planned is the stream, or the consumer's stream, as the plan has it.
	planned diff.Stream
	// subscription is the one that a consumer feeds. It is zero for a stream.
	subscription plan.Subscription
	// siblings are the changes to all of the service's consumers on the stream.
	siblings []plan.Change
}

func (c *checker) checkAll() {
	c.checkConnection()
	c.checkFaults()
	for _, step := range c.steps {
		e := entity{checker: c, Change: step.Change, planned: step.Stream, siblings: step.Consumers}
		e.checkDeclared(entity.checkStream)
		e.checkBackup()
		for i, change := range step.Consumers {
			e.Change, e.subscription = change, step.Stream.Durables[i]
			e.checkDeclared(entity.checkConsumer)
		}
	}
}

// add applies the connection's ignore_warnings and strict, and keeps each finding once.
func (c *checker) add(severity Severity, f Finding) {
	stream, _ := c.connection.Stream(f.Stream)
	if stream.Optional {
		c.addOptional(severity, f)
		return
	}
	if severity == SeverityWarning && slices.Contains(c.connection.IgnoreWarnings, string(f.Code)) {
		return
	}
	// Waiting for a stream is what lets services be deployed in any order, strict or not.
	if c.connection.Strict && f.Code != CodeStreamAwaited {
		severity = SeverityError
	}
	f.Severity, f.Connection = severity, c.connection.Name
	if !slices.Contains(c.findings, f) {
		c.findings = append(c.findings, f)
	}
}

func (e entity) report(severity Severity, f Finding) {
	// A migration causes both for a while. They must not stop the boot of a replica that
	// would wait for the migration, or finish it.
	if (f.Code == CodeConsumerPaused || f.Code == CodeImmutableChange) && e.isMigrating() {
		return
	}
	f.Stream = e.Stream.Name
	if e.Consumer != nil {
		f.Consumer = e.Consumer.Durable
	}
	if f.Location == "" {
		f.Location = e.declaration().Location
	}
	if !e.dependsOnUnknown(f) {
		e.add(severity, f)
	}
}

func (e entity) fail(f Finding) { e.report(SeverityError, f) }
func (e entity) warn(f Finding) { e.report(SeverityWarning, f) }

// denied reports whether the entity could not be read, and so may well exist.
func (c *checker) denied(stream, consumer string) bool {
	return slices.ContainsFunc(c.snapshot.Denied, func(d plan.Denial) bool {
		return d.Stream == stream && d.Consumer == consumer && (d.Subscribe || strings.Contains(d.Subject, ".INFO."))
	})
}

func (c *checker) checkConnection() {
	for _, d := range c.snapshot.Denied {
		verb, grant := "publish", grantFor(d)
		if d.Subscribe {
			verb, d.Stream, d.Consumer = "subscribe", "", ""
		}
		c.add(SeverityError, Finding{
			Code: CodePermissionDenied, Stream: d.Stream, Consumer: d.Consumer,
			Problem: fmt.Sprintf("the NATS user may not %s to %s", verb, grant),
			Fix:     fmt.Sprintf("add %q to the user's %s permissions", grant, verb),
		})
	}
	if c.connection.AllowDestructiveMigration && c.connection.Management == plan.Manual {
		c.add(SeverityWarning, Finding{
			Code:    CodeMigrationIgnored,
			Problem: "allow_destructive_migration is set, but a Manual entity is never migrated",
			Fix:     "remove provisioning.allow_destructive_migration",
		})
	}
	for _, key := range c.connection.UnusedKeys {
		c.add(SeverityWarning, Finding{
			Code:    CodeConfigUnused,
			Problem: key + " has no effect: a topic's settings need a subscription or Publishes, and its keep needs Publishes",
			Fix:     "correct the token, add the topic to Publishes, or remove the key",
		})
	}
	for _, t := range c.targets() {
		c.checkTarget(t)
	}
}

// grantFor widens a denied subject that differs with each message or connection.
func grantFor(d plan.Denial) string {
	tokens := strings.Split(d.Subject, ".")
	switch {
	case strings.HasPrefix(d.Subject, "$JS.ACK.") && d.Consumer != "":
		return "$JS.ACK." + d.Stream + "." + d.Consumer + ".>"
	case d.Subscribe && len(tokens) > 2 && tokens[len(tokens)-1] == "*":
		return strings.Join(tokens[:len(tokens)-2], ".") + ".>"
	}
	return d.Subject
}

func (c *checker) checkDistinct(other string, snapshot plan.Snapshot) {
	if slices.ContainsFunc(snapshot.Identity, func(id string) bool { return slices.Contains(c.snapshot.Identity, id) }) {
		c.add(SeverityError, sameClusterAs(other, "the servers say so"))
	}
}

func sameClusterAs(other, evidence string) Finding {
	return Finding{
		Code:    CodeSameCluster,
		Problem: fmt.Sprintf("it reaches the same cluster as connection %s: %s", other, evidence),
		Fix:     "point one of them at its own cluster, or merge the two",
	}
}

// checkChange reports what provisioning cannot or may not write.
func (e entity) checkChange() {
	e.checkConflicts()
	why, otherwise := "", "set provisioning.allow_destructive_migration"
	if e.Obstacle != "" {
		why, otherwise = ", and it cannot be migrated: "+e.Obstacle, "drain and delete the "+e.Entity()+" for the service to recreate"
	}
	for _, f := range e.Fields {
		if f.Immutable && e.Action != plan.Migrated {
			e.fail(Finding{
				Code:    CodeImmutableChange,
				Problem: "the server cannot change " + f.Name + " in place" + why,
				Wanted:  natsconfig.Format(f.Name, f.Wanted), Found: natsconfig.Format(f.Name, f.Found),
				Fix: "state the value that the server has, or " + otherwise,
			})
		}
	}
	for _, f := range e.Drift {
		change := e.Change
		change.Action, change.Fields = plan.Updated, plan.Fields{f}
		e.warn(Finding{
			Code:    CodeConfigDrift,
			Problem: "the config states another " + f.Name + ", which is not the service's to write",
			Wanted:  natsconfig.Format(f.Name, f.Wanted), Found: natsconfig.Format(f.Name, f.Found),
			Fix: "state the value that the server has, or: " + e.advise(change),
		})
	}
}

func (e entity) isMigrating() bool {
	backup, ok := e.snapshot.Streams[wire.Backup(e.Stream.Name)]
	return ok && e.planned.Management == plan.Auto && rules.IsLive(backup.StreamInfo)
}

// checkBackup warns of a backup beside the stream that no migration will empty.
func (e entity) checkBackup() {
	name := wire.Backup(e.Stream.Name)
	_, hasBackup := e.snapshot.Streams[name]
	if hasBackup && !e.isMigrating() {
		e.warn(Finding{
			Code:    CodeMigrationBackup,
			Problem: name + " stands beside it and may hold undelivered messages",
			Fix:     "move what it holds, then: " + e.command("stream rm", []string{name}),
		})
	}
}

func (e entity) needsServer(version natsconfig.Version, feature string) {
	have := natsconfig.Version(e.snapshot.ServerMinor)
	if have.Below(version) {
		e.fail(Finding{
			Code:    CodeServerTooOld,
			Problem: fmt.Sprintf("%s needs nats-server %v", feature, version),
			Wanted:  version.String() + " or later", Found: have.String(),
			Fix: "upgrade the server, or do without " + feature,
		})
	}
}

func list(subjects []string) string {
	if len(subjects) == 0 {
		return "none"
	}
	return strings.Join(subjects, ", ")
}
