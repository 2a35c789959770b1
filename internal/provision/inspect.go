package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision/diff"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// probeTimeout is how long to wait for the denial of a request that may go unanswered.
const probeTimeout = 500 * time.Millisecond

// Inspect reads the part of a server's infrastructure that bears on c, and finds
// out whether nc may use it. It changes nothing and receives no message.
func Inspect(ctx context.Context, nc *nats.Conn, c plan.Connection) (plan.Snapshot, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return plan.Snapshot{}, err
	}
	defer l.Release()
	api := link.API{Link: l, Domain: c.Domain}
	return outwaitElection(ctx, func() (plan.Snapshot, error) { return observe(ctx, api, c, inspect) })
}

// inspect asks in rounds. The requests of a round run concurrently, and each round is
// drawn up from the answers to those before it, while no request is under way.
func inspect(ctx context.Context, api link.API, c plan.Connection) (plan.Snapshot, error) {
	in := &inspector{ctx: ctx, api: api, asked: map[string]bool{}, found: newSnapshot(ctx, api)}
	in.found.Takers = map[string][]string{}
	streams := diff.Streams(c)
	for _, s := range streams {
		in.askStream(s.Name(), &plan.Denial{Stream: s.Name()})
	}
	// The first round is a small one, so that missing credentials or an election
	// cost a few requests and not hundreds.
	in.run()
	for _, s := range streams {
		in.askAround(s)
	}
	for _, p := range c.Publications {
		if !p.Own && !p.IsCore() {
			in.askTakers(p.Subject)
		}
	}
	in.run()
	for _, s := range streams {
		in.askAboutConsumers(s)
	}
	for more := true; more; more = in.run() {
		in.askOrigins()
	}
	in.sortAnswers()
	in.found.Topology = topology(api, in.found.Streams)
	return in.found, in.err
}

// newSnapshot returns a snapshot that says which servers it is of, and has no entity yet.
func newSnapshot(ctx context.Context, api link.API) plan.Snapshot {
	snapshot := plan.Snapshot{
		ServerMinor: int(api.Version(ctx)),
		Identity:    []string{api.Domain + " " + api.Conn.ConnectedServerId()},
		Streams:     map[string]plan.FoundStream{},
		Consumers:   map[string][]plan.FoundConsumer{},
	}
	// A cluster's name alone does not identify it: Helm charts give every cluster the same one.
	cluster := api.Conn.ConnectedClusterName()
	if cluster != "" {
		for _, url := range api.Conn.Servers() {
			snapshot.Identity = append(snapshot.Identity, api.Domain+" "+cluster+" "+url)
		}
	}
	return snapshot
}

// inspector fills a snapshot. Its ask methods add requests to the next round.
type inspector struct {
	ctx context.Context
	api link.API
	// asked holds the names of the streams that were asked for.
	asked map[string]bool
	round []func() error
	// err is the first failure. After it, nothing more is asked.
	err error

	// mu guards found while a round runs.
	mu    sync.Mutex
	found plan.Snapshot
}

// run makes the requests of the next round, and reports whether there were any to make.
func (in *inspector) run() bool {
	round := in.round
	in.round = nil
	if in.err != nil || len(round) == 0 {
		return false
	}
	in.err = all(round)
	return true
}

// ask adds a request to the next round, and has record note its answer. If the service
// cannot do without the request, need says what for, and a denial is noted too.
func ask[T any](in *inspector, need *plan.Denial, request func() (T, error), record func(T)) {
	in.round = append(in.round, func() error {
		answer, err := request()
		denial, denied := errors.AsType[*link.DeniedError](err)
		in.mu.Lock()
		defer in.mu.Unlock()
		switch {
		case err == nil:
			record(answer)
		case denied && need != nil:
			in.found.Denied = append(in.found.Denied, plan.Denial{
				Subject: denial.Subject, Subscribe: denial.Subscribe, Stream: need.Stream, Consumer: need.Consumer,
			})
		case denied, link.IsNotFound(err), need == nil && errors.Is(err, link.ErrNoJetStream):
		default:
			return err
		}
		return nil
	})
}

func (in *inspector) askStream(name string, need *plan.Denial) {
	if in.asked[name] {
		return
	}
	in.asked[name] = true
	request := func() (*natsjs.StreamInfo, error) { return in.api.Stream(in.ctx, name) }
	ask(in, need, request, func(info *natsjs.StreamInfo) {
		in.found.Streams[name] = plan.FoundStream{StreamInfo: *info}
		// Nodes that advertise no URLs have only their streams in common.
		if info.Cluster != nil && info.Cluster.Name != "" {
			in.found.Identity = append(in.found.Identity, fmt.Sprint(in.api.Domain, " ", info.Cluster.Name, " ", name, " ", info.Created.UnixNano()))
		}
	})
}

// askAround asks for a stream's backup, for its consumers, and for whoever has the
// subjects that Auto would add to it.
func (in *inspector) askAround(s diff.Stream) {
	found, exists := in.found.Streams[s.Name()]
	if s.Role != plan.Bucket {
		in.askStream(wire.Backup(s.Name()), nil)
	}
	if s.Management == plan.Auto {
		for _, added := range subject.SetOf(found.Config.Subjects...).Uncovered(s.Config.Subjects) {
			in.askTakers(added)
		}
	}
	if s.Foreign {
		for _, missing := range subject.SetOf(found.Config.Subjects...).Uncovered(subject.Minimize(s.Handled)) {
			in.askTakers(missing)
		}
	}
	for _, sub := range s.Durables {
		in.askConsumer(s.Name(), sub.Consumer.Name())
	}
	if exists && len(s.Durables) > 0 {
		in.askReadable(s.Name())
	}
}

// askOrigins asks for the streams that those found so far mirror or source.
func (in *inspector) askOrigins() {
	for _, stream := range in.found.Streams {
		for _, source := range natsconfig.Origins(stream.Config) {
			if source.External == nil {
				in.askStream(source.Name, nil)
			}
		}
	}
}

func (in *inspector) askTakers(pattern string) {
	request := func() ([]string, error) { return in.api.StreamsFor(in.ctx, pattern) }
	ask(in, nil, request, func(names []string) { in.found.Takers[pattern] = names })
}

// askConsumer asks for a consumer, and whether the credentials may pull from it and ack.
func (in *inspector) askConsumer(stream, name string) {
	need := &plan.Denial{Stream: stream, Consumer: name}
	request := func() (*natsjs.ConsumerInfo, error) { return in.api.Consumer(in.ctx, stream, name) }
	ask(in, need, request, func(info *natsjs.ConsumerInfo) { in.addConsumer(stream, info) })

	// Neither probe has an effect. The pull is malformed, and the ack only asks for more
	// time for a sequence that no message has.
	in.askAllowed(need, "{", in.api.Subject("CONSUMER.MSG.NEXT."+stream+"."+name))
	longAck := "$JS.ACK._.account." + stream + "." + name + ".1.1.1.0.0" // the only form that some servers use
	in.askAllowed(need, "+WPI", wire.AckSubject(stream, name, math.MaxInt64/16), longAck)
}

// askAllowed notes the denial of the first subject, unless any of them is allowed.
func (in *inspector) askAllowed(need *plan.Denial, body string, subjects ...string) {
	probe := func() (struct{}, error) {
		var denial error
		for _, subject := range subjects {
			_, err := in.api.Request(in.ctx, &nats.Msg{Subject: subject, Data: []byte(body)}, probeTimeout)
			if !errors.Is(err, link.ErrDenied) {
				return struct{}{}, nil
			}
			denial = cmp.Or(denial, err)
		}
		return struct{}{}, denial
	}
	ask(in, need, probe, func(struct{}) {})
}

// askReadable asks whether the credentials may get the stream's messages by sequence.
func (in *inspector) askReadable(stream string) {
	isDenied := func() (bool, error) {
		_, err := in.api.Get(in.ctx, stream, link.Query{Sequence: math.MaxInt64})
		if errors.Is(err, link.ErrDenied) {
			return true, nil
		}
		return false, err
	}
	ask(in, nil, isDenied, func(denied bool) {
		found := in.found.Streams[stream]
		found.Unreadable = denied
		in.found.Streams[stream] = found
	})
}

// askAboutConsumers asks what depends on the consumers as they were found: who captures
// the advisory of a used-up message, and who else has the subjects that Auto would add.
func (in *inspector) askAboutConsumers(s diff.Stream) {
	stream, exists := in.found.Streams[s.Name()]
	if !exists {
		return
	}
	workqueue := stream.Config.Retention == natsjs.WorkQueuePolicy
	claimsSubjects, mayHaveLeftovers := false, false
	for _, sub := range s.Durables {
		live, exists := in.found.Consumer(s.Name(), sub.Consumer.Name())
		if (!exists || live.Config.MaxDeliver > 0) && (stream.Unreadable || !workqueue) {
			in.askTakers(wire.MaxDeliveries + s.Name() + "." + sub.Consumer.Name())
		}
		widens := !exists || !covers(natsconfig.Filters(live.Config), natsconfig.Filters(sub.Consumer.Config))
		claimsSubjects = claimsSubjects || widens && sub.Consumer.Management == plan.Auto
		// The subscription may have had another number of partitions, or a backfill.
		mayRepartition := sub.Policy.Order != nil || live.Delivered.Consumer == 0
		mayHaveLeftovers = mayHaveLeftovers || mayRepartition || live.Config.Metadata[wire.WidenedAt] != ""
	}
	mayHaveRivals := workqueue && claimsSubjects || !workqueue && mayHaveLeftovers && !s.EssentialsOnly
	if mayHaveRivals && stream.State.Consumers > len(in.found.Consumers[s.Name()]) {
		in.askRivals(s.Name())
	}
}

func (in *inspector) askRivals(stream string) {
	request := func() ([]*natsjs.ConsumerInfo, error) {
		infos, err := in.api.Consumers(in.ctx, stream)
		if errors.Is(err, link.ErrIncomplete) {
			// Another service's offline consumer must not hold up the boot. The server
			// refuses an overlap with it in any case.
			return infos, nil
		}
		return infos, err
	}
	ask(in, nil, request, func(infos []*natsjs.ConsumerInfo) {
		for _, info := range infos {
			in.addConsumer(stream, info)
		}
	})
}

func (in *inspector) addConsumer(stream string, info *natsjs.ConsumerInfo) {
	_, known := in.found.Consumer(stream, info.Name)
	if !known {
		in.found.Consumers[stream] = append(in.found.Consumers[stream], plan.FoundConsumer{ConsumerInfo: *info})
	}
}

// sortAnswers makes a report independent of the order in which the answers arrived.
func (in *inspector) sortAnswers() {
	slices.Sort(in.found.Identity)
	slices.SortFunc(in.found.Denied, func(a, b plan.Denial) int {
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Consumer, b.Consumer), cmp.Compare(a.Subject, b.Subject))
	})
	for _, consumers := range in.found.Consumers {
		slices.SortFunc(consumers, func(a, b plan.FoundConsumer) int { return cmp.Compare(a.Name, b.Name) })
	}
}

// covers reports whether every subject that matches one of inner matches one of outer.
func covers(outer, inner []string) bool {
	return len(subject.SetOf(outer...).Uncovered(inner)) == 0
}
