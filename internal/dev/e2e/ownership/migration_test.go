package ownership_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// streamChanges are pairs of settings that no server can go between in place.
var streamChanges = map[string][2]string{
	"ToMemory":            {"storage: file", "storage: memory"},
	"FromMemory":          {"storage: memory", "storage: file"},
	"WorkqueueToLimits":   {"retention: workqueue", "retention: limits"},
	"WorkqueueToInterest": {"retention: workqueue", "retention: interest"},
	"LimitsToWorkqueue":   {"retention: limits", "retention: workqueue"},
	"InterestToWorkqueue": {"retention: interest", "retention: workqueue"},
	"LimitsToMemory":      {"retention: limits", "retention: limits, storage: memory"},
	"InterestToMemory":    {"retention: interest", "retention: interest, storage: memory"},
	"MemoryLimitsToQueue": {"retention: limits, storage: memory", "retention: workqueue, storage: file"},
	"DenyDeleteOff":       {"retention: limits, deny_delete: true", "retention: limits, deny_delete: false"},
}

func (e *estate) proveStreamChange(from, to string) {
	t := e.T
	e.apply(e.yaml(false, from, ""))
	shared := strings.Contains(from, "retention: ") && !strings.Contains(from+to, "workqueue")
	if shared {
		e.addConsumer(natsjs.ConsumerConfig{Durable: "audit", Description: "not ours", AckWait: time.Hour})
		e.addConsumer(natsjs.ConsumerConfig{Durable: "volatile", MemoryStorage: true})
	}
	e.fill(1, 12)
	e.take(e.durable, 4)
	if shared {
		e.take("audit", 7)
		e.take("volatile", 2)
	}

	assert.Equal(t, plan.Migrated, e.apply(e.yaml(true, to, ""))["stream "+e.name])
	e.assertOpen()
	for entity, action := range e.apply(e.yaml(false, to, "")) {
		assert.Equal(t, plan.Unchanged, action, entity)
	}
	if strings.Contains(to, "workqueue") {
		assert.EqualValues(t, 8, e.Stream(e.name).State.Msgs, "what was handled is not left for the sweep")
	}
	e.fill(12, 13) // the first of them is a duplicate
	e.assertOwed(e.durable, 5, 13)
	if shared {
		assert.Equal(t, "not ours", e.Consumer(e.name, "audit").Config.Description)
		e.assertOwed("audit", 8, 13)
		e.assertOwed("volatile", 3, 13)
	}
}

func TestMigrationKeepsMessagesAndProgress(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	tests := map[string]func(*testing.T){}
	for name, change := range streamChanges {
		tests[name] = func(t *testing.T) { newEstate(w, t, name).proveStreamChange(change[0], change[1]) }
	}
	sideBySide(t, tests)
}

func TestMigrationOnACluster(t *testing.T) {
	t.Parallel()
	w := e2e.NewCluster(t)
	tests := map[string]func(*testing.T){}
	for _, name := range []string{"ToMemory", "LimitsToWorkqueue", "DenyDeleteOff", "InterestToMemory"} {
		tests[name] = func(t *testing.T) {
			newEstate(w, t, name).proveStreamChange(streamChanges[name][0], streamChanges[name][1])
		}
	}
	for name, request := range map[string]string{"KilledAtDelete": "STREAM.DELETE.", "KilledAtRestore": "STREAM.RESTORE."} {
		tests[name] = func(t *testing.T) {
			e := newEstate(w, t, name)
			e.apply(e.yaml(false, "", ""))
			e.fill(1, 5)
			e.take(e.durable, 2)
			e.killAfter(e.yaml(true, "retention: limits", ""), request+e.name)
			e.apply(e.yaml(false, "retention: limits", ""))
			e.assertOpen()
			e.assertOwed(e.durable, 3, 5)
		}
	}
	sideBySide(t, tests)
}

func TestMigratedStreamOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewCluster(t), t, "orders")
	e.apply(e.yaml(false, "", ""))
	e.fill(1, 50)
	e.take(e.durable, 10)
	e.apply(e.yaml(true, "retention: limits", ""))

	leader := e.Stream(e.name).Cluster.Leader
	e.Nodes[slices.IndexFunc(e.Nodes, func(n *testbed.Node) bool { return n.Name == leader })].Stop()
	e2e.Eventually(t, "the others have taken over", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		stream, err := e.JS.Stream(ctx, e.name)
		if err != nil {
			return false
		}
		consumer, err := stream.Consumer(ctx, e.durable)
		return err == nil && !slices.Contains([]string{"", leader}, stream.CachedInfo().Cluster.Leader) &&
			!slices.Contains([]string{"", leader}, consumer.CachedInfo().Cluster.Leader)
	})
	e.assertOwed(e.durable, 11, 50)
}

func TestMigrationKeepsSequencesAndStoredTimes(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", ""))
	for range 5 { // several chunks, which do not compress
		data := make([]byte, 300_000)
		_, _ = rand.Read(data)
		e.PublishRaw(e.prefix+"blob", string(data), nats.Header{"x-tag": {"a"}})
	}
	read := func() (all []*natsjs.RawStreamMsg) {
		stream, err := e.JS.Stream(t.Context(), e.name)
		require.NoError(t, err)
		for sequence := range uint64(5) {
			msg, err := stream.GetMsg(t.Context(), sequence+1)
			require.NoError(t, err)
			all = append(all, msg)
		}
		return all
	}
	before := read()
	e.apply(e.yaml(true, "retention: limits", ""))
	assert.Equal(t, before, read())
}

func TestMigrationResumesAfterAKillAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][3]string{
		"Storage":   {"retention: limits", "retention: limits, storage: memory", ""},
		"Retention": {"retention: limits", "retention: workqueue", "max_waiting: 9"},
		"Consumer":  {"retention: interest", "retention: interest", "max_waiting: 9"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			attempt := func(t *testing.T, fatal int32) (steps int32) {
				e := newEstate(w, t, fmt.Sprint("s", fatal))
				e.apply(e.yaml(false, change[0], ""))
				e.fill(1, 4)
				e.take(e.durable, 2)
				var sent atomic.Int32
				wanted := e.yaml(true, change[1], change[2])
				e.applyUntil(wanted, func(string) bool { return sent.Add(1) == fatal })
				e.apply(wanted)
				e.assertOpen()
				e.apply(e.yaml(false, change[1], change[2])) // refuses if the change is still to be made
				e.fill(5, 5)
				e.assertOwed(e.durable, 3, 5)
				return sent.Load()
			}
			steps := attempt(t, 0)
			require.Greater(t, steps, int32(10))
			tests := map[string]func(*testing.T){}
			for step := range steps {
				tests[fmt.Sprint(step+1)] = func(t *testing.T) { attempt(t, step+1) }
			}
			sideBySide(t, tests)
		})
	}
}

func TestMigrationKeepsSchedules(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.Needs(12)
	tests := map[string]func(*testing.T){}
	for _, name := range []string{"ToMemory", "WorkqueueToLimits"} {
		tests[name] = func(t *testing.T) {
			e := newEstate(w, t, name)
			e.apply(e.yaml(false, "allow_msg_schedules: true", ""))
			schedule := func(id int, at time.Time) string {
				holder := fmt.Sprint(e.service, "__microservice._sch.order.created.", id)
				e.PublishRaw(holder, fmt.Sprintf(`{"id":%d}`, id), nats.Header{
					"Nats-Schedule": {"@at " + at.UTC().Format(time.RFC3339Nano)}, "Nats-Schedule-Target": {e.prefix + "order.created"}, "Nats-TTL": {"never"},
				})
				return holder
			}
			schedule(1, time.Now())
			e2e.Eventually(t, "the first has fired", func() bool { return e.Consumer(e.name, e.durable).NumPending == 1 })
			schedule(2, time.Now().Add(2*time.Second))
			distant := schedule(3, time.Now().Add(time.Hour))

			m, handled := e.replica(e.yaml(true, "allow_msg_schedules: true, "+streamChanges[name][1], ""))
			require.NoError(t, m.Start(t.Context()))
			handled.Await(t, 2)
			require.NoError(t, m.Stop(t.Context()))
			assert.ElementsMatch(t, []e2e.Order{{ID: 1}, {ID: 2}}, handled.Data())
			stream, err := e.JS.Stream(t.Context(), e.name)
			require.NoError(t, err)
			holder, err := stream.GetLastMsgForSubject(t.Context(), distant)
			require.NoError(t, err)
			assert.Equal(t, e.prefix+"order.created", holder.Header.Get("Nats-Schedule-Target"))

			_, err = provisioning.Apply(t.Context(), e.Conn(), e.plan(e.yaml(true, "allow_msg_schedules: false", "")))
			assert.ErrorContains(t, err, "would end the schedule on "+distant)
			e.assertOpen()
		}
	}
	sideBySide(t, tests)
}

func TestMigrationReplacesAConsumerWhereItStood(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	tests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		retention, stated string
		found             natsjs.ConsumerConfig
	}{
		"MaxWaiting":    {"workqueue", "max_waiting: 9", natsjs.ConsumerConfig{}},
		"DeliverPolicy": {"limits", "deliver_policy: new", natsjs.ConsumerConfig{}},
		"ReplayPolicy":  {"interest", "replay_policy: instant", natsjs.ConsumerConfig{ReplayPolicy: natsjs.ReplayOriginalPolicy}},
		"AckAll":        {"limits", "", natsjs.ConsumerConfig{AckPolicy: natsjs.AckAllPolicy}},
		"AckNone":       {"limits", "", natsjs.ConsumerConfig{AckPolicy: natsjs.AckNonePolicy}},
		"Push":          {"limits", "", natsjs.ConsumerConfig{DeliverSubject: "pushed", IdleHeartbeat: time.Minute}},
	} {
		tests[name] = func(t *testing.T) {
			e, stream := newEstate(w, t, name), "retention: "+c.retention
			e.apply(e.yaml(false, stream, ""))
			require.NoError(t, e.JS.DeleteConsumer(t.Context(), e.name, e.durable))
			c.found.Durable, c.found.FilterSubject = e.durable, e.prefix+">"
			if c.found.DeliverSubject == "" {
				e.addConsumer(c.found)
				e.fill(1, 3)
				e.take(e.durable, 3)
			} else {
				push, err := e.JS.CreatePushConsumer(t.Context(), e.name, c.found)
				require.NoError(t, err)
				e.fill(1, 3)
				consuming, err := push.Consume(func(msg natsjs.Msg) { assert.NoError(t, msg.Ack()) })
				require.NoError(t, err)
				e2e.Eventually(t, "three are acked", func() bool {
					info, err := push.Info(t.Context())
					return err == nil && info.AckFloor.Stream == 3
				})
				consuming.Stop()
				e2e.Eventually(t, "nobody listens", func() bool {
					info, err := push.Info(t.Context())
					return err == nil && !info.PushBound
				})
			}
			e.fill(4, 6)
			created := e.Stream(e.name).Created

			actions := e.apply(e.yaml(true, stream, c.stated))
			assert.Equal(t, plan.Migrated, actions["consumer "+e.name+"/"+e.durable])
			assert.Equal(t, plan.Unchanged, actions["stream "+e.name])
			assert.Equal(t, created, e.Stream(e.name).Created)
			e.assertOpen()
			m, _ := e.replica(e.yaml(false, stream, c.stated))
			report, err := m.Check(t.Context())
			require.NoError(t, err)
			assert.NoError(t, report.Err())
			e.assertOwed(e.durable, 4, 6)
		}
	}
	sideBySide(t, tests)
}

func TestMigrationUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	tests := map[string]func(*testing.T){}
	for _, name := range []string{"ToMemory", "WorkqueueToLimits"} {
		tests[name] = func(t *testing.T) {
			e := newEstate(w, t, name)
			running, handled := e.replica(e.yaml(false, "", ""))
			require.NoError(t, running.Start(t.Context()))
			defer func() { assert.NoError(t, running.Stop(t.Context())) }()

			var accepted []e2e.Order
			var publishing sync.WaitGroup
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			publishing.Go(func() {
				pace := time.NewTicker(2 * time.Millisecond)
				defer pace.Stop()
				for id := 1; ctx.Err() == nil; id++ {
					<-pace.C
					quick, cancel := context.WithTimeout(ctx, time.Second)
					_, err := e.JS.Publish(quick, e.prefix+"order.created", fmt.Appendf(nil, `{"id":%d}`, id), natsjs.WithRetryAttempts(0))
					if err == nil {
						accepted = append(accepted, e2e.Order{ID: id})
					}
					cancel()
				}
			})
			handled.Await(t, 10)

			var migrations atomic.Int32
			var booting sync.WaitGroup
			needs := e.plan(e.yaml(true, streamChanges[name][1], ""))
			for range 4 {
				booting.Go(func() {
					changes, err := provisioning.Apply(t.Context(), e.Conn(), needs)
					assert.NoError(t, err)
					if slices.ContainsFunc(changes, func(c plan.Change) bool { return c.Action == plan.Migrated }) {
						migrations.Add(1)
					}
				})
			}
			booting.Wait()
			assert.EqualValues(t, 1, migrations.Load())
			handled.Await(t, len(handled.All())+10)
			stop()
			publishing.Wait()
			e2e.Eventually(t, "all that was accepted is handled", func() bool {
				got := handled.Data()
				return !slices.ContainsFunc(accepted, func(o e2e.Order) bool { return !slices.Contains(got, o) })
			})
			e.assertOpen()
			assert.Empty(t, e.DeadLetters(running))
		}
	}
	sideBySide(t, tests)
}

func TestRunningReplicaFinishesAnAbandonedMigration(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	running, handled := e.replica(e.yaml(false, "storage: file", ""))
	e.Start(running)
	e.killAfter(e.yaml(true, "storage: memory", ""), "STREAM.DELETE."+e.name)
	e2e.Eventually(t, "the backup is gone", func() bool {
		_, err := e.JS.Stream(t.Context(), e.backup)
		return err != nil
	})
	assert.Equal(t, natsjs.MemoryStorage, e.Stream(e.name).Config.Storage)
	e.fill(1, 1)
	handled.Await(t, 1)
}

func TestLateAckAfterAMigrationRemovesNoOtherMessage(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", "ack_wait: 1s"))
	e.fill(1, 6)
	e.take(e.durable, 2)
	consumer, err := e.JS.Consumer(t.Context(), e.name, e.durable)
	require.NoError(t, err)
	third, err := consumer.Next()
	require.NoError(t, err)

	e.apply(e.yaml(true, "storage: memory", ""))
	require.NoError(t, third.DoubleAck(t.Context()))
	if e.Minor() < 15 { // the ack names no message, so this one comes again
		e.assertOwed(e.durable, 3, 6)
	} else {
		e.assertOwed(e.durable, 4, 6)
	}
}

func TestMigrationKeepsWhatAReopenedStreamAccepted(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", ""))
	e.fill(1, 2)
	chunks := false
	require.True(t, e.applyUntil(e.yaml(true, "storage: memory", ""), func(request string) bool {
		chunks = chunks || strings.Contains(request, ".chunk.")
		return chunks && strings.HasSuffix(request, ".record")
	}))
	e.RetuneStream(e.name, func(c *natsjs.StreamConfig) { c.Subjects = []string{e.prefix + ">"} })
	e.fill(3, 3)
	e.apply(e.yaml(false, "storage: memory", ""))
	e.assertOwed(e.durable, 1, 3)
}

func TestMigrationDeletesNoStreamThatAnotherProgramMade(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", ""))
	e.fill(1, 2)
	wanted := e.yaml(true, "storage: memory", "")
	e.killAfter(wanted, "STREAM.DELETE."+e.name)
	e2e.Eventually(t, "the name is free", func() bool {
		_, err := e.JS.CreateStream(t.Context(), natsjs.StreamConfig{Name: e.name, Subjects: []string{e.prefix + ">"}, Storage: natsjs.MemoryStorage})
		return err == nil
	})
	e.fill(3, 3)

	_, err := provisioning.Apply(t.Context(), e.Conn(), e.plan(wanted))
	require.ErrorContains(t, err, "created the stream anew")
	assert.EqualValues(t, 1, e.Stream(e.name).State.Msgs)
	require.NoError(t, e.JS.DeleteStream(t.Context(), e.name))
	e.apply(wanted)
	e.assertOwed(e.durable, 1, 2)
}

func TestMigrationThatCannotBeDoneTouchesNothing(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	tests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		from, to, complaint string
		arrange             func(*estate)
		edit                func(*jetstream.Config)
	}{
		"NotAllowed": {to: "storage: memory", complaint: "set provisioning.allow_destructive_migration",
			edit: func(c *jetstream.Config) { c.Provisioning.AllowDestructiveMigration = new(false) }},
		"ManualConsumer": {to: "storage: memory", complaint: "consumer is Manual",
			edit: func(c *jetstream.Config) { c.Events.Management.Consumer = jetstream.Manual }},
		"ManualStream": {complaint: "stream is Manual", edit: func(c *jetstream.Config) {
			c.Events.Management.Stream, c.Events.Consumer.MaxWaiting = jetstream.Manual, 9
		}},
		"Shared": {to: "storage: memory", complaint: "shared", edit: func(c *jetstream.Config) { c.Events.Consumer.MaxWaiting = 9 },
			arrange: func(e *estate) {
				e.RetuneStream(e.name, func(c *natsjs.StreamConfig) { c.Metadata["nestjs-jetstream-owner"] = "billing:default" })
			}},
		"TooSmall": {from: "retention: limits", to: "storage: memory, max_msgs: 2", complaint: "more than max_msgs"},
		"NoRoom": {to: "storage: memory", complaint: "refuses the new config",
			edit: func(c *jetstream.Config) { c.Events.Stream.MaxBytes = new(int64(1 << 40)) }},
		"RivalConsumer": {from: "retention: limits", to: "retention: workqueue", complaint: "consumer audit already receives",
			arrange: func(e *estate) { e.addConsumer(natsjs.ConsumerConfig{Durable: "audit"}) }},
	} {
		tests[name] = func(t *testing.T) {
			e := newEstate(w, t, name)
			e.apply(e.yaml(false, c.from, ""))
			e.fill(1, 3)
			if c.arrange != nil {
				c.arrange(e)
			}
			before := e.Stream(e.name)
			m, _ := e.replica(e.yaml(true, c.to, ""), func(cfg *jetstream.Config) {
				if c.edit != nil {
					c.edit(cfg)
				}
			})
			require.ErrorContains(t, m.Start(t.Context()), c.complaint)
			assert.Equal(t, before.Config, e.Stream(e.name).Config)
			assert.Equal(t, before.Created, e.Stream(e.name).Created)
			e.assertOpen()
			e.assertOwed(e.durable, 1, 3)
		}
	}
	sideBySide(t, tests)
}

func TestMigrationThatFailsPutsTheStreamBack(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	backlog := func(t *testing.T, service, stream string) *estate {
		e := newEstate(w, t, service)
		e.apply(e.yaml(false, stream, ""))
		e.fill(1, 20)
		e.take(e.durable, 2)
		return e
	}
	assertAsItWas := func(e *estate, storage natsjs.StorageType) {
		assert.Equal(e.T, storage, e.Stream(e.name).Config.Storage)
		e.assertOpen()
		e.assertOwed(e.durable, 3, 20)
	}
	sideBySide(t, map[string]func(*testing.T){
		"CountIsShort": func(t *testing.T) {
			e := backlog(t, "short", "retention: limits, discard: old, storage: memory")
			needs := e.plan(e.yaml(true, "storage: file", ""))
			events := slices.IndexFunc(needs.Streams, func(s plan.Stream) bool { return s.Name() == e.name })
			needs.Streams[events].Config.MaxBytes = int64(e.Stream(e.name).State.Bytes) // a message takes more on disk
			_, err := provisioning.Apply(t.Context(), e.Conn(), needs)
			require.ErrorContains(t, err, "was restored as it was: the restored stream has")
			assertAsItWas(e, natsjs.MemoryStorage)
		},
		"BackupIsDamaged": func(t *testing.T) {
			e := backlog(t, "damaged", "")
			_, err := e.applyBeside(e.plan(e.yaml(true, "retention: limits", "")), func(request string) {
				if strings.Contains(request, ".chunk.") {
					_, err := e.JS.Publish(t.Context(), request, []byte("noise"))
					assert.NoError(t, err)
				}
			})
			require.ErrorContains(t, err, "does not match its checksum")
			assertAsItWas(e, natsjs.FileStorage)
		},
	})
}

func TestMigrationYieldsToWhoeverTookItsLock(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", ""))
	e.fill(1, 3)
	var rehearsals atomic.Int32
	_, err := e.applyBeside(e.plan(e.yaml(true, "storage: memory", "")), func(request string) {
		if strings.HasSuffix(request, "STREAM.CREATE."+e.name+"__migration_trial") && rehearsals.Add(1) == 1 {
			_, err := e.JS.Publish(t.Context(), e.backup+".record", []byte(`{"performer":"another"}`))
			assert.NoError(t, err)
		}
	})
	require.NoError(t, err)
	assert.EqualValues(t, 2, rehearsals.Load(), "it starts over once the other is gone")
	e.assertOwed(e.durable, 1, 3)
}

func TestMigrationAbandonedWhileClosedIsFinished(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	abandon := func(t *testing.T, service string) *estate {
		e := newEstate(w, t, service)
		e.apply(e.yaml(false, "", ""))
		e.fill(1, 3)
		e.killAfter(e.yaml(true, "storage: memory", ""), "STREAM.UPDATE."+e.name)
		return e
	}
	sideBySide(t, map[string]func(*testing.T){
		"ByAStrictBoot": func(t *testing.T) {
			e := abandon(t, "strict")
			m, handled := e.replica(e.yaml(false, "storage: memory", ""), func(c *jetstream.Config) { c.Provisioning.Strict = new(true) })
			require.NoError(t, m.Start(t.Context()))
			handled.Await(t, 3)
			require.NoError(t, m.Stop(t.Context()))
			e.assertOpen()
		},
		"ByARunningReplica": func(t *testing.T) {
			e := newEstate(w, t, "watched")
			m, handled := e.replica(e.yaml(false, "", ""))
			require.NoError(t, m.Start(t.Context()))
			defer func() { assert.NoError(t, m.Stop(t.Context())) }()
			e.killAfter(e.yaml(true, "storage: memory", ""), "STREAM.UPDATE."+e.name)
			e2e.Eventually(t, "the backup is gone", func() bool {
				_, err := e.JS.Stream(t.Context(), e.backup)
				return err != nil
			})
			e.assertOpen()
			e.fill(1, 3)
			handled.Await(t, 3)
		},
	})
}

func TestMigrationOffAWorkqueueStrandsNoExhaustedMessage(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", "max_deliver: 1"))
	e.fill(1, 2)
	consumer, err := e.JS.Consumer(t.Context(), e.name, e.durable)
	require.NoError(t, err)
	first, err := consumer.Next()
	require.NoError(t, err)
	require.NoError(t, first.NakWithDelay(time.Millisecond))

	e.apply(e.yaml(true, "retention: limits", ""))
	assert.Equal(t, -1, e.Consumer(e.name, e.durable).Config.MaxDeliver)
	e.assertOwed(e.durable, 1, 2)
}

func TestMigrationNeedsOnlyTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	backup, trial := e2e.EventStream+"__migration_backup", e2e.EventStream+"__migration_trial"
	grants := []string{"$JS.API.STREAM.NAMES", backup + ".>", "$JS.ACK.>", "$JS.API.STREAM.*." + e2e.DLQStream}
	for _, name := range []string{e2e.EventStream, backup, trial} {
		grants = append(grants, "$JS.API.STREAM.*."+name, "$JS.API.STREAM.MSG.GET."+name)
	}
	for _, name := range []string{e2e.EventStream, trial} {
		grants = append(grants, "$JS.API.CONSUMER.*."+name, "$JS.API.CONSUMER.*."+name+".>")
	}
	for name, more := range map[string][]string{"All": {"$JS.SNAPSHOT.>"}, "WithoutRestore": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEstate(e2e.NewGrantingWorld(t, ">", slices.Concat(grants, more)...), t, "orders")
			e.apply(e.yaml(false, "", ""))
			e.fill(1, 3)
			nc, err := nats.Connect(e.URL(), nats.UserInfo("service", "hunter2"))
			require.NoError(t, err)
			defer nc.Close()
			_, err = provisioning.Apply(t.Context(), nc, e.plan(e.yaml(true, "retention: limits", "")))
			if more == nil {
				assert.ErrorContains(t, err, "$JS.SNAPSHOT.RESTORE")
			} else {
				assert.NoError(t, err)
			}
			e.assertOpen()
			e.assertOwed(e.durable, 1, 3)
		})
	}
}

func TestLogInMemoryIsMigratedOnlyWithItsStoredTimes(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	require.NoError(t, w.BootOnce("", e2e.OrderCreated))
	w.PublishRaw(e2e.DLQStream, "letter", nil)
	before := w.Stream(e2e.DLQStream).State
	m, _ := w.ServiceFor("provisioning: {allow_destructive_migration: true}\ndlq: {stream: {storage: memory}}", e2e.OrderCreated)
	if w.Minor() < 15 {
		require.ErrorContains(t, m.Start(t.Context()), "takes nats-server 2.15")
	} else {
		w.Start(m)
		assert.Equal(t, natsjs.MemoryStorage, w.Stream(e2e.DLQStream).Config.Storage)
	}
	assert.Equal(t, before.FirstTime, w.Stream(e2e.DLQStream).State.FirstTime)
}

func TestBackupOfNestJSIsLeftAlone(t *testing.T) {
	t.Parallel()
	e := newEstate(e2e.NewWorld(t), t, "orders")
	e.apply(e.yaml(false, "", ""))
	startedAt := func(at time.Time) map[string]string {
		return map[string]string{"nestjs-jetstream-migration-started-at": at.UTC().Format(time.RFC3339)}
	}
	e.PlatformStream(natsjs.StreamConfig{Name: e.backup, Subjects: []string{"kept"}, Metadata: startedAt(time.Now())})
	e.PublishRaw("kept", "undelivered", nil)

	require.NoError(t, e.JS.DeleteStream(t.Context(), e.name))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := provisioning.Apply(ctx, e.Conn(), e.plan(e.yaml(false, "", "")))
	require.ErrorIs(t, err, context.DeadlineExceeded, "its migration is under way")
	_, err = e.JS.Stream(t.Context(), e.name)
	require.ErrorIs(t, err, natsjs.ErrStreamNotFound)

	e.RetuneStream(e.backup, func(c *natsjs.StreamConfig) { c.Metadata = startedAt(time.Now().Add(-time.Hour)) })
	e.apply(e.yaml(false, "", ""))
	wanted := e.yaml(true, "storage: memory", "")
	m, _ := e.replica(wanted)
	report, err := m.Check(t.Context())
	require.NoError(t, err)
	assert.Subset(t, findingCodes(report.Findings), []string{"immutable-change", "migration-backup"})
	_, err = provisioning.Apply(t.Context(), e.Conn(), e.plan(wanted))
	assert.ErrorContains(t, err, "another program left "+e.backup)
	assert.EqualValues(t, 1, e.Stream(e.backup).State.Msgs)
}
