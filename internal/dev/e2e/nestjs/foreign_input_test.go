package nestjs_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

// echoAsError is answered by a plain client, with its request as the error's body.
const echoAsError jetstream.Command[[]byte, []byte] = "echo"

func serveEchoAsError(w *e2e.World) {
	w.T.Helper()
	nc := w.JS.Conn()
	_, err := nc.Subscribe("nest__microservice.cmd.echo", func(request *nats.Msg) {
		_ = request.RespondMsg(&nats.Msg{Header: nats.Header{wire.Error: {"true"}}, Data: request.Data})
	})
	require.NoError(w.T, err)
	require.NoError(w.T, nc.Flush())
}

func errorFrom(t *testing.T, m *jetstream.Module, body string) *jetstream.CommandError {
	t.Helper()
	_, err := echoAsError.Call(t.Context(), m.Target("nest"), []byte(body))
	got, ok := errors.AsType[*jetstream.CommandError](err)
	require.True(t, ok, err)
	return &jetstream.CommandError{Code: got.Code, Message: got.Message, Details: got.Details}
}

func TestANestErrorLosesNothingOnItsWay(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	serveEchoAsError(w)
	m := w.Module("")
	w.Start(m)
	type details = map[string]any
	for body, want := range map[string]jetstream.CommandError{
		`{"code":1000001,"message":"no"}`:        {Code: "1000001", Message: "no"},
		`{"code":9007199254740993,"message":21}`: {Code: "9007199254740993", Message: "21"},
		`25000000`:                               {Message: "25000000"},
		`{"message":["id is empty","n < 1"]}`:    {Message: "id is empty; n < 1", Details: details{"message": []any{"id is empty", "n < 1"}}},
		`["a b","c"]`:                            {Message: "a b; c", Details: details{"message": []any{"a b", "c"}}},
		`{"message":{"id":1000001}}`:             {Message: `{"id":1000001}`, Details: details{"message": details{"id": 1000001.0}}},
		`404 not found`:                          {Message: "404 not found"},
		`{"code":"X","ids":[7,1.5,-9007199254740993,18446744073709551615,18446744073709551616]}`: {Code: "X", Details: details{
			"ids": []any{7.0, 1.5, int64(-9007199254740993), uint64(math.MaxUint64), json.Number("18446744073709551616")},
		}},
	} {
		assert.Equal(t, &want, errorFrom(t, m, body), body)
	}
}

func TestANestErrorsCodeInMessagePackKeepsItsDigits(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	serveEchoAsError(w)
	m := w.Module("", func(cfg *jetstream.Config) { cfg.Codec = msgpack.Codec{} })
	w.Start(m)
	body, err := msgpack.Codec{}.Marshal(map[string]any{"code": 5e9}) // msgpackr sends it as a float
	require.NoError(t, err)
	assert.Equal(t, "5000000000", errorFrom(t, m, string(body)).Code)
}

func TestAnErrorThatIsCopiedIsPassedOnWhole(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	serveEchoAsError(w)
	const body = `{"code":"BAD","id":9007199254740993,"message":["a","b"]}`
	m := w.Module("")
	echoAsError.Handle(m, func(_ context.Context, msg *jetstream.Message[[]byte]) ([]byte, error) {
		return nil, errorFrom(t, m, string(msg.Data))
	})
	w.Start(m)
	reply, err := w.JS.Conn().RequestWithContext(t.Context(), "orders__microservice.cmd.echo", []byte(body))
	require.NoError(t, err)
	assert.Equal(t, body, string(reply.Data)) //nolint:testifylint // The bytes must be the same, not only their meaning.
}
