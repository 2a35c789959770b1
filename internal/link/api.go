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

// ErrNoJetStream means that nothing answers the JetStream API.
var ErrNoJetStream = errors.New("JetStream does not answer")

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

// Call sends request to an endpoint as JSON, and decodes the answer into response.
// Either may be nil. If the server refuses, the error is a [*natsjs.APIError].
func (a API) Call(ctx context.Context, endpoint string, request, response any) error {
	return a.call(ctx, a.Request, endpoint, request, response)
}

// requester is [Link.Request] or [Link.ask].
type requester func(context.Context, *nats.Msg, time.Duration) (*nats.Msg, error)

func (a API) call(ctx context.Context, send requester, endpoint string, request, response any) error {
	msg := &nats.Msg{Subject: a.Subject(endpoint)}
	if request != nil {
		data, err := json.Marshal(request)
		if err != nil {
			return err
		}
		msg.Data = data
	}
	reply, err := send(ctx, msg, apiTimeout)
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
	err = json.Unmarshal(reply.Data, &envelope)
	switch {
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

// StreamIfAllowed is [API.Stream] for a caller that can do without the answer. After a
// denial it does not ask again for a while, since the server logs each.
func (a API) StreamIfAllowed(ctx context.Context, name string) (info *natsjs.StreamInfo, err error) {
	err = a.optional(a.Subject("STREAM.INFO."+name), func() error {
		info, err = a.Stream(ctx, name)
		return err
	})
	return info, err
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
	err := a.call(ctx, a.ask, endpoint, nil, &info)
	if err != nil {
		return nil, err
	}
	return &info, nil
}
