package nestjs_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

func nestTopology(t *testing.T, service string) *nestCase {
	return nestCases(t, func(c *nestCase) bool { return c.isTopology() && c.Nest.Service == service })[0]
}

// createNestTopology creates the streams and the durable consumers as Nest did.
func createNestTopology(w *e2e.World, c *nestCase) {
	for _, config := range c.Streams {
		_, err := w.JS.CreateStream(w.T.Context(), config)
		require.NoError(w.T, err)
	}
	for _, consumer := range c.Consumers {
		if consumer.Config.Durable != "" {
			_, err := w.JS.CreateConsumer(w.T.Context(), consumer.Stream, consumer.Config)
			require.NoError(w.T, err)
		}
	}
}

func TestWeProvisionUnderNestsNames(t *testing.T) {
	t.Parallel()
	eachNestCase(t, (*nestCase).isTopology, func(t *testing.T, w *e2e.World, c *nestCase) {
		w.Start(newNestService(w, c.Nest.Service).Module)
		for _, want := range c.Streams {
			got := w.Stream(want.Name).Config
			assert.Equal(t, want.Description, got.Description)
			assert.ElementsMatch(t, want.Subjects, got.Subjects)
			assert.Equal(t, want.Metadata[wire.Owner], got.Metadata[wire.Owner])
			assert.Equal(t, want.AllowMsgSchedules, got.AllowMsgSchedules)
			if want.Replicas > 0 { // the rest was recorded too
				want.Subjects, want.Metadata = got.Subjects, got.Metadata
				assert.Equal(t, ourStreamDefaults(want, w.Minor()), got)
			}
		}
		for _, want := range c.Consumers {
			stream, err := w.JS.Stream(t.Context(), want.Stream)
			require.NoError(t, err)
			got := e2e.Receive(t, stream.ListConsumers(t.Context()).Info()).Config
			assert.Equal(t, want.Config.Durable, got.Durable)
			assert.ElementsMatch(t, natsconfig.Filters(want.Config), natsconfig.Filters(got))
			if want.Config.MaxWaiting > 0 {
				assert.Equal(t, want.Config.AckPolicy, got.AckPolicy)
				assert.Equal(t, min(want.Config.AckWait, 20*time.Second), got.AckWait)
			}
		}
		for _, want := range c.QueueSubscriptions {
			assert.Contains(t, nestSubscriptions(w), [3]string{c.ConnectionName, want.Subject, want.Queue})
		}
	})
}

// ourStreamDefaults applies "Stream defaults" of docs/nestjs.md to Nest's.
func ourStreamDefaults(s natsjs.StreamConfig, minor int) natsjs.StreamConfig {
	s.Compression, s.AllowRollup = natsjs.NoCompression, s.AllowMsgSchedules
	s.MaxAge, s.MaxMsgsPerSubject = 0, -1
	if s.AllowMsgSchedules {
		s.MaxBytes, s.MaxMsgs = -1, -1
	} else {
		s.Discard = natsjs.DiscardNew
	}
	isLog := s.Name == "broadcast-stream" || strings.HasSuffix(s.Name, "_ordered-stream")
	if isLog && minor >= 12 {
		s.MaxConsumers = 100_000
	}
	return s
}

// nestSubscriptions lists the connection's name, the subject and the queue of each.
func nestSubscriptions(w *e2e.World) (found [][3]string) {
	reply, err := w.Conn().Request("$SYS.REQ.ACCOUNT.PING.CONNZ", []byte(`{"subscriptions_detail":true}`), e2e.Patience)
	require.NoError(w.T, err)
	var connz struct {
		Data struct {
			Connections []struct {
				Name string
				Subs []struct{ Subject, Qgroup string } `json:"subscriptions_list_detail"`
			}
		}
	}
	require.NoError(w.T, json.Unmarshal(reply.Data, &connz))
	for _, c := range connz.Data.Connections {
		for _, sub := range c.Subs {
			found = append(found, [3]string{c.Name, sub.Subject, sub.Qgroup})
		}
	}
	return found
}

func TestWhatNestCreatedIsAdoptedWithItsBacklog(t *testing.T) {
	t.Parallel()
	backlogs := map[string][]string{
		"orders":  {"orders__microservice.ev.order.created", "orders__microservice.ordered.order.status", "broadcast.config.updated"},
		"billing": {"billing__microservice.cmd.echo"},
		"timers":  {"timers__microservice.ev.order.created"},
	}
	whole := func(c *nestCase) bool { return c.isTopology() && c.Streams[0].Replicas > 0 }
	eachNestCase(t, whole, func(t *testing.T, w *e2e.World, c *nestCase) {
		createNestTopology(w, c)
		backlog := backlogs[c.Nest.Service]
		require.NotEmpty(t, backlog)
		header := nats.Header{wire.ReplyTo: {"caller.inbox"}, wire.CorrelationID: {"c1"}}
		if c.Nest.Service == "orders" { // Nest has handled this one
			w.PublishRaw("broadcast.config.updated", "0", nil)
			consumer, err := w.JS.Consumer(t.Context(), "broadcast-stream", "orders__microservice_broadcast-consumer")
			require.NoError(t, err)
			msg, err := consumer.Next(natsjs.FetchMaxWait(e2e.Patience))
			require.NoError(t, err)
			require.NoError(t, msg.DoubleAck(t.Context()))
		}
		for _, subject := range backlog {
			w.PublishRaw(subject, "1", header)
		}
		type entity struct {
			created time.Time
			config  any
		}
		entities := func() (all []entity) {
			for _, s := range c.Streams {
				info := w.Stream(s.Name)
				all = append(all, entity{info.Created, info.Config})
			}
			for _, consumer := range c.Consumers {
				if consumer.Config.Durable != "" {
					info := w.Consumer(consumer.Stream, consumer.Config.Durable)
					all = append(all, entity{info.Created, info.Config})
				}
			}
			return all
		}
		want := entities()
		config := want[0].config.(natsjs.StreamConfig)
		if config.AllowMsgSchedules {
			config.SubjectDeleteMarkerTTL = time.Second // or a restart would apply Nest's max_age to the schedules
			want[0].config = config
		}

		s := newNestService(w, c.Nest.Service, func(cfg *jetstream.Config) { cfg.Provisioning.AllowDestructiveMigration = new(true) })
		w.Start(s.Module)
		e2e.Eventually(t, "the backlog is handled", func() bool { return len(s.seen()) >= len(backlog) })
		w.WaitDrained(s.Module)
		var subjects []string
		for _, msg := range s.seen() {
			subjects = append(subjects, msg.Subject)
		}
		assert.ElementsMatch(t, backlog, subjects)
		assert.Equal(t, want, entities(), "nothing is rebuilt, and no other setting changes")
		assert.True(t, s.Health().Ready)
		if c.Nest.Service == "orders" {
			codes := []string{}
			for _, finding := range s.Health().Connections[0].Findings {
				codes = append(codes, string(finding.Code))
			}
			slices.Sort(codes)
			assert.Equal(t, []string{"evicts-unhandled", "exhausted-unseen", "expires-unhandled"}, slices.Compact(codes))
		}
	})
}

func TestDocumentedConfigStopsNestsStreamsFromEvicting(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../../docs/nestjs.md")
	require.NoError(t, err)
	_, config, _ := strings.Cut(string(page), "```yaml\n")
	config, _, _ = strings.Cut(config, "```")

	w := e2e.NewWorld(t)
	createNestTopology(w, nestTopology(t, "orders"))
	w.PublishRaw(e2e.EventPrefix+"order.created", `{"id":7}`, nil)
	m := w.Module(strings.ReplaceAll(config, "${NATS_URL}", w.URL()))
	var got e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, got.Handle)
	w.Start(m)
	assert.Equal(t, e2e.Order{ID: 7}, got.Await(t, 1)[0].Data)
	assert.Empty(t, m.Health().Connections[0].Findings)
	assert.Zero(t, w.Stream(e2e.EventStream).Config.MaxAge)
}
