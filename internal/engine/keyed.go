package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/engine/consume"
	"github.com/jetbind/jetbind/internal/engine/dispatch"
	"github.com/jetbind/jetbind/internal/engine/roster"
	"github.com/jetbind/jetbind/internal/graceful"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/planner"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	// causeHeldUp is that of a warning that keeping order holds up more than one key.
	causeHeldUp = "held-up"
	// causeNoRoster is that of a warning that a replica cannot hear the others.
	causeNoRoster = "no-roster"

	// answerTime is how long a boot waits for the running replicas to tell of their keys,
	// and slowAnswerTime how long it goes on asking if one that is at work has not.
	answerTime     = 100 * time.Millisecond
	slowAnswerTime = 2 * time.Second
)

// team is what the partitions of one subscription share within a replica.
type team struct {
	roster *roster.Roster
	crew   *consume.Crew
}

// teams holds those of a workload, by the name of their subscription.
type teams struct {
	mu     sync.Mutex
	byName map[string]team
	closed bool
}

// teamOf makes a subscription's team when the first of its partitions asks.
func (w *workload) teamOf(s plan.Subscription) (team, error) {
	w.teams.mu.Lock()
	defer w.teams.mu.Unlock()
	t, exists := w.teams.byName[s.Name]
	if exists {
		return t, nil
	}
	if w.teams.closed { // Its stream has appeared during the stop.
		return team{}, context.Canceled
	}
	on := wire.RosterSubject(s.Stream, s.Consumer.Name())
	members, err := roster.Join(w.api, on, s.Partitions(), s.Subjects(), func(denial error) {
		text := ""
		if denial != nil {
			text = "the replicas cannot share the partitions evenly, or pass on counts of attempts; let the NATS user publish and subscribe to " + on
		}
		w.warnings.set(w.originOf(s), causeNoRoster, text)
	})
	if err != nil {
		return team{}, err
	}
	t = team{roster: members, crew: consume.NewCrew(s.Policy.Concurrency)}
	if w.teams.byName == nil {
		w.teams.byName = map[string]team{}
	}
	w.teams.byName[s.Name] = t
	return t, nil
}

func (all *teams) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.closed = true
	for _, t := range all.byName {
		t.roster.Close()
		t.crew.Close()
	}
}

// openKeyed prepares the source of one partition of a subscription that keeps order.
func (w *workload) openKeyed(ctx context.Context, s *subscription, d *dispatch.Dispatcher, o consume.Options, b *consume.Binding) (*consume.Keyed, error) {
	t, err := w.teamOf(s.Subscription)
	if err != nil {
		return nil, err
	}
	origin, order := w.originOf(s.Subscription), s.Policy.Order
	d.Partitioned = order.Partitions > 1
	findKey := w.keyFinder(s.Subscription)
	if d.Partitioned && !s.IsFurtherPartition() {
		members := w.askReplicas(ctx, s.Subscription, b)
		err = w.compareKeys(ctx, s.Subscription, members, findKey)
		if err != nil {
			return nil, err
		}
	}
	return consume.NewKeyed(ctx, o, consume.KeyedOptions{
		Partition: order.Partition, Partitions: order.Partitions,
		Seat: t.roster.Seat(order.Partition, s.Consumer.Name()), Crew: t.crew,
		Key: findKey, Handle: d.Handle, Handlers: s.handlers,
		Standing: s.status.setStanding,
		HeldUp:   func(reason string) { w.warnings.set(origin, causeHeldUp, reason) },
	}, b)
}

// askReplicas returns the running replicas of a subscription. While the consumer has a
// pin, one of them is at work or has just died, so it waits to hear who has each partition.
func (w *workload) askReplicas(ctx context.Context, s plan.Subscription, b *consume.Binding) []roster.Member {
	var members []roster.Member
	claimed := map[int]bool{}
	for began := time.Now(); ; {
		answers, err := roster.Ask(ctx, w.api, wire.RosterSubject(s.Stream, s.Consumer.Name()), answerTime)
		if err != nil {
			return members // A replica that may not hear the others warns of that.
		}
		members = append(members, answers...)
		for _, member := range answers {
			for _, partition := range member.Claims {
				claimed[partition] = true
			}
		}
		if !b.IsPinned() || len(claimed) >= s.Partitions() || time.Since(began) > slowAnswerTime {
			return members
		}
	}
}

// compareKeys fails if a running replica has given a stored message another key than this
// one would, since the two could each leave messages to the other's partitions.
//
// The binder refuses most such changes, by the marks in the consumers' metadata. This finds
// those that only real messages show, such as to another header, and needs no metadata.
func (w *workload) compareKeys(ctx context.Context, s plan.Subscription, members []roster.Member, findKey consume.KeyFunc) error {
	compared := map[uint64]bool{}
	for _, member := range members {
		for _, sample := range member.Samples {
			if compared[sample.Sequence] || member.Partitions != s.Partitions() {
				continue
			}
			compared[sample.Sequence] = true
			m, _ := w.api.Get(ctx, s.Stream, link.Query{Sequence: sample.Sequence})
			if m == nil || !m.Time.Equal(sample.StoredAt) { // It is gone, or its stream was replaced.
				continue
			}
			msg := &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}
			key, known, err := findKey(&consume.Delivery{Msg: msg, Sequence: m.Sequence, StoredAt: m.Time})
			if known && err == nil && !sample.HasKey(key) {
				return fmt.Errorf("%w: subscription %s: replica %s gives message %d on %s another key, and messages that move to other partitions can be lost; "+
					"also change %s.partitions, and the service then says how to move to the new number",
					planner.ErrInvalidConfig, s.Name, member.Name, m.Sequence, m.Subject, s.ConfigKey)
			}
		}
	}
	return nil
}

// keyFinder returns the function that asks the handler of each message for its key.
func (w *workload) keyFinder(s plan.Subscription) consume.KeyFunc {
	var finders subject.Tree[func(Call) (string, error)]
	for _, route := range s.Routes {
		find := func(Call) (string, error) { return "", nil }
		if route.Keyed {
			find = w.handlerOf(s, route).PrepareKey(w.routeOf(s))
		}
		finders.Put(s.Prefix+route.Pattern, find)
	}
	return func(d *consume.Delivery) (key string, known bool, err error) {
		find, known := finders.Find(d.Subject)
		if !known {
			return "", false, nil
		}
		key, err = guarded(find, Call{Delivery: d})
		if err != nil && dispatch.VerdictOf(err) == "" {
			err = &dispatch.Verdict{Outcome: dispatch.DeadLettered, Cause: fmt.Errorf("find the key: %w", err)}
		}
		return key, true, err
	}
}

// guarded makes an error of a panic.
func guarded(find func(Call) (string, error), call Call) (key string, err error) {
	defer graceful.Recover(&err)
	return find(call)
}
