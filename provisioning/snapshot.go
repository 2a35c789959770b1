package provisioning

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
)

// Snapshot is the infrastructure behind one connection, as a server has it or
// as code declares it.
type Snapshot struct {
	// ServerMinor is 12 for nats-server 2.12, and 0 if the version is unknown.
	ServerMinor int
	// Topology says whether streams can be replicated.
	Topology Topology
	// Account holds the account's limits, and what all the replicas of its streams
	// reserve. It is nil if it could not be read, or if Auto has nothing to write.
	Account *natsjs.AccountInfo
	// Identity holds what the servers say of themselves. Two snapshots that
	// share an entry are of one cluster.
	Identity []string
	// Streams are keyed by name.
	Streams map[string]FoundStream
	// Consumers are keyed by the name of their stream.
	Consumers map[string][]FoundConsumer
	// Takers names, for each subject that a server was asked about, the streams
	// that take it. It is nil when Streams lists every stream.
	Takers map[string][]string
	// Denied lists what the service needs and its credentials do not allow.
	Denied []Denial

	// Gaps are what code declares that cannot be placed until it is
	// applied, such as a consumer whose stream is not known.
	Gaps []Gap
	// Advise words a change as an edit of the code that the snapshot was read
	// from. If it is nil, or returns "", fixes are commands of the nats CLI.
	Advise func(Change) string
}

// Topology is the shape of a JetStream system.
type Topology int

const (
	// UnknownTopology is that of infrastructure code, and of a system behind a leaf
	// node until it has one of the service's streams. It is taken for a cluster.
	UnknownTopology Topology = iota
	// SingleServer is a system that cannot replicate.
	SingleServer
	// Cluster is a system of several servers.
	Cluster
)

// Gap is a declared entity that is in neither Streams nor Consumers, since its
// name, or its stream's, is not known.
type Gap struct {
	Location string
	// Stream and Consumer are the names that are known, if any. A gap with
	// IsConsumer unset may be a stream, or anything at all.
	Stream, Consumer string
	IsConsumer       bool
	Reason           string
}

// Declaration is what infrastructure code says of an entity besides its config.
// It is zero for an entity that was read from a server.
type Declaration struct {
	// Location is a Terraform address, or a file and line.
	Location string
	// Unknown names the fields, as the API does, whose values are not known yet.
	Unknown []string
	// Written names the fields that the code states. It is nil if the source
	// does not tell them from defaults.
	Written []string
	// Destruction says how applying the code would delete the entity as it is
	// today, such as "replaced, because storage changes". It is usually empty.
	Destruction string
}

// FoundStream is a stream in a [Snapshot]. One that code declares has no state.
type FoundStream struct {
	natsjs.StreamInfo
	Declaration
	// Unreadable says that the credentials may not get its messages by sequence.
	Unreadable bool
	// Backlog is nil unless a change to the stream made it worth finding out. All
	// that the stream holds is then taken to be needed.
	Backlog *Backlog
}

// IsClustered reports whether a server has said that the stream is on a cluster.
func (f FoundStream) IsClustered() bool {
	// A lone leaf node gives its own name for that of its cluster.
	return f.Cluster != nil && f.Cluster.Name != "" && f.Cluster.Name != f.Cluster.Leader
}

// FoundConsumer is a consumer in a [Snapshot]. One that code declares has no state.
type FoundConsumer struct {
	natsjs.ConsumerInfo
	Declaration
}

// Denial is a subject that the credentials lack.
type Denial struct {
	Subject string
	// Subscribe is false if it was publishing that was denied.
	Subscribe bool
	// Stream and Consumer name what it was needed for; both may be empty.
	Stream, Consumer string
}

// Consumer finds a consumer by its stream's name and its own.
func (s Snapshot) Consumer(stream, name string) (FoundConsumer, bool) {
	for _, c := range s.Consumers[stream] {
		if c.Name == name {
			return c, true
		}
	}
	return FoundConsumer{}, false
}

// TakersOf names the streams that have a subject overlapping pattern. It reports
// false if that is not known.
func (s Snapshot) TakersOf(pattern string) ([]string, bool) {
	if s.Takers != nil {
		names, known := s.Takers[pattern]
		return names, known
	}
	var names []string
	for name, stream := range s.Streams {
		if _, _, ok := subject.FirstOverlap(stream.Config.Subjects, []string{pattern}); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, true
}
