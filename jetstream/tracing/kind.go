package tracing

import (
	"go.opentelemetry.io/otel/trace"

	"github.com/jetbind/jetbind/jetstream"
)

// convention says how one kind of message is traced.
type convention struct {
	// operation names the span of a send.
	operation        string
	sender, receiver trace.SpanKind
	// newTrace says that each message starts a trace, which only links to the sender's.
	newTrace bool
}

// conventionOf is the only place where tracing depends on a message's kind.
func conventionOf(kind jetstream.Kind) convention {
	switch kind {
	case jetstream.KindCommand:
		return convention{operation: "call", sender: trace.SpanKindClient, receiver: trace.SpanKindServer}
	case jetstream.KindSchedule:
		// All ticks of a schedule carry one context, and would make a trace that never ends.
		return convention{operation: "schedule", sender: trace.SpanKindProducer, receiver: trace.SpanKindConsumer, newTrace: true}
	}
	return convention{operation: "publish", sender: trace.SpanKindProducer, receiver: trace.SpanKindConsumer}
}
