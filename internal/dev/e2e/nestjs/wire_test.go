package nestjs_test

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

// nestTap overhears subjects.
type nestTap struct {
	w     *e2e.World
	inbox chan *nats.Msg
	heard []*nats.Msg
}

func newNestTap(w *e2e.World, subjects ...string) *nestTap {
	tap := &nestTap{w: w, inbox: make(chan *nats.Msg, 256)}
	for _, subject := range subjects {
		_, err := w.Conn().ChanSubscribe(subject, tap.inbox)
		require.NoError(w.T, err)
	}
	require.NoError(w.T, w.Conn().Flush())
	return tap
}

func (tap *nestTap) all() []*nats.Msg {
	require.NoError(tap.w.T, tap.w.Conn().Flush())
	for len(tap.inbox) > 0 {
		msg := <-tap.inbox
		if string(msg.Data) != "+WPI" {
			tap.heard = append(tap.heard, msg)
		}
	}
	return tap.heard
}

var (
	nestNUID = regexp.MustCompile(`\b[0-9A-Za-z]{22}\b`)
	nestTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z`)
)

// nestSteady masks generated IDs and times, if they have the recorded form.
func nestSteady(text string) string {
	return nestTime.ReplaceAllString(nestNUID.ReplaceAllString(text, "{nuid}"), "{time}")
}

// nestElide cuts got where want ends in "…".
func nestElide(want, got string) string {
	start, open := strings.CutSuffix(want, "…")
	if open && strings.HasPrefix(got, start) {
		return want
	}
	return got
}

// assertNestHeader requires the recorded headers, and no others but the extra ones.
func assertNestHeader(t *testing.T, want, got nats.Header, extra ...string) {
	t.Helper()
	flat := func(header nats.Header) map[string]string {
		values := map[string]string{}
		for name := range header {
			if want[name] != nil || !slices.Contains(extra, name) {
				values[name] = nestElide(want.Get(name), nestSteady(strings.Join(header[name], "\n")))
			}
		}
		return values
	}
	assert.Equal(t, flat(want), flat(got))
}

// nestDecode reads a body as JSON text with sorted keys.
func nestDecode(t *testing.T, body []byte, packed bool) string {
	t.Helper()
	unmarshal := json.Unmarshal
	if packed {
		unmarshal = msgpack.Codec{}.Unmarshal
	}
	var value any
	if len(body) > 0 {
		require.NoError(t, unmarshal(body, &value), "%q", body)
	}
	return nestJSON(t, value)
}

func assertNestResponse(t *testing.T, c *nestCase, recorded nestMessage, got *nats.Msg) {
	t.Helper()
	want := recorded.msg()
	assert.Equal(t, want.Subject, got.Subject)
	switch {
	case strings.HasSuffix(want.Subject, "_dlq-stream"):
		assert.Equal(t, string(want.Data), string(got.Data))
		assertNestHeader(t, want.Header, got.Header, "Nats-Msg-Id", "x-original-nats-Msg-Id", "x-dead-letter-version", "x-dead-letter-terminated",
			"x-dead-letter-service", "x-original-consumer", "x-original-sequence", "x-original-stored-at")
		return
	case strings.HasSuffix(recorded.Body, "…"):
		assert.Equal(t, recorded.Body, nestElide(recorded.Body, string(got.Data)))
	default:
		require.NotEmpty(t, got.Data)
		assert.Equal(t, nestDecode(t, want.Data, recorded.Binary != nil), nestDecode(t, got.Data, c.file == "msgpack"))
	}
	assertNestHeader(t, want.Header, got.Header)
}

// useNestID stores the earlier message that the case repeats the ID of.
func useNestID(w *e2e.World, c *nestCase, s *nestService) {
	if c.Name != "same message id again" {
		return
	}
	_, err := nestSend(w, s.Module, c)
	require.NoError(w.T, err)
	w.WaitDrained(s.Module)
}

func TestWeHandleWhatNestHandled(t *testing.T) {
	t.Parallel()
	eachNestCase(t, (*nestCase).isReceived, func(t *testing.T, w *e2e.World, c *nestCase) {
		c.amend()
		request := c.request().msg()
		var services []*nestService
		var marked e2e.Recorder[any]
		for _, name := range c.receivers() {
			s := newNestService(w, name, nestRetries)
			nestMarker.Handle(s.Module, marked.Handle)
			w.Start(s.Module)
			useNestID(w, c, s)
			services = append(services, s)
		}
		first, earlier := services[0], len(services[0].seen())
		subjects := []string{wire.Identity(first.name) + "_dlq-stream", cmp.Or(request.Header.Get(wire.ReplyTo), "caller.inbox")}
		if c.file == "rpc-core" && c.Raw == nil {
			subjects = append(subjects, request.Reply)
		}
		responses, acks := newNestTap(w, subjects...), newNestTap(w, "$JS.ACK.>")
		if request.Header.Get("Nats-Schedule") != "" {
			request.Header.Set("Nats-Schedule", "@at "+wire.Time(time.Now()))
		}
		if request.Header.Get(wire.TTL) == "1500ms" {
			request.Header.Set(wire.TTL, "60500ms") // a busy machine could outlast the recorded one
		}
		require.NoError(t, w.Conn().PublishMsg(request))
		require.NoError(t, w.Conn().Flush())

		if c.file == "ordered" {
			w.PublishRaw("orders__microservice.ordered.marker", "", nil)
			marked.Await(t, 1)
		}
		e2e.Eventually(t, "the responses and acks are sent", func() bool {
			return len(responses.all()) >= len(c.responses()) && len(acks.all()) >= len(c.Acks)
		})
		for _, s := range services {
			w.WaitDrained(s.Module)
			require.NoError(t, s.Stop(t.Context()))
		}

		require.Len(t, responses.all(), len(c.responses()))
		for i, got := range responses.all() {
			assertNestResponse(t, c, c.responses()[i], got)
		}
		var wantAcks, gotAcks []string
		for _, ack := range c.Acks {
			wantAcks = append(wantAcks, strings.Split(ack, " {")[0])
		}
		for _, ack := range acks.all() {
			gotAcks = append(gotAcks, cmp.Or(strings.Split(string(ack.Data), " {")[0], nestAck))
		}
		assert.Equal(t, wantAcks, gotAcks)

		var want, got []string
		for _, h := range c.Handled {
			line := cmp.Or(h.Service, first.name) + " " + nestJSON(t, nestValue(t, h.Data))
			want = append(want, slices.Repeat([]string{line}, max(h.Deliveries, 1))...)
		}
		for _, s := range services {
			for _, msg := range s.seen()[earlier:] {
				got = append(got, s.name+" "+nestJSON(t, msg.Data))
			}
		}
		require.Equal(t, want, got)
		trace := request.Header["Traceparent"]
		if trace != nil && (w.Minor() == 11 || w.Minor() == 12) {
			request.Header = nats.Header{"traceparent": trace} // these servers rewrite the name
		}
		if len(want) > 0 && c.Handled[0].Headers != nil {
			assertNestHeader(t, nestMessage{Headers: c.Handled[0].Headers}.msg().Header, first.seen()[0].Header)
		} else if len(want) > 0 && c.file != "schedule-once" {
			assertNestHeader(t, request.Header, first.seen()[0].Header)
		}
	})
}

// nestSend does what Nest's client was asked to.
func nestSend(w *e2e.World, m *jetstream.Module, c *nestCase) (any, error) {
	ctx, cancel := context.WithTimeout(w.T.Context(), cmp.Or(time.Duration(c.Nest.TimeoutMs)*time.Millisecond, e2e.Patience))
	defer cancel()
	var opts []jetstream.SendOption
	for name, value := range c.Nest.Headers {
		opts = append(opts, jetstream.WithHeader(name, value))
	}
	if c.Name == "tracing on" {
		opts = append(opts, jetstream.WithHeader("traceparent", c.Wire[0].Headers["traceparent"].(string)))
	}
	if c.Nest.MessageID != "" {
		opts = append(opts, jetstream.WithID(c.Nest.MessageID))
	}
	if c.Nest.TTLMs > 0 {
		opts = append(opts, jetstream.WithTTL(time.Duration(c.Nest.TTLMs)*time.Millisecond))
	}
	if c.Nest.DelayMs > 0 {
		opts = append(opts, jetstream.After(time.Duration(c.Nest.DelayMs)*time.Millisecond))
	}
	to, data := m.Target(c.Nest.Target), nestValue(w.T, c.Nest.Data)
	var err error
	kind, pattern, _ := strings.Cut(c.Nest.Pattern.(string), ":")
	switch {
	case c.Nest.Op == "send":
		return jetstream.Command[any, any](c.Nest.Pattern.(string)).Call(ctx, to, data, opts...)
	case kind == "broadcast":
		_, err = jetstream.Broadcast[any](pattern).Publish(ctx, to, data, opts...)
	case kind == "ordered":
		_, err = jetstream.Ordered[any](pattern).Publish(ctx, to, data, opts...)
	case c.Name == "undefined":
		_, err = jetstream.Event[[]byte](kind).Publish(ctx, to, nil, opts...)
	default:
		_, err = jetstream.Event[any](kind).Publish(ctx, to, data, opts...)
	}
	return nil, err
}

func startNestCaller(w *e2e.World, c *nestCase) *jetstream.Module {
	name := cmp.Or(c.Nest.Service, "gateway")
	m := w.Module("name: "+name+"\n"+nestOptions[name], func(cfg *jetstream.Config) {
		if c.file == "rpc-jetstream" && !strings.HasPrefix(c.Name, "core-mode caller") {
			cfg.RPC.Mode = jetstream.RPCJetStream
		}
		if c.file == "msgpack" {
			cfg.Codec = msgpack.Codec{}
		}
	})
	w.Start(m)
	return m
}

// assertNestError requires what a caller should make of a recorded error.
func assertNestError(t *testing.T, recorded any, err error) {
	t.Helper()
	var got *jetstream.CommandError
	require.ErrorAs(t, err, &got)
	want, isObject := recorded.(map[string]any)
	if !isObject {
		want = map[string]any{"message": cmp.Or[any](recorded, "the service answered with an error")}
	}
	delete(want, "status")
	fields := maps.Collect(maps.All(got.Details))
	fields["message"] = got.Message
	if got.Code != "" {
		fields["code"] = got.Code
	}
	assert.Equal(t, want, fields)
}

func TestWeSendWhatNestSent(t *testing.T) {
	t.Parallel()
	eachNestCase(t, (*nestCase).isSent, func(t *testing.T, w *e2e.World, c *nestCase) {
		c.amend()
		switch c.Nest.Target {
		case "nobody":
		case "plain":
			newNestTap(w, "plain__microservice.>") // listens, and never answers
		default:
			s := newNestService(w, c.Nest.Target, nestRetries)
			w.Start(s.Module)
			useNestID(w, c, s)
		}
		m := startNestCaller(w, c)
		var tap *nestTap
		if c.request() != nil {
			tap = newNestTap(w, nestNUID.ReplaceAllString(c.request().Subject, "*"))
		}

		result, err := nestSend(w, m, c)
		sentinel := nestSendErrors[c.id()]
		switch {
		case sentinel != nil:
			require.ErrorIs(t, err, sentinel)
			if c.file == "ttl" && tap != nil {
				assert.Empty(t, tap.all(), "it is refused before it is sent")
				return
			}
		case c.CallerError != nil:
			assertNestError(t, c.CallerError, err)
		default:
			require.NoError(t, err)
			assert.Equal(t, nestJSON(t, c.CallerResult), nestJSON(t, result))
		}
		if tap == nil {
			return
		}
		e2e.Eventually(t, "the message is overheard", func() bool { return len(tap.all()) > 0 })
		want, got := c.request().msg(), tap.all()[0]
		var extra []string
		if c.Nest.Op == "send" {
			extra = []string{wire.Timeout}
		} else if c.Nest.DelayMs > 0 {
			want.Header.Set(wire.OriginalID, want.Header.Get(wire.MsgID))
			want.Header.Set(wire.TTL, "never")
		}
		if want.Header.Get(wire.CorrelationID) != "" { // any text will do, since it is only echoed
			want.Header.Set(wire.CorrelationID, "…")
		}
		assert.Equal(t, nestSteady(want.Subject), nestSteady(got.Subject))
		assertNestHeader(t, want.Header, got.Header, extra...)
		if c.file == "msgpack" {
			assert.Equal(t, nestJSON(t, nestValue(t, c.Nest.Data)), nestDecode(t, got.Data, true))
			return
		}
		// Go sorts a map's keys, and leaves out a time's zero milliseconds.
		body := []byte(strings.ReplaceAll(string(want.Data), ".000Z", "Z"))
		assert.Equal(t, nestDecode(t, body, false), nestDecode(t, got.Data, false))
		assert.Len(t, got.Data, len(body))
	})
}

func TestWeUnderstandNestsReplies(t *testing.T) {
	t.Parallel()
	eachNestCase(t, (*nestCase).isAnswered, func(t *testing.T, w *e2e.World, c *nestCase) {
		reply := c.responses()[0].msg()
		if c.file == "rpc-jetstream" {
			createNestTopology(w, nestTopology(t, "billing"))
		}
		_, err := w.Conn().Subscribe("billing__microservice.cmd.q", func(request *nats.Msg) {
			answer := &nats.Msg{Subject: cmp.Or(request.Header.Get(wire.ReplyTo), request.Reply), Header: maps.Clone(reply.Header), Data: reply.Data}
			if answer.Header[wire.CorrelationID] != nil {
				answer.Header[wire.CorrelationID] = request.Header[wire.CorrelationID]
			}
			assert.NoError(t, w.Conn().PublishMsg(answer))
		})
		require.NoError(t, err)
		require.NoError(t, w.Conn().Flush())

		result, err := jetstream.Command[any, any]("q").Call(t.Context(), startNestCaller(w, c).Target("billing"), 1)
		failed := reply.Header[wire.Error] != nil
		switch {
		case strings.HasPrefix(string(reply.Data), "\xd4\x72"):
			assert.ErrorContains(t, err, "useRecords: false")
		case failed:
			var recorded any
			require.NoError(t, json.Unmarshal([]byte(nestDecode(t, reply.Data, false)), &recorded))
			assertNestError(t, recorded, err)
		default:
			require.NoError(t, err)
			assert.Equal(t, nestDecode(t, reply.Data, c.file == "msgpack"), nestJSON(t, result))
		}
	})
}
