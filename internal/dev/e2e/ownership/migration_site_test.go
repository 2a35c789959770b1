package ownership_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// estate is one service's event stream, which a test migrates. Several can share a world.
type estate struct {
	*e2e.World
	service, prefix, name, durable, backup string
}

func newEstate(w *e2e.World, t *testing.T, service string) *estate {
	own := *w
	own.T = t
	id := service + "__microservice"
	return &estate{&own, service, id + ".ev.", id + "_ev-stream", id + "_ev-consumer", id + "_ev-stream__migration_backup"}
}

// yaml states the stream's and the consumer's settings, each a list of "key: value".
func (e *estate) yaml(allow bool, stream, consumer string) string {
	return fmt.Sprintf("name: %s\ndlq: {stream: {max_bytes: 1MiB}}\nprovisioning: {allow_destructive_migration: %t}\n"+
		"events: {consumer: {%s}, stream: {max_bytes: 16MiB, num_replicas: %d, %s}}", e.service, allow, consumer, len(e.Nodes), stream)
}

func (e *estate) replica(yaml string, edits ...func(*jetstream.Config)) (*jetstream.Module, *e2e.Recorder[e2e.Order]) {
	m, handled := e.Module(yaml, edits...), &e2e.Recorder[e2e.Order]{}
	e2e.OrderCreated.Handle(m, handled.Handle)
	return m, handled
}

func (e *estate) plan(yaml string) plan.Connection {
	m, _ := e.replica(yaml)
	needs, err := m.Plan()
	require.NoError(e.T, err)
	return needs.Connections[0]
}

// apply provisions without consuming, and returns the actions by entity.
func (e *estate) apply(yaml string) map[string]plan.Action {
	e.T.Helper()
	ctx, cancel := context.WithTimeout(e.T.Context(), 6*e2e.Patience)
	defer cancel()
	changes, err := provisioning.Apply(ctx, e.Conn(), e.plan(yaml))
	require.NoError(e.T, err)
	actions := map[string]plan.Action{}
	for _, c := range changes {
		actions[c.Entity()] = c.Action
	}
	return actions
}

// fill stores orders from first to last, each with an ID and a header of two values.
func (e *estate) fill(first, last int) {
	for id := first; id <= last; id++ {
		e.PublishRaw(e.prefix+"order.created", fmt.Sprintf(`{"id":%d}`, id),
			nats.Header{"Nats-Msg-Id": {fmt.Sprint("order-", id)}, "x-tag": {"a", fmt.Sprint(id)}, "Nats-Expected-Stream": {e.name}})
	}
}

func (e *estate) addConsumer(config natsjs.ConsumerConfig) {
	_, err := e.JS.CreateConsumer(e.T.Context(), e.name, config)
	require.NoError(e.T, err)
}

// take acks the next n messages of a consumer, and returns their orders' IDs.
func (e *estate) take(durable string, n int) (ids []int) {
	e.T.Helper()
	var consumer natsjs.Consumer
	e2e.Eventually(e.T, durable+" answers", func() bool { // a cluster drops requests until it has a leader
		ctx, cancel := context.WithTimeout(e.T.Context(), time.Second)
		defer cancel()
		var err error
		consumer, err = e.JS.Consumer(ctx, e.name, durable)
		return err == nil
	})
	for range n {
		var msg natsjs.Msg
		var err error
		e2e.Eventually(e.T, durable+" has a leader", func() bool {
			msg, err = consumer.Next(natsjs.FetchMaxWait(e2e.Patience))
			return !errors.Is(err, nats.ErrNoResponders)
		})
		require.NoError(e.T, err)
		var id int
		_, err = fmt.Sscanf(string(msg.Data()), `{"id":%d}`, &id)
		require.NoError(e.T, err)
		assert.Equal(e.T, e.prefix+"order.created", msg.Subject())
		assert.Equal(e.T, fmt.Sprint("order-", id), msg.Headers().Get("Nats-Msg-Id"))
		assert.Equal(e.T, []string{"a", fmt.Sprint(id)}, msg.Headers().Values("x-tag"))
		if consumer.CachedInfo().Config.AckPolicy != natsjs.AckNonePolicy {
			require.NoError(e.T, msg.DoubleAck(e.T.Context()))
		}
		ids = append(ids, id)
	}
	return ids
}

// assertOwed checks that a consumer has exactly the orders from first to last left.
func (e *estate) assertOwed(durable string, first, last int) {
	e.T.Helper()
	assert.Equal(e.T, span(first, last), e.take(durable, last-first+1), durable)
	assert.Zero(e.T, e.Consumer(e.name, durable).NumPending, durable)
}

func span(first, last int) (ids []int) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

// assertOpen checks that nothing of a migration is left.
func (e *estate) assertOpen() {
	e.T.Helper()
	config := e.Stream(e.name).Config
	assert.Contains(e.T, config.Subjects, e.prefix+">")
	assert.NotContains(e.T, config.Metadata, "jetbind-migration")
	assert.Nil(e.T, config.SubjectTransform)
	assert.False(e.T, e.Consumer(e.name, e.durable).Paused)
	for name := range e.JS.StreamNames(e.T.Context()).Name() {
		assert.False(e.T, strings.HasPrefix(name, e.name+"__migration"), name)
	}
}

// aWrite matches the requests by which a migration changes something.
var aWrite = regexp.MustCompile(`PUB (\$JS\.API\.(STREAM|CONSUMER)\.(CREATE|UPDATE|DELETE|PURGE|SNAPSHOT|RESTORE|PAUSE)|` +
	`\$JS\.SNAPSHOT\.RESTORE|\S+__migration_backup\.(record|chunk|closed))\S* \S+ [\d ]+\r\n(\{\r\n)?`)

// tripwire is a connection that calls sent after each such request. Once that
// returns false it is dead, as a killed process's would be.
type tripwire struct {
	net.Conn
	sent func(request string) bool
}

func (w *tripwire) Dial(network, address string) (_ net.Conn, err error) {
	w.Conn, err = net.DialTimeout(network, address, e2e.Patience)
	return w, err
}

func (w *tripwire) Write(data []byte) (int, error) {
	n, err := w.Conn.Write(data)
	for _, request := range aWrite.FindAll(data, -1) {
		isProbe := bytes.HasSuffix(request, []byte("{\r\n"))
		if !isProbe && !w.sent(strings.Fields(string(request))[1]) {
			return n, w.Close()
		}
	}
	return n, err
}

// applyBeside provisions, and calls meddle after each request that changes something.
func (e *estate) applyBeside(needs plan.Connection, meddle func(request string)) ([]plan.Change, error) {
	nc, err := nats.Connect(e.Nodes[0].URL(), nats.SetCustomDialer(&tripwire{sent: func(request string) bool {
		meddle(request)
		return true
	}}))
	require.NoError(e.T, err)
	defer nc.Close()
	return provisioning.Apply(e.T.Context(), nc, needs)
}

// applyUntil provisions on a connection that dies after the request for which
// fatal is true. It reports whether that happened.
func (e *estate) applyUntil(yaml string, fatal func(request string) bool) (killed bool) {
	e.T.Helper()
	dead := make(chan struct{})
	die := sync.OnceFunc(func() { close(dead) })
	nc, err := nats.Connect(e.Nodes[0].URL(), nats.NoReconnect(), nats.Timeout(e2e.Patience), nats.SetCustomDialer(&tripwire{sent: func(request string) bool {
		if fatal(request) {
			die()
			return false
		}
		return true
	}}))
	require.NoError(e.T, err)
	defer nc.Close()

	ctx, cancel := context.WithCancel(e.T.Context())
	defer cancel()
	needs, done := e.plan(yaml), make(chan error, 1)
	go func() {
		_, err := provisioning.Apply(ctx, nc, needs)
		done <- err
	}()
	select {
	case <-dead:
	case err = <-done:
	case <-time.After(2 * e2e.Patience):
		require.Fail(e.T, "the migration neither ended nor reached its fatal request")
	}
	select {
	case <-dead:
		return true
	default:
		require.NoError(e.T, err)
		return false
	}
}

// killAfter kills a migration once it has sent the first request that ends so.
func (e *estate) killAfter(yaml, ending string) {
	e.T.Helper()
	require.True(e.T, e.applyUntil(yaml, func(request string) bool { return strings.HasSuffix(request, ending) }))
}

// sideBySide runs subtests that mostly wait, without the limit that t.Parallel has.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
