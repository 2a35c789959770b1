package plan

import (
	"slices"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
)

// Snapshot is the infrastructure behind one connection, as a server has it or as
// infrastructure code declares it. A plan is checked against one snapshot for each
// of its connections.
type Snapshot struct {
	// ServerMinor is 12 for nats-server 2.12, and 0 if the version is unknown.
	ServerMinor int
	// Topology says whether streams can be replicated.
	Topology Topology
	// Account holds the account's limits, and what all the replicas of its streams
	// reserve. It is nil if it could not be read, or if Auto has nothing to write.
	Account *natsjs.AccountInfo
	// Identity holds what the servers say of themselves. Two snapshots that have an
	// entry in common were read from the same cluster.
	Identity []string
	// Streams are keyed by name.
	Streams map[string]FoundStream
	// Consumers are keyed by the name of their stream.
	Consumers map[string][]FoundConsumer
	// Takers names, for each subject that a server was asked about, the streams
	// that store it. It is nil when Streams lists every stream.
	Takers map[string][]string
	// Denied lists what the service needs and its credentials do not allow.
	Denied []Denial

	// Gaps are the entities that code declares, but whose place is not known until
	// the code is applied.
	Gaps []Gap
	// Advise words a change as an edit of the code that the snapshot was read
	// from. If it is nil, or returns "", fixes are commands of the nats CLI.
	Advise func(Change) string
	// ByHand picks the fields of a change that applying the edited code would leave
	// as they are on an entity that exists. It may be nil.
	ByHand func(Change) Fields
	// Faults are what keeps the code from taking effect, whichever service needs it.
	Faults []Fault
}

// Consumer finds a consumer by its stream's name and its own.
func (s Snapshot) Consumer(stream, name string) (FoundConsumer, bool) {
	consumers := s.Consumers[stream]
	for i := range consumers {
		if consumers[i].Name == name {
			return consumers[i], true
		}
	}
	return FoundConsumer{}, false
}

// TakersOf names the streams that store some subject that matches pattern. It
// reports false if that is not known.
func (s Snapshot) TakersOf(pattern string) ([]string, bool) {
	if s.Takers != nil {
		names, known := s.Takers[pattern]
		return names, known
	}
	var names []string
	for name, stream := range s.Streams {
		if subject.AnyOverlap(stream.Config.Subjects, pattern) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, true
}

// Topology is the shape of a JetStream system.
type Topology int

const (
	// UnknownTopology is treated as a cluster. Infrastructure code does not tell the
	// topology, nor does a system behind a leaf node until it has a stream to ask about.
	UnknownTopology Topology = iota
	// SingleServer is a system that cannot replicate.
	SingleServer
	// Cluster is a system of several servers.
	Cluster
)

// FoundStream is a stream in a [Snapshot]. One that code declares has no state.
type FoundStream struct {
	natsjs.StreamInfo
	Declaration
	// Unreadable says that the credentials may not get its messages by sequence.
	Unreadable bool
	// Backlog is measured only if a change to the stream might delete messages.
	// While it is nil, all that the stream holds is taken to be needed.
	Backlog *Backlog
}

// IsClustered reports whether a server has said that the stream is on a cluster.
func (f FoundStream) IsClustered() bool {
	// A lone leaf node gives its own name as that of its cluster.
	return f.Cluster != nil && f.Cluster.Name != "" && f.Cluster.Name != f.Cluster.Leader
}

// Backlog is the part of a stream that somebody still needs: from the first message
// that a consumer has yet to handle, to the end. Where the server cannot give a
// figure exactly, it is an upper bound.
type Backlog struct {
	Msgs, Bytes uint64
	// MostOnASubject is the largest number of these messages that share a subject.
	MostOnASubject uint64
	// Age is the age of the oldest one that max_age applies to.
	Age time.Duration
	// Unclaimed says that some of them match the filters of no consumer.
	Unclaimed bool
}

// FoundConsumer is a consumer in a [Snapshot]. One that code declares has no state.
type FoundConsumer struct {
	natsjs.ConsumerInfo
	Declaration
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

// Gap is a declared entity that is in neither Streams nor Consumers, since its
// name, or its stream's, is not known.
type Gap struct {
	// Location is as in [Declaration].
	Location string
	// Stream and Consumer are the names that are known, if any.
	Stream, Consumer string
	// IsConsumer is false for a stream, and for what may turn out to be anything.
	IsConsumer bool
	// Declared is the consumer, if only the name of its stream is missing.
	Declared *FoundConsumer
	// Reason says why the name is not known.
	Reason string
}

// Denial is a subject that the credentials may not use.
type Denial struct {
	Subject string
	// Subscribe is false if it was publishing that was denied.
	Subscribe bool
	// Stream and Consumer name what it was needed for; both may be empty.
	Stream, Consumer string
}

// Fault is a way in which a server will not be, or is not, as code declares it.
type Fault struct {
	Cause FaultCause
	// Location, Stream and Consumer name the resource, as far as they are known.
	Location, Stream, Consumer string
	Problem                    string
	// Fix may be empty if Mend is set, which is then the change to make on the server.
	Fix  string
	Mend *Change
}

// FaultCause says why code does not take effect.
type FaultCause int

const (
	// Refused means that the apply would fail.
	Refused FaultCause = iota
	// Ignored means that the apply would pass over a value.
	Ignored
	// Pending means that the server differs from the code, and that an apply would mend it.
	Pending
)
