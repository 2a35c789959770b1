package sending_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	"github.com/jetbind/jetbind/jetstream"
)

const commandStream = "orders__microservice_cmd-stream"

func inBothRPCModes(t *testing.T, test func(t *testing.T, mode string)) {
	t.Helper()
	for _, mode := range []string{"core", "jetstream"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

func TestEachCommandRunsOnOneReplicaAndGetsItsOwnReply(t *testing.T) {
	t.Parallel()
	inBothRPCModes(t, func(t *testing.T, mode string) {
		w := e2e.NewWorld(t)
		var runs atomic.Int32
		for range 2 {
			m := w.Module(e2e.RPCModeYAML(mode))
			e2e.DoubleCommand.Handle(m, func(ctx context.Context, msg *jetstream.Message[int]) (int, error) {
				runs.Add(1)
				return e2e.DoubleIt(ctx, msg)
			})
			w.Start(m)
		}
		orders := w.OrdersAsCalled("targets: {orders: {" + e2e.RPCModeYAML(mode) + "}}")
		var calls sync.WaitGroup
		for n := range 100 {
			calls.Go(func() { e2e.AssertDoubles(t, orders, n) })
		}
		calls.Wait()
		assert.EqualValues(t, 100, runs.Load())
	})
}

func TestCallersDeadlineReachesTheHandler(t *testing.T) {
	t.Parallel()
	inBothRPCModes(t, func(t *testing.T, mode string) {
		w := e2e.NewWorld(t)
		m := w.Module(e2e.RPCModeYAML(mode))
		const deadlineOf, limited jetstream.Command[int, time.Time] = "deadline", "limited"
		deadlineOf.Handle(m, func(ctx context.Context, _ *jetstream.Message[int]) (time.Time, error) {
			deadline, _ := ctx.Deadline()
			return deadline, nil
		})
		limited.Handle(m, func(ctx context.Context, _ *jetstream.Message[int]) (time.Time, error) {
			<-ctx.Done()
			return time.Time{}, ctx.Err()
		}, jetstream.WithTimeout(10*time.Millisecond))
		w.Start(m)
		orders := w.OrdersAsCalled("rpc: {timeout: 2h, mode: " + mode + "}")

		want := time.Now().Add(time.Hour)
		ctx, cancel := context.WithDeadline(t.Context(), want)
		defer cancel()
		got, err := deadlineOf.Call(ctx, orders, 0)
		require.NoError(t, err)
		assert.WithinDuration(t, want, got, e2e.Patience)

		got, err = deadlineOf.Call(t.Context(), orders, 0)
		require.NoError(t, err)
		assert.WithinDuration(t, want.Add(time.Hour), got, e2e.Patience, "rpc.timeout stands in for a deadline")

		_, err = e2e.PatientCall(t, limited, orders, 0)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorAs(t, err, new(*jetstream.CommandError), "the service answered")
	})
}

func TestEveryFailedCommandIsAnswered(t *testing.T) {
	t.Parallel()
	inBothRPCModes(t, func(t *testing.T, mode string) {
		w := e2e.NewWorld(t, "max_payload: 64KB")
		m := w.Module(e2e.RPCModeYAML(mode))
		const act jetstream.Command[string, any] = "act"
		huge := strings.Repeat("x", 100<<10)
		chosen := &jetstream.CommandError{Code: "NOT_FOUND", Message: "no such order", Details: map[string]any{"id": "7"}}
		e2e.DoubleCommand.Handle(m, e2e.DoubleIt)
		act.Handle(m, func(ctx context.Context, msg *jetstream.Message[string]) (any, error) {
			switch msg.Data {
			case "chosen":
				return nil, fmt.Errorf("secret: %w", chosen)
			case "relayed":
				return act.Call(ctx, m.Target("orders"), "chosen")
			case "panic":
				panic("secret")
			case "typed nil":
				return nil, (*jetstream.CommandError)(nil)
			case "unencodable":
				return func() {}, nil
			case "huge reply":
				return huge, nil
			case "huge error":
				return nil, &jetstream.CommandError{Message: huge}
			}
			return nil, errors.New("secret")
		})
		w.Start(m)
		orders := w.OrdersAsCalled(e2e.RPCModeYAML(mode))
		answerTo := func(pattern, request string) *jetstream.CommandError {
			_, err := e2e.PatientCall(t, jetstream.Command[string, any](pattern), orders, request)
			answer, ok := errors.AsType[*jetstream.CommandError](err)
			require.True(t, ok, "%s %s: %v", pattern, request, err)
			return answer
		}

		answer := answerTo("act", "chosen")
		assert.Equal(t, []any{chosen.Code, chosen.Message, chosen.Details}, []any{answer.Code, answer.Message, answer.Details})
		for _, request := range []string{"plain", "relayed", "panic", "typed nil", "unencodable"} {
			answer := answerTo("act", request)
			assert.EqualError(t, answer, "Internal server error", request)
			assert.Empty(t, answer.Details, request)
		}
		assert.ErrorIs(t, answerTo("act", "huge reply"), jetstream.ErrTooLarge)
		assert.ErrorIs(t, answerTo("act", "huge error"), jetstream.ErrTooLarge)
		assert.ErrorIs(t, answerTo("unknown", ""), jetstream.ErrNoHandler)
		assert.ErrorIs(t, answerTo("double", "not a number"), jetstream.ErrInvalidMessage)
		_, err := e2e.PatientCall(t, act, orders, huge)
		assert.ErrorIs(t, err, jetstream.ErrTooLarge)
		_, err = e2e.PatientCall(t, e2e.DoubleCommand, m.Target("nobody"), 1)
		assert.ErrorIs(t, err, jetstream.ErrNoResponder)
		e2e.AssertDoubles(t, orders, 21)

		if mode == "jetstream" {
			e2e.Eventually(t, "each answered command is acked", func() bool { return w.Stream(commandStream).State.Msgs == 0 })
			assert.Empty(t, w.DeadLetters(m))
		}
	})
}

func TestMismatchedRPCModesFailAndRunNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ service, caller string }{
		"core caller":                 {"rpc: {mode: jetstream}", "core"},
		"core caller, renamed stream": {"rpc: {mode: jetstream, stream: {name: COMMANDS}}", "core"},
		"jetstream caller":            {"rpc: {mode: core}", "jetstream"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := e2e.NewWorld(t)
			m := w.Module(c.service)
			const echo jetstream.Command[int, any] = "echo"
			echo.Handle(m, func(context.Context, *jetstream.Message[int]) (any, error) {
				t.Error("the handler ran")
				return 0, nil
			})
			w.Start(m)
			_, err := e2e.PatientCall(t, echo, w.OrdersAsCalled(e2e.RPCModeYAML(c.caller)), 1)
			assert.ErrorIs(t, err, jetstream.ErrNoResponder)
			assert.ErrorContains(t, err, "mode")
			if c.caller == "core" {
				e2e.Eventually(t, "the stored command is a dead letter", func() bool { return len(w.DeadLetters(m)) == 1 })
			}
		})
	}
}

func TestResultThatLooksLikeAPublishAckIsAResult(t *testing.T) {
	t.Parallel()
	inBothRPCModes(t, func(t *testing.T, mode string) {
		w := e2e.NewWorld(t)
		m := w.Module(e2e.RPCModeYAML(mode))
		const echo jetstream.Command[json.RawMessage, json.RawMessage] = "echo"
		echo.Handle(m, func(_ context.Context, msg *jetstream.Message[json.RawMessage]) (json.RawMessage, error) {
			return msg.Data, nil
		})
		w.Start(m)
		for _, body := range []string{
			`{"stream":"` + commandStream + `","seq":1}`,
			`{"error":{"code":503,"err_code":10077,"description":"full"},"stream":"S","seq":0}`,
		} {
			result, err := e2e.PatientCall(t, echo, m.Target("orders"), json.RawMessage(body))
			require.NoError(t, err)
			assert.JSONEq(t, body, string(result))
		}
	})
}

func TestStreamThatObservesCoreCommandsDoesNotAnswerThem(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	// It acks the first command and refuses the second.
	w.PlatformStream(natsjs.StreamConfig{Name: "AUDIT", Subjects: []string{"orders__microservice.cmd.>"}, MaxMsgs: 1, Discard: natsjs.DiscardNew})
	m := w.Module("")
	e2e.DoubleCommand.Handle(m, func(ctx context.Context, msg *jetstream.Message[int]) (int, error) {
		<-time.After(1200 * time.Millisecond) // longer than a caller waits behind a queue's ack
		return e2e.DoubleIt(ctx, msg)
	})
	w.Start(m)
	e2e.AssertDoubles(t, m.Target("orders"), 1)
	e2e.AssertDoubles(t, m.Target("orders"), 2)
}

func TestStoredCommandWaitsForTheServiceToRestart(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	m := w.StartDoubler(e2e.RPCModeYAML("jetstream"))
	require.NoError(t, m.Stop(t.Context()))
	orders := w.OrdersAsCalled(e2e.RPCModeYAML("jetstream"))

	hasty, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := e2e.DoubleCommand.Call(hasty, orders, 1)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	var call sync.WaitGroup
	call.Go(func() { e2e.AssertDoubles(t, orders, 2) })
	e2e.Eventually(t, "both are stored, and the first is overdue", func() bool {
		state := w.Stream(commandStream).State
		return state.Msgs == 2 && time.Since(state.FirstTime) > 501*time.Millisecond
	})

	w.Start(m)
	call.Wait()
	w.WaitDrained(m)
	letters := w.DeadLetters(m)
	require.Len(t, letters, 1)
	assert.Equal(t, "1", string(letters[0].Data))
	assert.Contains(t, letters[0].Reason, "deadline")
}

func TestRepeatedCommandIDFailsAtOnce(t *testing.T) {
	t.Parallel()
	orders := e2e.NewWorld(t).StartDoubler(e2e.RPCModeYAML("jetstream")).Target("orders")
	_, err := e2e.PatientCall(t, e2e.DoubleCommand, orders, 1, jetstream.WithID("once"))
	require.NoError(t, err)
	_, err = e2e.PatientCall(t, e2e.DoubleCommand, orders, 1, jetstream.WithID("once"))
	assert.ErrorIs(t, err, jetstream.ErrDuplicateID)
}

func TestStopAnswersRunningCommands(t *testing.T) {
	t.Parallel()
	inBothRPCModes(t, func(t *testing.T, mode string) {
		w := e2e.NewWorld(t)
		m := w.Module(e2e.RPCModeYAML(mode))
		entered, release := make(chan struct{}), make(chan struct{})
		e2e.DoubleCommand.Handle(m, func(ctx context.Context, msg *jetstream.Message[int]) (int, error) {
			entered <- struct{}{}
			select {
			case <-release:
			case <-ctx.Done():
			}
			return 2 * msg.Data, ctx.Err()
		})
		orders := w.OrdersAsCalled(e2e.RPCModeYAML(mode))

		w.Start(m)
		var running sync.WaitGroup
		running.Go(func() { e2e.AssertDoubles(t, orders, 1) })
		e2e.Receive(t, entered)
		running.Go(func() { assert.NoError(t, m.Stop(t.Context())) })
		e2e.Eventually(t, "it is stopping", func() bool { return m.Health().State == jetstream.Stopping })
		release <- struct{}{}
		running.Wait()

		w.Start(m)
		running.Go(func() {
			_, err := e2e.PatientCall(t, e2e.DoubleCommand, orders, 2)
			assert.ErrorAs(t, err, new(*jetstream.CommandError), "a cancelled handler's caller is answered too")
		})
		e2e.Receive(t, entered)
		hasty, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, m.Stop(hasty), context.DeadlineExceeded)
		running.Wait()
	})
}

func TestCommandsUnderACustomPrefixOutliveTheServer(t *testing.T) {
	t.Parallel()
	inBothRPCModes(t, func(t *testing.T, mode string) {
		w := e2e.NewWorld(t)
		rpc := "rpc: {subject_prefix: ext.cmd, mode: " + mode + "}"
		w.StartDoubler(rpc)
		orders := w.OrdersAsCalled("targets: {orders: {" + rpc + "}}")
		e2e.AssertDoubles(t, orders, 1)
		w.Nodes[0].Stop()
		require.NoError(t, w.Nodes[0].Start())
		e2e.Eventually(t, "a command is answered again", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			result, err := e2e.DoubleCommand.Call(ctx, orders, 2)
			return err == nil && result == 4
		})
	})
}

func TestRevokedCommandSubscriptionShowsAndHeals(t *testing.T) {
	t.Parallel()
	const users = "authorization { users: [{user: service, password: p, permissions: {subscribe: {deny: [%q]}}}] }\nno_auth_user: service"
	w := e2e.NewWorld(t, fmt.Sprintf(users, "unused"))
	m := w.StartDoubler("")
	restartDenying := func(subject string) {
		w.Nodes[0].Stop()
		require.NoError(t, w.Nodes[0].Configure(fmt.Sprintf(users, subject)))
		require.NoError(t, w.Nodes[0].Start())
	}
	restartDenying("orders__microservice.cmd.>")
	e2e.Eventually(t, "health names the denial", func() bool { return strings.Contains(m.Health().Connections[0].Reason, "may not subscribe") })
	restartDenying("unused")
	e2e.Eventually(t, "it is ready again", func() bool { return m.Health().Ready })
	e2e.AssertDoubles(t, m.Target("orders"), 1)
}

func TestPlainNATSClientCanCall(t *testing.T) {
	t.Parallel()
	w := e2e.NewWorld(t)
	w.StartDoubler("")
	reply, err := w.Conn().RequestMsg(&nats.Msg{Subject: "orders__microservice.cmd.double", Data: []byte("4")}, e2e.Patience)
	require.NoError(t, err)
	assert.Equal(t, "8", string(reply.Data))
}
