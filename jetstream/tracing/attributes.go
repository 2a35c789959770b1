package tracing

import (
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/jetstream"
)

const deadLetter = "dead_letter"

// These attributes have no name in the semantic conventions.
const (
	kindKey       = attribute.Key("jetstream.kind")
	connectionKey = attribute.Key("jetstream.connection")
	streamKey     = attribute.Key("jetstream.stream")
	sequenceKey   = attribute.Key("jetstream.sequence")
	duplicateKey  = attribute.Key("jetstream.duplicate")
	attemptKey    = attribute.Key("jetstream.attempt")
	redrivesKey   = attribute.Key("jetstream.redrive_count")
	verdictKey    = attribute.Key("jetstream.verdict")
)

type attributes []attribute.KeyValue

// newAttributes begins a list that will have at most size attributes.
func newAttributes(size int, operation string, operationType attribute.KeyValue) attributes {
	return append(make(attributes, 0, size),
		semconv.MessagingSystemNameKey.String("nats"), semconv.MessagingOperationName(operation), operationType)
}

func (a attributes) route(kind jetstream.Kind, connection string) attributes {
	return append(a, kindKey.String(string(kind)), connectionKey.String(connection))
}

// text adds a value unless it is empty. A peer's subject or ID may be any bytes,
// and OTLP refuses a whole batch of spans for one string that is not UTF-8.
func (a attributes) text(key attribute.Key, value string) attributes {
	if value == "" {
		return a
	}
	return append(a, key.String(strings.ToValidUTF8(value, "\uFFFD")))
}

// count adds a value unless it is 0.
func (a attributes) count(key attribute.Key, value int64) attributes {
	if value == 0 {
		return a
	}
	return append(a, key.Int64(value))
}

func (a attributes) delivery(stream string, attempt int, h jetstream.Header) attributes {
	a = a.text(streamKey, stream).count(attemptKey, int64(attempt))
	text := h.Get(wire.RedriveCount)
	if text != "" {
		redrives, _ := strconv.ParseInt(text, 10, 64)
		a = a.count(redrivesKey, redrives)
	}
	return a
}

func sendAttributes(operation string, out *jetstream.Outgoing) attributes {
	return newAttributes(9, operation, semconv.MessagingOperationTypeSend).
		route(out.Kind, out.Connection).
		text(semconv.MessagingDestinationNameKey, out.Subject).
		text(semconv.MessagingDestinationTemplateKey, out.Template).
		text(semconv.MessagingMessageIDKey, out.Header.Get(wire.MsgID)).
		count(semconv.MessagingMessageBodySizeKey, int64(len(out.Data)))
}

func receiptAttributes(r jetstream.Receipt) attributes {
	a := make(attributes, 0, 3).text(streamKey, r.Stream).count(sequenceKey, int64(r.Sequence))
	if r.Duplicate {
		a = append(a, duplicateKey.Bool(true))
	}
	return a
}

// samplerAttributes are those that a handler's span starts with, which the conventions
// want a sampler to see. Every message pays for them, sampled or not.
func samplerAttributes(msg *jetstream.Message[[]byte]) attributes {
	return newAttributes(6, "process", semconv.MessagingOperationTypeProcess).
		text(semconv.MessagingDestinationNameKey, msg.Subject).
		text(semconv.MessagingDestinationTemplateKey, msg.Pattern).
		text(semconv.MessagingConsumerGroupNameKey, msg.Consumer)
}

// processAttributes are the rest, which only a span that is recorded gets.
func processAttributes(msg *jetstream.Message[[]byte]) attributes {
	return make(attributes, 0, 8).
		route(msg.Kind, msg.Connection).
		text(semconv.MessagingMessageIDKey, msg.ID()).
		count(semconv.MessagingMessageBodySizeKey, int64(len(msg.Data))).
		count(sequenceKey, int64(msg.Sequence)).
		delivery(msg.Stream, msg.Attempt, msg.Header)
}

func deadLetterAttributes(r jetstream.Result) attributes {
	return newAttributes(11, deadLetter, semconv.MessagingOperationTypeSettle).
		route(r.Kind, r.Connection).
		text(semconv.MessagingDestinationNameKey, r.Subject).
		text(semconv.MessagingDestinationTemplateKey, r.Pattern).
		text(semconv.MessagingMessageIDKey, (&jetstream.Message[[]byte]{Header: r.Header}).ID()).
		delivery(r.Stream, r.Attempt, r.Header)
}
