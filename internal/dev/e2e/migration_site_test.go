package e2e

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

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

// estate is one service's event stream, which a test migrates. Several can share a world.
type estate struct {
	*world
	service, prefix, name, durable, backup string
}

func (w *world) estate(t *testing.T, service string) *estate {
	own := *w
	own.t = t
	id := service + "__microservice"
	return &estate{&own, service, id + ".ev.", id + "_ev-stream", id + "_ev-consumer", id + "_ev-stream__migration_backup"}
}

// yaml states the stream's and the consumer's settings, each a list of "key: value".
func (e *estate) yaml(allow bool, stream, consumer string) string {
	return fmt.Sprintf("name: %s\ndlq: {stream: {max_bytes: 1MiB}}\nprovisioning: {allow_destructive_migration: %t}\n"+
		"events: {consumer: {%s}, stream: {max_bytes: 16MiB, num_replicas: %d, %s}}", e.service, allow, consumer, len(e.nodes), stream)
}

func (e *estate) replica(yaml string, edits ...func(*jetstream.Config)) (*jetstream.Module, *recorder[order]) {
	m, handled := e.module(yaml, edits...), &recorder[order]{}
	orderCreated.Handle(m, handled.handle)
	return m, handled
}

func (e *estate) plan(yaml string) provisioning.Connection {
	m, _ := e.replica(yaml)
	plan, err := m.Plan()
	require.NoError(e.t, err)
	return plan.Connections[0]
}

// apply provisions without consuming, and returns the actions by entity.
func (e *estate) apply(yaml string) map[string]provisioning.Action {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), 2*patience)
	defer cancel()
	changes, err := provisioning.Apply(ctx, e.Conn(), e.plan(yaml))
	require.NoError(e.t, err)
	actions := map[string]provisioning.Action{}
	for _, c := range changes {
		actions[c.Entity()] = c.Action
	}
	return actions
}

// fill stores orders from first to last, each with an ID and a header of two values.
func (e *estate) fill(first, last int) {
	for id := first; id <= last; id++ {
		e.publishRaw(e.prefix+"order.created", fmt.Sprintf(`{"id":%d}`, id),
			nats.Header{"Nats-Msg-Id": {fmt.Sprint("order-", id)}, "x-tag": {"a", fmt.Sprint(id)}, "Nats-Expected-Stream": {e.name}})
	}
}

func (e *estate) addConsumer(config natsjs.ConsumerConfig) {
	_, err := e.js.CreateConsumer(e.t.Context(), e.name, config)
	require.NoError(e.t, err)
}

// take acks the next n messages of a consumer, and returns their orders' IDs.
func (e *estate) take(durable string, n int) (ids []int) {
	e.t.Helper()
	var consumer natsjs.Consumer
	eventually(e.t, durable+" answers", func() bool { // a cluster drops requests until it has a leader
		ctx, cancel := context.WithTimeout(e.t.Context(), time.Second)
		defer cancel()
		var err error
		consumer, err = e.js.Consumer(ctx, e.name, durable)
		return err == nil
	})
	for range n {
		var msg natsjs.Msg
		var err error
		eventually(e.t, durable+" has a leader", func() bool {
			msg, err = consumer.Next(natsjs.FetchMaxWait(patience))
			return !errors.Is(err, nats.ErrNoResponders)
		})
		require.NoError(e.t, err)
		var id int
		_, err = fmt.Sscanf(string(msg.Data()), `{"id":%d}`, &id)
		require.NoError(e.t, err)
		assert.Equal(e.t, e.prefix+"order.created", msg.Subject())
		assert.Equal(e.t, fmt.Sprint("order-", id), msg.Headers().Get("Nats-Msg-Id"))
		assert.Equal(e.t, []string{"a", fmt.Sprint(id)}, msg.Headers().Values("x-tag"))
		if consumer.CachedInfo().Config.AckPolicy != natsjs.AckNonePolicy {
			require.NoError(e.t, msg.DoubleAck(e.t.Context()))
		}
		ids = append(ids, id)
	}
	return ids
}

// assertOwed checks that a consumer has exactly the orders from first to last left.
func (e *estate) assertOwed(durable string, first, last int) {
	e.t.Helper()
	assert.Equal(e.t, span(first, last), e.take(durable, last-first+1), durable)
	assert.Zero(e.t, e.consumer(e.name, durable).NumPending, durable)
}

func span(first, last int) (ids []int) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

// assertOpen checks that nothing of a migration is left.
func (e *estate) assertOpen() {
	e.t.Helper()
	config := e.stream(e.name).Config
	assert.Contains(e.t, config.Subjects, e.prefix+">")
	assert.NotContains(e.t, config.Metadata, "jetbind-migration")
	assert.Nil(e.t, config.SubjectTransform)
	assert.False(e.t, e.consumer(e.name, e.durable).Paused)
	for name := range e.js.StreamNames(e.t.Context()).Name() {
		assert.False(e.t, strings.HasPrefix(name, e.name+"__migration"), name)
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
	w.Conn, err = net.DialTimeout(network, address, patience)
	return w, err
}

func (w *tripwire) Write(data []byte) (int, error) {
	n, err := w.Conn.Write(data)
	for _, request := range aWrite.FindAll(data, -1) {
		if isProbe := bytes.HasSuffix(request, []byte("{\r\n")); !isProbe && !w.sent(strings.Fields(string(request))[1]) {
			return n, w.Close()
		}
	}
	return n, err
}

// applyBeside provisions, and calls meddle after each request that changes something.
func (e *estate) applyBeside(plan provisioning.Connection, meddle func(request string)) ([]provisioning.Change, error) {
	nc, err := nats.Connect(e.nodes[0].URL(), nats.SetCustomDialer(&tripwire{sent: func(request string) bool {
		meddle(request)
		return true
	}}))
	require.NoError(e.t, err)
	defer nc.Close()
	return provisioning.Apply(e.t.Context(), nc, plan)
}

// applyUntil provisions on a connection that dies after the request for which
// fatal is true. It reports whether that happened.
func (e *estate) applyUntil(yaml string, fatal func(request string) bool) (killed bool) {
	e.t.Helper()
	dead := make(chan struct{})
	die := sync.OnceFunc(func() { close(dead) })
	nc, err := nats.Connect(e.nodes[0].URL(), nats.NoReconnect(), nats.Timeout(patience), nats.SetCustomDialer(&tripwire{sent: func(request string) bool {
		if fatal(request) {
			die()
			return false
		}
		return true
	}}))
	require.NoError(e.t, err)
	defer nc.Close()

	ctx, cancel := context.WithCancel(e.t.Context())
	defer cancel()
	plan, done := e.plan(yaml), make(chan error, 1)
	go func() {
		_, err := provisioning.Apply(ctx, nc, plan)
		done <- err
	}()
	select {
	case <-dead:
	case err = <-done:
	case <-time.After(2 * patience):
		require.Fail(e.t, "the migration neither ended nor reached its fatal request")
	}
	select {
	case <-dead:
		return true
	default:
		require.NoError(e.t, err)
		return false
	}
}

// killAfter kills a migration once it has sent the first request that ends so.
func (e *estate) killAfter(yaml, ending string) {
	e.t.Helper()
	require.True(e.t, e.applyUntil(yaml, func(request string) bool { return strings.HasSuffix(request, ending) }))
}

// sideBySide runs subtests that mostly wait, without the limit that t.Parallel has.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
