package jetstream

import "github.com/jetbind/jetbind/provisioning/plan"

// Kind says what sort of message, and so what stream, something concerns.
type Kind = plan.Kind

// The kinds of message.
const (
	KindTopic     = plan.KindTopic
	KindEvent     = plan.KindEvent
	KindCommand   = plan.KindCommand
	KindBroadcast = plan.KindBroadcast
	KindOrdered   = plan.KindOrdered
	KindSchedule  = plan.KindSchedule
	// KindRetry is that of the retry queue, in health and metrics. A handler gets a
	// retried message under the message's own kind.
	KindRetry = plan.KindRetry
)

// Plan returns everything that the service needs of JetStream, given its config
// and the handlers registered so far. It uses no network.
// [github.com/jetbind/jetbind/provisioning.WritePlan] makes the plan file of it.
//
// The error matches [ErrInvalidConfig] and lists every mistake in registration.
func (m *Module) Plan() (plan.Plan, error) { return m.engine.Plan() }
