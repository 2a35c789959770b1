package nestjs_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

const (
	orderAsJSON    = `{"id":7}`
	orderAsMsgpack = "\x81\xa2id\x07"
)

func TestCodecPerConnectionAndPerTarget(t *testing.T) {
	t.Parallel()
	plain, packed := e2e.NewWorld(t), e2e.NewWorld(t)
	m := plain.Module("", func(cfg *jetstream.Config) {
		cfg.Servers, cfg.Connections = nil, map[string]jetstream.ConnectionConfig{
			"default": {Servers: []string{plain.URL()}},
			"packed":  {Servers: []string{packed.URL()}, Codec: msgpack.Codec{}},
		}
		cfg.Targets = map[string]jetstream.TargetConfig{"metering": {Codec: msgpack.Codec{}}}
	})
	var got e2e.Recorder[e2e.Order]
	e2e.OrderCreated.Handle(m, got.Handle)
	e2e.OrderCreated.Handle(m, got.Handle, jetstream.OnConnection("packed"))
	plain.Start(m)
	metering := plain.Module("name: metering", func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
	e2e.OrderCreated.Handle(metering, got.Handle)
	plain.Start(metering)

	for i, c := range []struct {
		on   *e2e.World
		to   jetstream.Target
		body string
	}{
		{plain, m.Target("orders"), orderAsJSON},
		{packed, m.Target("orders").Via("packed"), orderAsMsgpack},
		{plain, m.Target("metering"), orderAsMsgpack},
	} {
		tap := newNestTap(c.on, "*.ev.order.created")
		_, err := e2e.OrderCreated.Publish(t.Context(), c.to, e2e.Order{ID: 7})
		require.NoError(t, err)
		assert.Equal(t, e2e.Order{ID: 7}, got.Await(t, i+1)[i].Data)
		assert.Equal(t, c.body, string(tap.all()[0].Data))
	}

	packed.PublishRaw(e2e.EventPrefix+"order.created", orderAsJSON, nil)
	packed.WaitDrained(m)
	letters := packed.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.Contains(t, letters[0].Reason, "is the sender's codec MessagePack")
}

func TestErrorRepliesUnderMsgpack(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"core", "jetstream"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			m := w.Module("rpc: {mode: "+mode+"}", func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
			failures := map[string]error{
				"chosen":      &jetstream.CommandError{Code: "NOT_FOUND", Message: "no such order", Details: map[string]any{"near": e2e.Order{ID: 7}}},
				"unencodable": &jetstream.CommandError{Code: "BAD", Message: "odd details", Details: map[string]any{"z": 1i}},
				"internal":    errors.New("the password is wrong"),
			}
			const fail jetstream.Command[string, e2e.Order] = "fail"
			fail.Handle(m, func(_ context.Context, msg *jetstream.Message[string]) (e2e.Order, error) {
				return e2e.Order{}, failures[msg.Data]
			})
			w.Start(m)

			self := m.Target("orders")
			for request, want := range map[string]string{
				"chosen":      `{"Code":"NOT_FOUND","Message":"no such order","Details":{"near":{"id":7}}}`,
				"unencodable": `{"Code":"BAD","Message":"odd details","Details":null}`,
				"internal":    `{"Code":"","Message":"Internal server error","Details":null}`,
			} {
				_, err := fail.Call(t.Context(), self, request)
				var got *jetstream.CommandError
				require.ErrorAs(t, err, &got)
				assert.JSONEq(t, want, nestJSON(t, got))
			}
			_, err := jetstream.Command[int, int]("unknown").Call(t.Context(), self, 1)
			assert.ErrorIs(t, err, jetstream.ErrNoHandler)
			_, err = jetstream.Command[e2e.Order, e2e.Order](fail).Call(t.Context(), self, e2e.Order{ID: 7})
			assert.ErrorIs(t, err, jetstream.ErrInvalidMessage)
		})
	}
}
