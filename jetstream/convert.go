package jetstream

import "github.com/jetbind/jetbind/internal/engine"

// The engine cannot import this package, so it reports in types of its own. These
// functions turn them into the documented ones.

func healthOf(h engine.Health) Health {
	return Health{
		Live: h.Live, Ready: h.Ready, Degraded: h.Degraded, State: State(h.State),
		Connections: convertAll(h.Connections, connectionHealthOf),
		Tasks:       convertAll(h.Tasks, func(t engine.TaskHealth) TaskHealth { return TaskHealth(t) }),
	}
}

func connectionHealthOf(h engine.ConnectionHealth) ConnectionHealth {
	return ConnectionHealth{
		Name: h.Name, Critical: h.Critical, Ready: h.Ready, Degraded: h.Degraded, Reason: h.Reason,
		Connected: h.Connected, Server: h.Server, Latency: h.Latency, BlockedDeadLetters: h.BlockedDeadLetters, Findings: h.Findings,
		Loops: convertAll(h.Subscriptions, loopHealthOf), Warnings: convertAll(h.Warnings, warningOf),
	}
}

func loopHealthOf(h engine.SubscriptionHealth) LoopHealth {
	return LoopHealth{
		Connection: h.Connection, Subscription: h.Subscription, Kind: h.Kind, Stream: h.Stream, Consumer: h.Consumer,
		Partition: h.Partition, State: LoopState(h.Condition), Reason: h.Reason, Since: h.Since, Warning: h.Warning,
		Lag: h.Lag.Pending, InFlight: h.Lag.InFlight, Redelivered: h.Lag.Redelivered, Pulls: h.Lag.Pulls,
		Position: h.Lag.Position,
	}
}

func warningOf(w engine.Warning) Warning {
	return Warning{Kind: w.Kind, Stream: w.Stream, Subscription: w.Subscription, Cause: w.Cause, Text: w.Text}
}

func resultOf(r engine.Result) Result {
	return Result{
		Connection: r.Connection, Subscription: r.Subscription, Kind: r.Kind, Stream: r.Stream,
		Pattern: r.Pattern, Subject: r.Subject, Header: r.Header,
		Attempt: r.Attempt, Outcome: Outcome(r.Outcome), Err: r.Err, Duration: r.Duration,
	}
}

func scheduleChangeOf(c engine.ScheduleChange) ScheduleChange {
	return ScheduleChange{Connection: c.Connection, Pattern: c.Pattern, Action: ScheduleAction(c.Action)}
}

func convertAll[From, To any](items []From, convert func(From) To) []To {
	var converted []To
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// converting adapts a user's hook to the engine's type. A nil hook stays nil.
func converting[From, To any](hook func(To), convert func(From) To) func(From) {
	if hook == nil {
		return nil
	}
	return func(event From) { hook(convert(event)) }
}

// errorHook is [converting] for a hook that takes a connection and an error.
func errorHook(hook func(connection string, err error)) func(engine.ConnectionError) {
	if hook == nil {
		return nil
	}
	return func(e engine.ConnectionError) { hook(e.Connection, e.Err) }
}
