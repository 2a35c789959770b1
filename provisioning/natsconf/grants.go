package natsconf

import (
	"cmp"
	"slices"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/scheduling"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

// Options narrow the permissions by what a plan does not know. The zero value works.
type Options struct {
	// Callers names the services that call this one in JetStream mode, since each
	// is answered on a subject that starts with its name. Without any, a service
	// that handles such commands may publish to every subject of two tokens.
	Callers []string
}

// PermissionsFor returns what the service's user needs on one of the plan's
// connections: to bind to its Manual entities, to provision its Auto ones, to
// consume, and to send what its config declares under targets.
func PermissionsFor(plan provisioning.Plan, c provisioning.Connection, opts Options) Permissions {
	g := grants{service: plan.Service, connection: c, callers: opts.Callers}
	g.subscribe(cmp.Or(c.InboxPrefix, "_INBOX") + ".>")
	if c.Domain != "" || slices.ContainsFunc(c.Streams, provisions) {
		g.api("INFO") // a domain's server version, or the account's limits
	}
	if len(c.Targets) > 0 || slices.ContainsFunc(c.Streams, provisions) {
		g.api("STREAM.NAMES") // which stream takes a subject
	}
	if slices.ContainsFunc(c.Streams, func(s provisioning.Stream) bool { return s.Management == provisioning.Auto }) {
		g.api("STREAM.LIST") // how much of the account's storage the replicas take
	}
	for _, s := range c.Streams {
		g.stream(s)
	}
	for _, t := range c.Targets {
		g.target(t)
	}
	if len(c.Commands) > 0 {
		g.subscribe(c.CommandSubject + " " + c.CommandQueue)
		g.Responses = true
	}
	if c.Leftovers != nil {
		g.read(c.Leftovers.Stream)
		g.publish(c.Leftovers.Holders)
	}
	g.Publish = subject.Minimize(g.Publish)
	g.Subscribe = slices.Compact(slices.Sorted(slices.Values(g.Subscribe)))
	return g.Permissions
}

func provisions(s provisioning.Stream) bool {
	return s.Management == provisioning.Auto || s.Consumer != nil && s.Consumer.Management == provisioning.Auto
}

type grants struct {
	Permissions
	service    string
	connection provisioning.Connection
	callers    []string
}

func (g *grants) publish(subjects ...string) { g.Publish = append(g.Publish, subjects...) }
func (g *grants) subscribe(subject string)   { g.Subscribe = append(g.Subscribe, subject) }

// api grants endpoints of the JetStream API. A server inside the domain takes
// the domain out of the subject before it checks; one outside does not.
func (g *grants) api(endpoints ...string) {
	for _, endpoint := range endpoints {
		g.publish(link.API{}.Subject(endpoint), link.API{Domain: g.connection.Domain}.Subject(endpoint))
	}
}

// read grants the reading of single messages. Behind a leaf link that takes a
// direct get, since the usual reply is in base64 and can be too large for the link.
func (g *grants) read(stream string) {
	g.api("STREAM.MSG.GET."+stream, "DIRECT.GET."+stream, "STREAM.INFO."+stream)
}

func (g *grants) stream(s provisioning.Stream) {
	name := s.Name()
	g.api("STREAM.INFO." + name)
	if s.Management == provisioning.Auto {
		g.api("STREAM.CREATE."+name, "STREAM.UPDATE."+name)
		// To tell whether a lower limit would delete anything that is still needed.
		g.read(name)
		g.api("CONSUMER.LIST." + name)
	}
	if s.Kind == provisioning.KindRegistry {
		g.registry(s)
		return
	}
	if s.Kind == provisioning.KindCapture || s.Kind == provisioning.KindCases || s.Kind == provisioning.KindAudit {
		g.desk(s)
		return
	}
	g.api("STREAM.INFO." + wire.Backup(name))
	if s.Consumer != nil {
		g.consumer(s)
	}
	if len(s.OrderedFilters) > 0 {
		g.orderedConsumer(s)
	}
	if s.Management == provisioning.Auto && s.Config.Metadata[wire.Keep] != "" {
		g.trimming(s)
	}
	if g.mayMigrate(s) {
		g.migration(name)
	}
	switch s.Kind {
	case provisioning.KindSchedule: // the server publishes the ticks
		g.publish(s.Holders)
		return
	case provisioning.KindDLQ:
		g.read(name) // whether a duplicate is really there
	case provisioning.KindCommand:
		g.replies()
	}
	g.send(s.Kind, s.Sent)
	if s.Scheduling && s.Consumer != nil {
		g.oneShots(s.Prefix, s.Holders, s.Handled) // to re-arm those that fell due while the storage was full
	}
	if s.Scheduling && len(s.Sent) > 0 {
		g.oneShots(s.Prefix, s.Holders, s.Sent)
		if s.Management == provisioning.Manual || !s.Config.AllowMsgTTL {
			g.cancelWithoutTTL(s.Holders)
		}
	}
}

func (g *grants) registry(s provisioning.Stream) {
	for _, key := range s.Sent {
		if g.publish(key); g.connection.Domain != "" {
			g.publish(link.API{Domain: g.connection.Domain}.Subject(key))
		}
	}
}

// desk grants the reading of every stream, since a failure can be in any.
func (g *grants) desk(s provisioning.Stream) {
	g.api("STREAM.NAMES", "STREAM.LIST", "CONSUMER.LIST.*")
	g.read("*")
	if s.Kind != provisioning.KindCapture { // the server publishes the advisories
		g.publish(s.Sent...)
	}
	if s.Kind != provisioning.KindAudit { // a purge deletes the case's status and advisories
		g.api("STREAM.MSG.DELETE." + s.Name())
	}
}

// trimming grants the removal of what every consumer of a log has handled.
// The reads that prove it are those of any Auto stream.
func (g *grants) trimming(s provisioning.Stream) {
	g.api("STREAM.PURGE." + s.Name())
	// A purge would take the holders of schedules, which any service may turn on.
	if s.Holders != "" {
		g.api("STREAM.MSG.DELETE." + s.Name())
	}
}

func (g *grants) consumer(s provisioning.Stream) {
	name := s.Name() + "." + s.Consumer.Name()
	g.api("CONSUMER.INFO."+name, "CONSUMER.MSG.NEXT."+name)
	g.read(s.Name())
	g.publish("$JS.ACK."+name+".>", "$JS.ACK.*.*."+name+".>") // the form depends on the server and the domain
	g.api("CONSUMER.LIST." + s.Name())                        // to name the consumer that holds a stream back, or a rival for its subjects
	g.subscribe(wire.MaxDeliveries + name + " " + s.Consumer.Name())
	if s.Consumer.Management == provisioning.Manual {
		return
	}
	if g.connection.PruneFilters {
		g.createConsumer(name, natsconfig.Filters(s.Consumer.Config))
	} else { // it keeps the filters of earlier versions, so may have one or several
		g.api("CONSUMER.CREATE."+name, "CONSUMER.CREATE."+name+".>")
	}
	if s.Config.Retention == natsjs.WorkQueuePolicy {
		g.api("CONSUMER.RESET." + name) // to go back for what a new filter matches
	}
}

// createConsumer grants a request whose subject ends with the filter, if there is just one.
func (g *grants) createConsumer(name string, filters []string) {
	if len(filters) == 1 {
		name += "." + filters[0]
	}
	g.api("CONSUMER.CREATE." + name)
}

func (g *grants) orderedConsumer(s provisioning.Stream) {
	name := s.Name() + ".*" // each has a name of its own
	g.createConsumer(name, s.OrderedFilters)
	g.api("CONSUMER.MSG.NEXT." + name)
	if s.Management == provisioning.Auto {
		g.api("CONSUMER.DELETE." + name)
	}
}

func (g *grants) mayMigrate(s provisioning.Stream) bool {
	return g.connection.AllowDestructiveMigration && s.Management == provisioning.Auto &&
		s.Kind != provisioning.KindBroadcast && (s.Consumer == nil || s.Consumer.Management == provisioning.Auto)
}

// migration grants the rebuilding of a stream with all its consumers.
func (g *grants) migration(stream string) {
	backup, trial := wire.Backup(stream), stream+"__migration_trial"
	for _, verb := range []string{"SNAPSHOT", "RESTORE", "DELETE", "PURGE"} {
		g.api("STREAM." + verb + "." + stream)
	}
	for _, verb := range []string{"CREATE", "DELETE", "PURGE"} {
		g.api("STREAM." + verb + "." + backup)
	}
	g.read(backup)
	for _, verb := range []string{"INFO", "PAUSE", "DELETE"} {
		g.api("CONSUMER." + verb + "." + stream + ".*")
	}
	g.api("CONSUMER.LIST."+stream, "CONSUMER.CREATE."+stream+".>")
	g.api("STREAM.CREATE."+trial, "STREAM.DELETE."+trial, "CONSUMER.CREATE."+trial+".>")
	g.publish(backup+".>", "$JS.SNAPSHOT.ACK."+stream+".>", "$JS.SNAPSHOT.RESTORE."+stream+".*")
	g.subscribe(backup + ".performer") // other replicas ask whether it is alive
	g.Responses = true
}

func (g *grants) replies() {
	if len(g.callers) == 0 {
		g.publish("*.*")
	}
	for _, caller := range g.callers {
		g.publish(wire.Identity(caller) + ".*")
	}
}

func (g *grants) target(t provisioning.Target) {
	switch {
	case t.Kind == provisioning.KindDLQ:
		g.api("STREAM.MSG.DELETE." + t.Stream)
	case t.Core, t.Prefix == "": // a desk sends no command of its own, so awaits no reply
		g.publish(t.Subjects...)
	case t.Holders == "":
		g.send(t.Kind, t.Subjects)
	case t.Kind == provisioning.KindSchedule:
		g.publish(strings.TrimSuffix(t.Holders, ">") + scheduling.Dynamic + ">")
		g.cancelWithoutTTL(t.Holders)
		g.read(t.Stream)
	default:
		g.send(t.Kind, t.Subjects)
		g.oneShots(t.Prefix, t.Holders, t.Subjects)
		g.cancelWithoutTTL(t.Holders)
		g.api("STREAM.INFO." + t.Stream) // whether it would keep a schedule, and the server's clock
	}
}

// send grants publishing to a stream.
func (g *grants) send(kind provisioning.Kind, subjects []string) {
	g.publish(subjects...)
	if kind == provisioning.KindCommand && len(subjects) > 0 {
		g.subscribe(wire.Identity(g.service) + ".*")
	}
}

// oneShots grants the holders of messages that are sent for later: each has the
// message's pattern and one more token.
func (g *grants) oneShots(prefix, holders string, subjects []string) {
	for _, sent := range subjects {
		held := strings.TrimSuffix(holders, ">") + strings.TrimPrefix(sent, prefix)
		if start, open := strings.CutSuffix(held, ">"); open {
			g.publish(start + "*.>")
		} else {
			g.publish(held + ".*")
		}
	}
}

// cancelWithoutTTL grants the way to end a schedule on a stream that lacks allow_msg_ttl.
func (g *grants) cancelWithoutTTL(holders string) {
	g.publish(strings.TrimSuffix(holders, ">") + "_cancel")
}
