package tracing

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

const maxDescription = 2048

var errPanic = errors.New("panic")

// errorTypes names the errors whose Go type would say nothing. The first match wins.
var errorTypes = []struct {
	err  error
	name string
}{
	{errPanic, "panic"},
	{jetstream.ErrNoHandler, "no_handler"},
	{jetstream.ErrNoResponder, "no_responder"},
	{jetstream.ErrNoStream, "no_stream"},
	{jetstream.ErrStreamFull, "stream_full"},
	{jetstream.ErrTooLarge, "too_large"},
	{jetstream.ErrPermissionDenied, "permission_denied"},
	{jetstream.ErrDisconnected, "disconnected"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "cancelled"},
}

// end ends a span as err says. A message that is dropped on purpose is no error.
func end(span trace.Span, err error) {
	defer span.End()
	if err == nil || !span.IsRecording() {
		return
	}
	verdict := jetstream.VerdictOf(err)
	if verdict != "" {
		span.SetAttributes(verdictKey.String(string(verdict)))
	}
	if verdict != jetstream.Dropped {
		span.SetStatus(codes.Error, wire.Line(fmt.Sprint(err), maxDescription))
		span.SetAttributes(errorType(err))
	}
}

func errorType(err error) (name attribute.KeyValue) {
	// An error's methods are user code and may panic, as those of a typed nil do.
	// Tracing must not change what becomes of the message.
	defer func() {
		if recover() != nil {
			name = semconv.ErrorTypeOther
		}
	}()
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return semconv.ErrorTypeKey.String(known.name)
		}
	}
	declared, ok := errors.AsType[jetstream.DeclaredError](err)
	if ok {
		return semconv.ErrorTypeKey.String(wire.Line(declared.CommandCode(), maxDescription))
	}
	answer, ok := errors.AsType[*jetstream.CommandError](err)
	if ok && answer.Code != "" {
		return semconv.ErrorTypeKey.String(wire.Line(answer.Code, maxDescription))
	}
	for jetstream.VerdictOf(err) != "" {
		err = errors.Unwrap(err) // The type of interest is that of the verdict's cause.
	}
	return semconv.ErrorType(err)
}
