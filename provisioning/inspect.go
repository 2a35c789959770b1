package provisioning

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// electionPatience is how long a cluster may be without a leader before that is
// an error.
const electionPatience = 20 * time.Second

// Inspect reads the part of a server's infrastructure that bears on c, and finds
// out whether nc may use it. It changes nothing and receives no message.
func Inspect(ctx context.Context, nc *nats.Conn, c Connection) (Snapshot, error) {
	l, err := link.Acquire(nc)
	if err != nil {
		return Snapshot{}, err
	}
	defer l.Release()
	api := link.API{Link: l, Domain: c.Domain}
	var snapshot Snapshot
	err = outwaitElection(ctx, func() error {
		snapshot, err = observe(ctx, api, c, func() (Snapshot, error) {
			in := newInspector(ctx, api)
			in.connection(c)
			in.Topology = topology(api, in.Streams)
			return in.Snapshot, in.err
		})
		return err
	})
	return snapshot, err
}

// observe calls read for the entities. If Auto has something to write, it adds
// what that must be judged by: the account's limits, and the backlogs.
func observe(ctx context.Context, api link.API, c Connection, read func() (Snapshot, error)) (Snapshot, error) {
	snapshot, err := read()
	if err != nil || !slices.ContainsFunc(Diff(c, snapshot), Change.writes) {
		return snapshot, err
	}
	account, err := readAccount(ctx, api)
	if err != nil && (c.PreflightStorageCheck || !errors.Is(err, link.ErrDenied)) {
		return snapshot, fmt.Errorf("read the account's limits: %w", err)
	}
	// The entities must be read after the account, or a stream that another replica
	// creates in between would count both as reserved and as still to be created.
	if snapshot, err = read(); err != nil {
		return snapshot, err
	}
	snapshot.Account = account
	return snapshot, snapshot.measure(ctx, api, c)
}

// topology goes by a stream if there is one, as JetStream may be behind a leaf node.
func topology(api link.API, streams map[string]FoundStream) Topology {
	for _, stream := range streams {
		if stream.IsClustered() {
			return Cluster
		}
	}
	hasJetStream, _ := api.Conn.ConnectedServerJetStream()
	switch isLocal := hasJetStream && (api.Domain == "" || api.Domain == api.Conn.ConnectedDomain()); {
	case len(streams) > 0:
		return SingleServer
	case !isLocal:
		return UnknownTopology
	case api.Conn.ConnectedClusterName() == "":
		return SingleServer
	}
	return Cluster
}

func outwaitElection(ctx context.Context, try func() error) error {
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	for began := time.Now(); ; {
		err := try()
		if !link.IsTransient(err) || errors.Is(err, link.ErrDisconnected) || time.Since(began) > electionPatience {
			return err
		}
		if !delay.Wait(ctx) {
			return fmt.Errorf("%w; the last try met: %w", ctx.Err(), err)
		}
	}
}

// inspector fills a snapshot. After its first error it asks nothing more.
type inspector struct {
	Snapshot
	ctx   context.Context
	api   link.API
	asked map[string]bool
	err   error
}

func newInspector(ctx context.Context, api link.API) *inspector {
	in := &inspector{ctx: ctx, api: api, asked: map[string]bool{}, Snapshot: Snapshot{
		ServerMinor: int(api.Version(ctx)),
		Identity:    []string{api.Domain + " " + api.Conn.ConnectedServerId()},
		Streams:     map[string]FoundStream{},
		Consumers:   map[string][]FoundConsumer{},
		Takers:      map[string][]string{},
	}}
	// The name alone is not enough: charts give every cluster the same one.
	if cluster := api.Conn.ConnectedClusterName(); cluster != "" {
		for _, url := range api.Conn.Servers() {
			in.Identity = append(in.Identity, api.Domain+" "+cluster+" "+url)
		}
	}
	return in
}

func (in *inspector) connection(c Connection) {
	for _, s := range c.Streams {
		in.stream(s.Name(), true)
	}
	for _, s := range c.Streams {
		in.origins(s.Name())
		if s.Kind != KindRegistry {
			in.stream(wire.Backup(s.Name()), false)
		}
		if s.Management == Auto {
			for _, added := range subject.SetOf(in.Streams[s.Name()].Config.Subjects...).Uncovered(s.Config.Subjects) {
				in.takers(added)
			}
		}
		if s.Consumer != nil {
			in.consumer(s.Name(), *s.Consumer)
		}
	}
	for _, t := range c.Targets {
		for _, sent := range t.Subjects {
			in.takers(sent)
		}
	}
}

// ask runs a request and reports whether it was answered. If the service can
// do without the request, need is nil and a denial is only returned.
func (in *inspector) ask(need *Denial, request func() error) (answered, denied bool) {
	if in.err != nil {
		return false, false
	}
	err := request()
	if denial, ok := errors.AsType[*link.DeniedError](err); ok {
		if need != nil {
			need.Subject, need.Subscribe = denial.Subject, denial.Subscribe
			in.Denied = append(in.Denied, *need)
		}
		return false, true
	}
	if !link.IsNotFound(err) && (need != nil || !errors.Is(err, link.ErrNoJetStream)) {
		in.err = err
	}
	return err == nil, false
}

func (in *inspector) stream(name string, needed bool) {
	if in.asked[name] {
		return
	}
	in.asked[name] = true
	var need *Denial
	if needed {
		need = &Denial{Stream: name}
	}
	in.ask(need, func() error {
		info, err := in.api.Stream(in.ctx, name)
		if err == nil {
			in.Streams[name] = FoundStream{StreamInfo: *info}
			if info.Cluster != nil && info.Cluster.Name != "" { // nodes that advertise no URLs have only this in common
				in.Identity = append(in.Identity, fmt.Sprint(in.api.Domain, " ", info.Cluster.Name, " ", name, " ", info.Created.UnixNano()))
			}
		}
		return err
	})
}

// origins reads the streams that a stream mirrors or sources, and theirs.
func (in *inspector) origins(name string) {
	config := in.Streams[name].Config
	for _, source := range append(slices.Clip(config.Sources), config.Mirror) {
		if source != nil && source.External == nil && !in.asked[source.Name] {
			in.stream(source.Name, false)
			in.origins(source.Name)
		}
	}
}

func (in *inspector) takers(pattern string) {
	in.ask(nil, func() error {
		names, err := in.api.StreamsFor(in.ctx, pattern)
		if err == nil {
			in.Takers[pattern] = names
		}
		return err
	})
}

func (in *inspector) consumer(stream string, c Consumer) {
	need := &Denial{Stream: stream, Consumer: c.Name()}
	var live natsjs.ConsumerConfig
	exists, _ := in.ask(need, func() error {
		info, err := in.api.Consumer(in.ctx, stream, c.Name())
		if err == nil {
			live = info.Config
			in.Consumers[stream] = append(in.Consumers[stream], FoundConsumer{ConsumerInfo: *info})
		}
		return err
	})
	// Neither probe has an effect: the pull is malformed, and no message has the
	// sequence whose ack_wait the other one restarts.
	in.ask(need, func() error { return in.probe(in.api.Subject("CONSUMER.MSG.NEXT."+stream+"."+c.Name()), "{") })
	in.ask(need, func() error {
		err := in.probe(wire.AckSubject(stream, c.Name(), math.MaxInt64/16), "+WPI")
		if err != nil && in.probe("$JS.ACK._.account."+stream+"."+c.Name()+".1.1.1.0.0", "+WPI") == nil {
			return nil // the server may use only the longer form
		}
		return err
	})

	found, ok := in.Streams[stream]
	if !ok {
		return
	}
	workqueue := found.Config.Retention == natsjs.WorkQueuePolicy
	_, found.Unreadable = in.ask(nil, func() error {
		_, err := in.api.Get(in.ctx, stream, link.Query{Sequence: math.MaxInt64})
		return err
	})
	in.Streams[stream] = found
	if (!exists || live.MaxDeliver > 0) && (found.Unreadable || !workqueue) {
		in.takers(wire.MaxDeliveries + stream + "." + c.Name())
	}
	widens := !exists || len(subject.SetOf(natsconfig.Filters(live)...).Uncovered(natsconfig.Filters(c.Config))) > 0
	if c.Management == Auto && workqueue && widens && found.State.Consumers > len(in.Consumers[stream]) {
		in.rivals(stream)
	}
}

// probe returns an error only if the subject is denied.
func (in *inspector) probe(subject, body string) error {
	_, err := in.api.Request(in.ctx, &nats.Msg{Subject: subject, Data: []byte(body)}, 500*time.Millisecond)
	if errors.Is(err, link.ErrDenied) {
		return err
	}
	return nil
}

func (in *inspector) rivals(stream string) {
	in.ask(nil, func() error {
		infos, err := in.api.Consumers(in.ctx, stream)
		for _, info := range infos {
			if _, known := in.Consumer(stream, info.Name); !known {
				in.Consumers[stream] = append(in.Consumers[stream], FoundConsumer{ConsumerInfo: *info})
			}
		}
		if errors.Is(err, link.ErrIncomplete) {
			return nil // another's offline consumer must not hold up the boot; the server refuses an overlap anyway
		}
		return err
	})
}
