package jetstream_test

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/jetstream/msgpack"
)

const errClosed jetstream.ErrorCode = "CLOSED"

type soldOut struct {
	Left int `json:"left"`
}

func (soldOut) CommandCode() string { return "SOLD_OUT" }
func (e soldOut) Error() string     { return fmt.Sprintf("only %d left", e.Left) }

// awkward has the details that a trip through a map, or the reply's own keys, could spoil.
type awkward struct {
	Code    int
	Message string
	Status  string `json:"status"`
	Large   int64
	Bytes   []byte
	When    time.Time
	ByID    map[int]string
}

func (*awkward) CommandCode() string { return "AWKWARD" }
func (e *awkward) Error() string     { return "awkward: " + e.Message }

type worded struct {
	Message string `json:"message"`
}

func (worded) CommandCode() string { return "WORDED" }
func (e worded) Error() string     { return "refused: " + e.Message }

type withCause struct{ Cause error }

func (withCause) CommandCode() string { return "WITH_CAUSE" }
func (withCause) Error() string       { return "it has a cause" }

// gobCodec writes a map, but cannot read one without being told its type.
type gobCodec struct{}

func (gobCodec) Marshal(v any) ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(v)
	return data.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

// strictCodec refuses a key that the struct lacks.
type strictCodec struct{}

func (strictCodec) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

func (strictCodec) Unmarshal(data []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(v)
}

const failCommand jetstream.Command[int, int] = "fail"

// failing starts a service whose command returns the failure at the index that it is sent.
func failing(t *testing.T, codec jetstream.Codec, failures ...error) (*jetstreamtest.Server, *jetstream.Module) {
	t.Helper()
	server := jetstreamtest.NewServer(t)
	cfg := server.Config("stock")
	cfg.Codec = codec
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	failCommand.Handle(m, func(_ context.Context, msg *jetstream.Message[int]) (int, error) { return 0, failures[msg.Data] })
	server.Start(m)
	return server, m
}

func detailsOf[E error](t *testing.T, err error) E {
	t.Helper()
	details, found := errors.AsType[E](err)
	require.True(t, found, "%T in %v", details, err)
	return details
}

func TestADeclaredErrorReachesTheCallerInEveryCodec(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]jetstream.Codec{"default": nil, "msgpack": msgpack.Codec{}, "gob": gobCodec{}, "strict": strictCodec{}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			odd := &awkward{7, "own", "error", 1<<62 + 1, []byte{0, 255}, time.Unix(5, 6).UTC(), map[int]string{3: "c"}}
			_, m := failing(t, codec, fmt.Errorf("private: %w", errClosed), fmt.Errorf("private: %w", soldOut{Left: 3}),
				odd, worded{"no"}, withCause{errors.New("private")})
			var got [5]error
			for i := range got {
				_, got[i] = failCommand.Call(t.Context(), m.Self(), i)
				assert.NotContains(t, got[i].Error(), "private")
			}

			assert.ErrorIs(t, got[0], errClosed)
			assert.EqualError(t, detailsOf[*jetstream.CommandError](t, got[0]), "CLOSED")
			assert.NotErrorIs(t, got[0], soldOut{})
			assert.NotErrorAs(t, got[0], new(soldOut))

			assert.ErrorIs(t, got[1], soldOut{})
			assert.NotErrorIs(t, got[1], errClosed)
			assert.Equal(t, soldOut{Left: 3}, detailsOf[soldOut](t, got[1]))
			assert.Equal(t, &soldOut{Left: 3}, detailsOf[*soldOut](t, got[1]))

			assert.Equal(t, odd, detailsOf[*awkward](t, got[2]))
			assert.Equal(t, worded{"no"}, detailsOf[worded](t, got[3]))
			assert.Equal(t, withCause{}, detailsOf[withCause](t, got[4]))
		})
	}
}

func TestADeclaredErrorIsAnRpcExceptionOnTheWire(t *testing.T) {
	t.Parallel()
	server, m := failing(t, nil, soldOut{Left: 3})
	reply, err := server.Conn().Request("stock__microservice.cmd.fail", []byte("0"), time.Minute)
	require.NoError(t, err)
	assert.Equal(t, "true", reply.Header.Get("x-error"))
	assert.JSONEq(t, `{"code": "SOLD_OUT", "message": "only 3 left", "left": 3}`, string(reply.Data))

	// The peer fails with whatever it is sent.
	_, err = server.Conn().Subscribe("peer__microservice.cmd.echo", func(msg *nats.Msg) {
		assert.NoError(t, msg.RespondMsg(&nats.Msg{Header: nats.Header{"x-error": {"true"}}, Data: msg.Data}))
	})
	require.NoError(t, err)
	require.NoError(t, server.Conn().Flush())
	const echo jetstream.Command[[]byte, int] = "echo"

	_, err = echo.Call(t.Context(), m.Target("peer"), []byte(`{"code": "SOLD_OUT", "left": 9, "added": true}`))
	assert.Equal(t, soldOut{Left: 9}, detailsOf[soldOut](t, err))

	_, err = echo.Call(t.Context(), m.Target("peer"), []byte(`{"code": "SOLD_OUT", "left": "many"}`))
	assert.ErrorIs(t, err, soldOut{})
	assert.NotErrorAs(t, err, new(soldOut))
}

func TestADeclaredErrorFromAnotherCallIsNotPassedOn(t *testing.T) {
	t.Parallel()
	_, inner := failing(t, nil, soldOut{Left: 3})
	_, received := failCommand.Call(t.Context(), inner.Self(), 0)
	_, outer := failing(t, nil, received)

	_, err := failCommand.Call(t.Context(), outer.Self(), 0)

	assert.NotErrorIs(t, err, soldOut{})
	assert.ErrorContains(t, err, "Internal server error")
}

func TestACommandErrorMadeByHandMatchesToo(t *testing.T) {
	t.Parallel()
	err := &jetstream.CommandError{Code: "SOLD_OUT", Details: map[string]any{"left": 2}}
	assert.ErrorIs(t, err, soldOut{})
	assert.Equal(t, soldOut{Left: 2}, detailsOf[soldOut](t, err))
	assert.NotErrorIs(t, &jetstream.CommandError{Message: "no code"}, jetstream.ErrorCode(""))
}
