package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

const (
	orderAsJSON    = `{"id":7}`
	orderAsMsgpack = "\x81\xa2id\x07"
)

func TestCodecPerConnectionAndPerTarget(t *testing.T) {
	t.Parallel()
	plain, packed := newWorld(t), newWorld(t)
	m := plain.module("", func(cfg *jetstream.Config) {
		cfg.Servers, cfg.Connections = nil, map[string]jetstream.ConnectionConfig{
			"default": {Servers: []string{plain.URL()}},
			"packed":  {Servers: []string{packed.URL()}, Codec: msgpack.Codec{}},
		}
		cfg.Targets = map[string]jetstream.TargetConfig{"metering": {Codec: msgpack.Codec{}}}
	})
	var got recorder[order]
	orderCreated.Handle(m, got.handle)
	orderCreated.Handle(m, got.handle, jetstream.OnConnection("packed"))
	plain.Start(m)
	metering := plain.module("name: metering", func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
	orderCreated.Handle(metering, got.handle)
	plain.Start(metering)

	for i, c := range []struct {
		on   *world
		to   jetstream.Target
		body string
	}{
		{plain, m.Target("orders"), orderAsJSON},
		{packed, m.Target("orders").Via("packed"), orderAsMsgpack},
		{plain, m.Target("metering"), orderAsMsgpack},
	} {
		tap := newNestTap(c.on, "*.ev.order.created")
		_, err := orderCreated.Publish(t.Context(), c.to, order{7})
		require.NoError(t, err)
		assert.Equal(t, order{7}, got.await(t, i+1)[i].Data)
		assert.Equal(t, c.body, string(tap.all()[0].Data))
	}

	packed.publishRaw(eventPrefix+"order.created", orderAsJSON, nil)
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
			w := newWorld(t)
			m := w.module("rpc: {mode: "+mode+"}", func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
			failures := map[string]error{
				"chosen":      &jetstream.CommandError{Code: "NOT_FOUND", Message: "no such order", Details: map[string]any{"near": order{7}}},
				"unencodable": &jetstream.CommandError{Code: "BAD", Message: "odd details", Details: map[string]any{"z": 1i}},
				"internal":    errors.New("the password is wrong"),
			}
			const fail jetstream.Command[string, order] = "fail"
			fail.Handle(m, func(_ context.Context, msg *jetstream.Message[string]) (order, error) {
				return order{}, failures[msg.Data]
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
			_, err = jetstream.Command[order, order](fail).Call(t.Context(), self, order{7})
			assert.ErrorIs(t, err, jetstream.ErrInvalidMessage)
		})
	}
}
