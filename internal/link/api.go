package link

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

const apiTimeout = 5 * time.Second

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

// ErrNoJetStream means that nothing answers the JetStream API.
var ErrNoJetStream = errors.New("JetStream does not answer")

// Code returns the JetStream error code in err, or 0.
func Code(err error) int {
	if refusal, ok := errors.AsType[*natsjs.APIError](err); ok {
		return int(refusal.ErrorCode)
	}
	return 0
}

// IsNotFound reports whether err says that a stream or consumer does not exist.
func IsNotFound(err error) bool {
	code := Code(err)
	return code == CodeStreamNotFound || code == CodeConsumerNotFound
}

// IsTransient reports whether err is what a reconnect, an election or a server
// that is away looks like.
func IsTransient(err error) bool {
	code := Code(err)
	return code == CodeUnavailable || code == CodeStreamOffline ||
		errors.Is(err, ErrDisconnected) || errors.Is(err, nats.ErrTimeout) || errors.Is(err, ErrIncomplete)
}

// API is the JetStream API of one domain.
type API struct {
	*Link
	Domain string
}

// DomainName is the domain that the API reaches: the stated one, or else that of
// the connected server. It is empty if there is neither.
func (a API) DomainName() string { return cmp.Or(a.Domain, a.server.Load().domain) }

// Subject returns the subject of an endpoint, such as "STREAM.INFO.orders".
func (a API) Subject(endpoint string) string {
	if a.Domain == "" {
		return "$JS.API." + endpoint
	}
	return "$JS." + a.Domain + ".API." + endpoint
}

// Call sends request, unless it is nil, and decodes the answer into response,
// unless that is nil. A refusal is a [*natsjs.APIError].
func (a API) Call(ctx context.Context, endpoint string, request, response any) error {
	msg := &nats.Msg{Subject: a.Subject(endpoint)}
	if request != nil {
		var err error
		if msg.Data, err = json.Marshal(request); err != nil {
			return err
		}
	}
	reply, err := a.Request(ctx, msg, apiTimeout)
	switch {
	case errors.Is(err, nats.ErrNoResponders) && a.Domain != "":
		return fmt.Errorf("%w in domain %q: check the domain's name and the leaf node's link", ErrNoJetStream, a.Domain)
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w: start the server with -js, or set the domain if JetStream is behind a leaf node", ErrNoJetStream)
	case err != nil:
		return err
	}
	var envelope struct {
		Error *natsjs.APIError `json:"error"`
	}
	switch err := json.Unmarshal(reply.Data, &envelope); {
	case err != nil:
		return fmt.Errorf("%s: unreadable answer: %w", msg.Subject, err)
	case envelope.Error != nil && envelope.Error.ErrorCode == CodeNotEnabled:
		return fmt.Errorf("%w: enable it for this user's account: %w", ErrNoJetStream, envelope.Error)
	case envelope.Error != nil:
		return envelope.Error
	case response == nil:
		return nil
	}
	return json.Unmarshal(reply.Data, response)
}

// Stream returns a stream's config and state.
func (a API) Stream(ctx context.Context, name string) (*natsjs.StreamInfo, error) {
	return get[natsjs.StreamInfo](ctx, a, "STREAM.INFO."+name)
}

// Consumer returns a consumer's config and state.
func (a API) Consumer(ctx context.Context, stream, name string) (*natsjs.ConsumerInfo, error) {
	return get[natsjs.ConsumerInfo](ctx, a, "CONSUMER.INFO."+stream+"."+name)
}

// Account returns the account's limits and usage.
func (a API) Account(ctx context.Context) (*natsjs.AccountInfo, error) {
	return get[natsjs.AccountInfo](ctx, a, "INFO")
}

func get[T any](ctx context.Context, a API, endpoint string) (*T, error) {
	var info T
	if err := a.Call(ctx, endpoint, nil, &info); err != nil {
		return nil, err
	}
	return &info, nil
}
