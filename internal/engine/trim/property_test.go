package trim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// TestMain sets defaults that -rapid.seed and -rapid.checks override.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var (
	anySubject = rapid.SampledFrom([]string{"log.a", "log.b", "log.c"})
	anyFilters = rapid.SampledFrom([][]string{{"log.*"}, {"log.a"}, {"log.b"}, {"log.a", "log.c"}, {"log.idle"}})
	anyWait    = rapid.SampledFrom([]time.Duration{time.Second, 10 * time.Second, 2 * time.Minute, 40 * time.Minute, 2 * time.Hour})
)

// events are what can befall a log. Each draws its details from the test.
type events struct {
	*model
	// burst is the most messages that one event publishes or delivers.
	burst int
	named int
}

func (e *events) all() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"publish":         e.publishSome,
		"publish more":    e.publishSome,
		"schedule":        e.schedule,
		"wait":            e.wait,
		"add a consumer":  e.addConsumer,
		"change a stream": e.changeStream,
		"deliver":         e.onConsumer(e.deliver),
		"handle":          e.onConsumer(e.handle),
		"catch up":        e.onConsumer(func(_ *rapid.T, c *modelConsumer) { e.catchUp(c) }),
		"exhaust":         e.onConsumer(e.exhaust),
		"upset":           e.onConsumer(e.upset),
	}
}

func (e *events) onConsumer(event func(*rapid.T, *modelConsumer)) func(*rapid.T) {
	return func(t *rapid.T) {
		if len(e.consumers) > 0 {
			event(t, e.consumers[rapid.IntRange(0, len(e.consumers)-1).Draw(t, "consumer")])
		}
	}
}

func (e *events) publishSome(t *rapid.T) {
	subject := anySubject.Draw(t, "subject")
	for range rapid.SampledFrom([]int{1, e.burst / 3, e.burst}).Draw(t, "messages") {
		e.publish(subject, nil)
	}
}

func (e *events) wait(t *rapid.T) { e.now = e.now.Add(anyWait.Draw(t, "wait")) }

func (e *events) schedule(*rapid.T) {
	if e.config.AllowMsgSchedules {
		e.publish(fmt.Sprint("log._sch.", e.last), nats.Header{natsjs.ScheduleHeader: {"@at 2100-01-01T00:00:00Z"}})
	}
}

func (e *events) addConsumer(t *rapid.T) {
	if len(e.consumers) == 4 {
		return
	}
	e.named++
	c := &modelConsumer{name: fmt.Sprint("c", e.named), created: e.tick(), filters: anyFilters.Draw(t, "filters")}
	c.reader, c.maxDeliver = rapid.Bool().Draw(t, "reader"), rapid.SampledFrom([]int{-1, 3}).Draw(t, "max_deliver")
	if rapid.Bool().Draw(t, "starts at new") {
		c.cursor = e.last
	}
	e.consumers = append(e.consumers, c)
}

func (e *events) changeStream(t *rapid.T) {
	e.config.Metadata = map[string]string{wire.Keep: modelKeep.String()}
	switch rapid.SampledFrom([]string{"mend", "mend", "recreate", "empty", "migrate", "unmark"}).Draw(t, "change") {
	case "recreate":
		e.created, e.messages, e.last, e.consumers = e.tick(), nil, 0, nil
		e.publishSome(t)
	case "empty": // as a restart does to a cluster's memory stream
		e.messages, e.last = nil, 0
		for _, c := range e.consumers {
			*c = modelConsumer{name: c.name, created: c.created, filters: c.filters, reader: c.reader}
		}
		e.publishSome(t)
	case "migrate":
		e.config.Metadata["jetbind-migration"] = "under way"
	case "unmark":
		e.config.Metadata = nil
	}
}

func (e *events) deliver(t *rapid.T, c *modelConsumer) {
	e.pull(c, rapid.SampledFrom([]int{1, min(e.burst, readAhead), readAhead}).Draw(t, "batch"))
}

func (e *events) handle(t *rapid.T, c *modelConsumer) {
	if len(c.held) == 0 {
		return
	}
	index := 0
	if !c.reader {
		index = rapid.IntRange(0, len(c.held)-1).Draw(t, "from")
	}
	c.settle(index, rapid.IntRange(1, len(c.held)-index).Draw(t, "handled"))
}

func (e *events) catchUp(c *modelConsumer) {
	for c.exhausted = nil; len(c.held)+len(e.undelivered(c)) > 0; e.pull(c, readAhead) {
		c.settle(0, len(c.held))
	}
	e.pull(c, readAhead)
}

// exhaust lets all that is in flight use up its deliveries.
func (e *events) exhaust(_ *rapid.T, c *modelConsumer) {
	if !c.reader && c.maxDeliver > 0 && len(c.held) > 0 {
		c.exhausted = append(c.exhausted, c.held...)
		c.settle(0, len(c.held))
	}
}

func (e *events) upset(t *rapid.T, c *modelConsumer) {
	switch rapid.SampledFrom([]string{"offline", "online", "online", "widen", "rewind", "recreate", "delete"}).Draw(t, "upset") {
	case "offline":
		c.offline = true
	case "online":
		c.offline = false
	case "widen":
		c.filters = []string{"log.*"}
	case "rewind":
		c.rewind()
	case "recreate":
		*c = modelConsumer{name: c.name, created: e.tick(), filters: c.filters, reader: c.reader, maxDeliver: c.maxDeliver}
	case "delete":
		e.consumers = slices.DeleteFunc(e.consumers, func(other *modelConsumer) bool { return other == c })
	}
}

// pass trims once, while any event may fall between the trimmer's readings.
func (e *events) pass(t *rapid.T, replica *trimmer) {
	all := e.all()
	names := slices.Sorted(maps.Keys(all))
	e.meddle = func() {
		if rapid.Bool().Draw(t, "meddle") {
			all[rapid.SampledFrom(names).Draw(t, "meanwhile")](t)
		}
	}
	defer func() { e.meddle = func() {} }()
	for _, c := range e.consumers {
		c.rescueHidden()
	}
	e.sawCrowded = false
	_, _ = replica.pass(t.Context()) // in doubt it fails, which harms nothing
}

func TestTrimmingRemovesAllThatIsDueAndNothingThatIsNeeded(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		// Only a large log takes a reader beyond what it fetches ahead.
		size := rapid.SampledFrom([]int{12, 12, 40, 40, 1500}).Draw(t, "max_msgs")
		e := &events{model: newModel(int64(size), size < 100 && rapid.Bool().Draw(t, "schedules")), burst: size / 2}
		if rapid.Bool().Draw(t, "starts at last") {
			e.newest = anyFilters.Draw(t, "newest")
		}
		options := Options{Stream: "LOG", Readers: true, Newest: e.newest}
		replicas := []*trimmer{{Options: options, api: e.model}, {Options: options, api: e.model}}

		actions := e.all()
		actions["a pass"] = func(t *rapid.T) { e.pass(t, replicas[0]) }
		actions["another pass"] = actions["a pass"]
		actions["another replica's pass"] = func(t *rapid.T) { e.pass(t, replicas[1]) }
		actions[""] = func(t *rapid.T) { require.Empty(t, e.harm) }
		t.Repeat(actions)

		// Once all is well and handled, only holders and the newest message stay.
		e.config.Metadata = map[string]string{wire.Keep: modelKeep.String()}
		for range 4 {
			e.now = e.now.Add(2 * modelKeep)
			for _, c := range e.consumers {
				c.offline = false
				e.catchUp(c)
			}
			_, err := replicas[0].pass(t.Context())
			require.NoError(t, err)
		}
		require.Empty(t, e.harm)
		newest, err := replicas[0].newest(t.Context())
		require.NoError(t, err)
		left := slices.DeleteFunc(e.messages, func(m *link.Stored) bool {
			return m.Header[natsjs.ScheduleHeader] != nil || newest > 0 && m.Sequence >= newest
		})
		require.Empty(t, left)
	})
}
