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
	"github.com/jetbind/jetbind/provisioning/plan"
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
func PermissionsFor(p plan.Plan, c plan.Connection, opts Options) Permissions {
	g := grants{service: p.Service, connection: c, callers: opts.Callers}
	g.subscribe(cmp.Or(c.InboxPrefix, "_INBOX") + ".>")
	if c.Domain != "" {
		g.api("INFO") // The server's version is that of the domain, not of the one that we dialled.
	}
	for _, s := range c.Streams {
		g.stream(s)
	}
	for _, s := range c.Subscriptions {
		g.subscription(s)
	}
	for _, sent := range c.Publications {
		g.publication(sent)
	}
	for _, stream := range c.Purges {
		g.api("STREAM.MSG.DELETE." + stream)
	}
	for stream, consumers := range c.Replays {
		counter := stream + "." + wire.ReplayCounter
		g.api("INFO", "CONSUMER.CREATE."+counter, "CONSUMER.DELETE."+counter)
		for _, name := range consumers {
			g.api("CONSUMER.INFO."+stream+"."+name, "CONSUMER.RESET."+stream+"."+name)
		}
	}
	if c.Leftovers != nil {
		g.read(c.Leftovers.Stream)
		g.publish(c.Leftovers.Holders)
	}
	g.Publish = subject.Minimize(g.Publish)
	g.Subscribe = slices.Compact(slices.Sorted(slices.Values(g.Subscribe)))
	return g.Permissions
}

// grants collects the permissions of one connection.
type grants struct {
	Permissions
	service    string
	connection plan.Connection
	callers    []string
}

func (g *grants) publish(subjects ...string) { g.Publish = append(g.Publish, subjects...) }
func (g *grants) subscribe(subject string)   { g.Subscribe = append(g.Subscribe, subject) }

// api grants endpoints of the JetStream API, both with and without the domain. A
// server inside the domain takes it out of the subject before it checks permissions.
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

// provisioning grants what Auto reads before it writes anything: the account's
// limits, and which stream takes a subject.
func (g *grants) provisioning() { g.api("INFO", "STREAM.NAMES") }

func (g *grants) stream(s plan.Stream) {
	g.api("STREAM.INFO." + s.Name())
	if s.Management == plan.Auto {
		g.ownStream(s)
	}
	if s.Foreign {
		g.api("STREAM.NAMES") // If the stream is missing, the boot asks which one has its subjects.
	}
	switch s.Role {
	case plan.Bucket:
		if s.Retention > 0 { // A key is read with the one request or the other, as the bucket allows.
			g.api("DIRECT.GET."+s.Name()+".>", "STREAM.MSG.GET."+s.Name())
		}
		return
	case plan.Records: // A desk reads every stream, since a failure can be in any.
		g.api("STREAM.NAMES", "STREAM.LIST", "CONSUMER.LIST.*")
		g.read("*")
		g.roster("*", "*") // Its lag page asks the replicas which partitions they hold.
		return
	}
	if s.Serves(plan.DeadLetters) {
		g.read(s.Name()) // A letter that is refused as a duplicate must really be there.
	}
	g.api("STREAM.INFO." + wire.Backup(s.Name()))
	if g.mayMigrate(s) {
		g.migration(s.Name())
	}
}

func (g *grants) ownStream(s plan.Stream) {
	name := s.Name()
	g.provisioning()
	g.api("STREAM.CREATE."+name, "STREAM.UPDATE."+name)
	// The list of streams shows how much of the account's storage their replicas take.
	g.api("STREAM.LIST")
	// These reads tell which messages are still needed, before a limit is lowered or a log trimmed.
	g.read(name)
	g.api("CONSUMER.LIST." + name)
	if s.Config.Metadata[wire.Keep] == "" {
		return
	}
	g.api("STREAM.PURGE." + name)
	// A purge would take the holders of schedules too, and any service may turn schedules on.
	if s.Shared || s.Scheduling() {
		g.api("STREAM.MSG.DELETE." + name)
	}
}

func (g *grants) mayMigrate(s plan.Stream) bool {
	isBound := func(s plan.Subscription) bool { return s.Consumer != nil && s.Consumer.Management == plan.Manual }
	return g.connection.AllowDestructiveMigration && s.Management == plan.Auto && !s.Shared &&
		!slices.ContainsFunc(g.connection.SubscriptionsOn(s.Name()), isBound)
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
	// Other replicas ask the one that migrates whether it is still alive.
	g.subscribe(backup + ".performer")
	g.Responses = true
}

func (g *grants) subscription(s plan.Subscription) {
	stream, _ := g.connection.Stream(s.Stream)
	switch {
	case s.Group != nil:
		g.subscribe(s.Group.Subject + " " + s.Group.Name)
		g.Responses = true
	case s.Reader != nil:
		g.reader(*s.Reader, stream)
	default:
		g.consumer(*s.Consumer, stream)
		if s.MayBackfill() && stream.Config.Retention != natsjs.WorkQueuePolicy {
			g.backfills(s)
		}
		if s.Policy.Replies {
			g.replies()
		}
		if s.Policy.Order != nil {
			g.handovers(s.Stream, s.Consumer.Name())
		}
	}
	switch {
	case s.Policy.Ticks:
		g.publish(s.Holders)
	case slices.Contains(stream.Holders, s.Holders):
		// The service sets again the schedules that fell due while the storage was full.
		g.holders(s.Prefix, s.Holders, s.Subjects()...)
	}
}

func (g *grants) consumer(c plan.Consumer, stream plan.Stream) {
	name := stream.Name() + "." + c.Name()
	g.api("CONSUMER.INFO."+name, "CONSUMER.MSG.NEXT."+name)
	g.read(stream.Name())
	// The form of an ack's subject depends on the server and the domain.
	g.publish("$JS.ACK."+name+".>", "$JS.ACK.*.*."+name+".>")
	// The list names the consumer that holds a stream back, or a rival for the same subjects.
	g.api("CONSUMER.LIST." + stream.Name())
	g.subscribe(wire.MaxDeliveries + name + " " + c.Name())
	if c.Management == plan.Manual {
		return
	}
	g.provisioning()
	if g.connection.PruneFilters {
		g.createConsumer(name, c.Config)
	} else { // It keeps the filters of earlier versions, so it may have one or several.
		g.api("CONSUMER.CREATE."+name, "CONSUMER.CREATE."+name+".>")
	}
	if stream.Config.Retention == natsjs.WorkQueuePolicy {
		g.api("CONSUMER.RESET." + name) // A reset goes back for what a new filter matches.
	}
}

// handovers grants what the replicas that keep order need to pass a partition on.
func (g *grants) handovers(stream, consumer string) {
	g.api("CONSUMER.UNPIN." + stream + "." + consumer)
	g.roster(stream, consumer)
}

// roster grants the subject on which those replicas say what they work on.
func (g *grants) roster(stream, consumer string) {
	g.publish(wire.RosterSubject(stream, consumer))
	g.subscribe(wire.RosterSubject(stream, consumer))
}

// backfills grants the temporary consumers through which an added handler catches up.
func (g *grants) backfills(s plan.Subscription) {
	for _, consumer := range wire.BackfillNames(s.Consumer.Name()) {
		name := s.Stream + "." + consumer
		g.api("CONSUMER.CREATE."+name, "CONSUMER.INFO."+name, "CONSUMER.MSG.NEXT."+name, "CONSUMER.DELETE."+name)
		g.publish("$JS.ACK."+name+".>", "$JS.ACK.*.*."+name+".>")
	}
}

// createConsumer grants a request whose subject ends with the filter, if there is just one.
func (g *grants) createConsumer(name string, config natsjs.ConsumerConfig) {
	filters := natsconfig.Filters(config)
	if len(filters) == 1 {
		name += "." + filters[0]
	}
	g.api("CONSUMER.CREATE." + name)
}

func (g *grants) reader(r plan.Reader, stream plan.Stream) {
	name := stream.Name() + ".*" // Each replica's consumer has a name of its own.
	g.createConsumer(name, r.Config)
	g.api("CONSUMER.MSG.NEXT." + name)
	if stream.Management == plan.Auto {
		g.api("CONSUMER.DELETE." + name)
	}
}

// replies grants the answers to stored commands, which go to a subject of the caller's.
func (g *grants) replies() {
	if len(g.callers) == 0 {
		g.publish("*.*")
	}
	for _, caller := range g.callers {
		g.publish(wire.Identity(caller) + ".*")
	}
}

func (g *grants) publication(p plan.Publication) {
	stream, _ := g.connection.Stream(p.Stream)
	if !p.Own {
		g.api("STREAM.NAMES") // The boot asks which stream takes the subject.
	}
	if p.Ticks {
		g.publish(holderPrefix(p.Holders) + scheduling.Dynamic + ">")
		g.cancel(p.Holders)
		g.read(p.Stream)
		return
	}
	g.publish(p.Subject)
	if stream.Role == plan.Bucket && g.connection.Domain != "" {
		g.publish(link.API{Domain: g.connection.Domain}.Subject(p.Subject))
	}
	if p.Replies && p.Stream != "" {
		g.subscribe(wire.Identity(g.service) + ".*")
	}
	if p.Holders == "" || p.Own && !slices.Contains(stream.Holders, p.Holders) {
		return
	}
	g.holders(p.Prefix, p.Holders, p.Subject)
	// The stream's info tells whether it would keep a schedule, and the server's time.
	g.api("STREAM.INFO." + p.Stream)
	g.cancel(p.Holders)
}

// holders grants the holders of messages that are sent for later. The subject of
// each has the message's pattern and one more token.
func (g *grants) holders(prefix, holders string, subjects ...string) {
	for _, sent := range subjects {
		held := holderPrefix(holders) + strings.TrimPrefix(sent, prefix)
		start, isOpen := strings.CutSuffix(held, ">")
		if isOpen {
			g.publish(start + "*.>")
		} else {
			g.publish(held + ".*")
		}
	}
}

// cancel grants the way to end a schedule.
func (g *grants) cancel(holders string) { g.publish(holderPrefix(holders) + "_cancel") }

func holderPrefix(holders string) string { return strings.TrimSuffix(holders, ">") }
