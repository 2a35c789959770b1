package binder

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// Check judges each connection of plan that has a snapshot, keyed by its name.
// An Auto entity is judged as it will be once the service has provisioned it.
func Check(plan provisioning.Plan, snapshots map[string]provisioning.Snapshot) Report {
	var findings []Finding
	for i, connection := range plan.Connections {
		snapshot, ok := snapshots[connection.Name]
		if !ok {
			continue
		}
		c := newChecker(plan, connection, snapshot)
		c.checkAll()
		for _, earlier := range plan.Connections[:i] {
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
	plan       provisioning.Plan
	connection provisioning.Connection
	snapshot   provisioning.Snapshot
	changes    []provisioning.Change
	// streams holds each stream's config as it will be after provisioning.
	streams  map[string]natsjs.StreamConfig
	findings []Finding
}

func newChecker(plan provisioning.Plan, connection provisioning.Connection, snapshot provisioning.Snapshot) *checker {
	c := &checker{
		plan: plan, connection: connection, snapshot: snapshot,
		changes: provisioning.Diff(connection, snapshot),
		streams: map[string]natsjs.StreamConfig{},
	}
	for name, found := range snapshot.Streams {
		c.streams[name] = found.Config
	}
	for _, change := range c.changes {
		if change.Consumer == nil && change.Action != provisioning.Bound && !c.denied(change.Stream.Name, "") {
			c.streams[change.Stream.Name] = change.Stream
		}
	}
	return c
}

// entity is a stream or a consumer under check.
type entity struct {
	*checker
	provisioning.Change
	planned provisioning.Stream
}

func (c *checker) checkAll() {
	c.checkConnection()
	changes := c.changes
	for _, planned := range c.connection.Streams {
		entity{c, changes[0], planned}.checkDeclared(entity.checkStream)
		entity{c, changes[0], planned}.checkLeftover()
		if changes = changes[1:]; planned.Consumer != nil {
			entity{c, changes[0], planned}.checkDeclared(entity.checkConsumer)
			changes = changes[1:]
		}
	}
}

func (c *checker) add(severity Severity, f Finding) {
	if severity == SeverityWarning && slices.Contains(c.connection.IgnoreWarnings, string(f.Code)) {
		return
	}
	if f.Severity, f.Connection = severity, c.connection.Name; c.connection.Strict {
		f.Severity = SeverityError
	}
	if !slices.Contains(c.findings, f) {
		c.findings = append(c.findings, f)
	}
}

func (e entity) report(severity Severity, f Finding) {
	// Neither may keep a replica from waiting for a migration, or from finishing it.
	if (f.Code == consumerPaused || f.Code == immutableChange) && e.isMigrating() {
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
	return slices.ContainsFunc(c.snapshot.Denied, func(d provisioning.Denial) bool {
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
			Code: permissionDenied, Stream: d.Stream, Consumer: d.Consumer,
			Problem: fmt.Sprintf("the NATS user may not %s to %s", verb, grant),
			Fix:     fmt.Sprintf("add %q to the user's %s permissions", grant, verb),
		})
	}
	if c.connection.AllowDestructiveMigration && c.connection.Management == provisioning.Manual {
		c.add(SeverityWarning, Finding{
			Code:    migrationIgnored,
			Problem: "allow_destructive_migration is set, but a Manual entity is never migrated",
			Fix:     "remove provisioning.allow_destructive_migration",
		})
	}
	for _, t := range c.connection.Targets {
		c.checkTarget(t)
	}
}

// grantFor widens a denied subject that differs with each message or connection.
func grantFor(d provisioning.Denial) string {
	switch tokens := strings.Split(d.Subject, "."); {
	case strings.HasPrefix(d.Subject, "$JS.ACK.") && d.Consumer != "":
		return "$JS.ACK." + d.Stream + "." + d.Consumer + ".>"
	case d.Subscribe && len(tokens) > 2 && tokens[len(tokens)-1] == "*":
		return strings.Join(tokens[:len(tokens)-2], ".") + ".>"
	}
	return d.Subject
}

func (c *checker) checkDistinct(other string, snapshot provisioning.Snapshot) {
	if slices.ContainsFunc(snapshot.Identity, func(id string) bool { return slices.Contains(c.snapshot.Identity, id) }) {
		c.add(SeverityError, sameClusterAs(other, "the servers say so"))
	}
}

func sameClusterAs(other, evidence string) Finding {
	return Finding{
		Code:    sameCluster,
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
		if f.Immutable && e.Action != provisioning.Migrated {
			e.fail(Finding{
				Code:    immutableChange,
				Problem: "the server cannot change " + f.Name + " in place" + why,
				Wanted:  natsconfig.Format(f.Name, f.Wanted), Found: natsconfig.Format(f.Name, f.Found),
				Fix: "state the value that the server has, or " + otherwise,
			})
		}
	}
	for _, f := range e.Drift {
		change := e.Change
		change.Action, change.Fields = provisioning.Updated, []provisioning.Field{f}
		e.warn(Finding{
			Code:    configDrift,
			Problem: "the config states another " + f.Name + ", which is not the service's to write",
			Wanted:  natsconfig.Format(f.Name, f.Wanted), Found: natsconfig.Format(f.Name, f.Found),
			Fix: "state the value that the server has, or: " + e.advise(change),
		})
	}
}

func (e entity) isMigrating() bool {
	backup, ok := e.snapshot.Streams[wire.Backup(e.Stream.Name)]
	return ok && e.planned.Management == provisioning.Auto && migrate.IsLive(backup.StreamInfo)
}

// checkLeftover warns of a backup beside an Auto stream that no migration will empty.
func (e entity) checkLeftover() {
	name := wire.Backup(e.Stream.Name)
	if _, ok := e.snapshot.Streams[name]; ok && e.planned.Management == provisioning.Auto && !e.isMigrating() {
		e.warn(Finding{
			Code:    migrationBackup,
			Problem: name + " stands beside it and may hold undelivered messages",
			Fix:     "move what it holds, then: " + e.command("stream rm", []string{name}),
		})
	}
}

func (e entity) needsServer(version natsconfig.Version, feature string) {
	if have := natsconfig.Version(e.snapshot.ServerMinor); have.Below(version) {
		e.fail(Finding{
			Code:    serverTooOld,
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
