package link

import (
	"errors"
	"strings"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Error codes of the JetStream API that jetbind tells apart.
const (
	CodeAccountResources   = 10002
	CodeNoPeers            = 10005
	CodeUnavailable        = 10008
	CodeConsumerNameInUse  = 10013
	CodeConsumerNotFound   = 10014
	CodeInsufficient       = 10023
	CodeUnknownField       = 10025
	CodeTooManyConsumers   = 10026
	CodeTooManyStreams     = 10027
	CodeNoMemory           = 10028
	CodeNoMessage          = 10037
	CodeNotEnabled         = 10039
	CodeNoStorage          = 10047
	CodeMessageTooLarge    = 10054
	CodeStreamNameInUse    = 10058
	CodeStreamNotFound     = 10059
	CodeSubjectOverlap     = 10065
	CodeWrongLastSequence  = 10071
	CodeNotClustered       = 10074
	CodeStoreFailed        = 10077
	CodeHeadersTooLarge    = 10097
	CodeUnfilteredConsumer = 10099
	CodeFilterNotUnique    = 10100
	CodeStreamOffline      = 10118
	CodeConsumerExists     = 10148
	CodeConsumerVanished   = 10149
	CodeIDInFlight         = 10158
	CodeSequenceInFlight   = 10164
	CodeTTLDisabled        = 10166
	CodeSchedulesDisabled  = 10188
)

// Code returns the JetStream error code in err, or 0.
func Code(err error) int {
	refusal, ok := errors.AsType[*natsjs.APIError](err)
	if ok {
		return int(refusal.ErrorCode)
	}
	return 0
}

// IsNotFound reports whether err says that a stream or consumer does not exist.
func IsNotFound(err error) bool {
	code := Code(err)
	return code == CodeStreamNotFound || code == CodeConsumerNotFound
}

// IsTransient reports whether err is of the sort that a reconnect, an election or a
// restarting server causes, so that another try may succeed.
func IsTransient(err error) bool {
	code := Code(err)
	return code == CodeUnavailable || code == CodeStreamOffline ||
		errors.Is(err, ErrDisconnected) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, ErrIncomplete)
}

// IsOverloaded reports whether the server refused only because it is busy.
func IsOverloaded(err error) bool {
	refusal, ok := errors.AsType[*natsjs.APIError](err)
	if !ok {
		return false
	}
	// The server uses one code both for a limit and for a store that is shutting down.
	isLimit := strings.Contains(refusal.Description, "exceeded") || strings.Contains(refusal.Description, "large")
	return refusal.Code == 429 || refusal.ErrorCode == CodeStoreFailed && !isLimit
}
