package link

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Why a stream did not take a message.
var (
	ErrNoStream = errors.New("no stream takes the subject")
	ErrFull     = errors.New("the stream is full")
	ErrTooLarge = errors.New("the message is too large")
	// ErrDuplicateID is for the sends that cannot report a duplicate in a receipt.
	ErrDuplicateID = errors.New("the stream already has a message with the ID")
	ErrInvalid     = errors.New("invalid message")
)

const (
	// PublishTimeout bounds a publish whose context has no deadline.
	PublishTimeout = 10 * time.Second
	// AckTimeout is how long one try waits for the stream's ack.
	AckTimeout = 2 * time.Second
)

// Ack is a stream's confirmation that it has a message.
type Ack struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate"`
	// Resent means that an earlier try may have been stored too.
	Resent bool `json:"-"`
}

var errStaged = errors.New("the stream knows the message's ID, but has stored no message with it")

// ParseAck reads the reply to a publish.
func ParseAck(reply *nats.Msg) (Ack, error) {
	ack, isPlain := parsePlainAck(reply.Data)
	if isPlain {
		return ack, nil
	}
	return decodeAck(reply.Data)
}

// parsePlainAck reads the usual reply, {"stream":"NAME","seq":1}, in a fraction of the
// time that a JSON decoder takes. It reports false for any other.
func parsePlainAck(data []byte) (Ack, bool) {
	rest, opens := bytes.CutPrefix(data, []byte(`{"stream":"`))
	rest, closes := bytes.CutSuffix(rest, []byte(`}`))
	name, digits, _ := bytes.Cut(rest, []byte(`","seq":`))
	if !opens || !closes || len(name) == 0 || slices.ContainsFunc(name, needsDecoding) {
		return Ack{}, false
	}
	sequence, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil || digits[0] == '0' {
		return Ack{}, false
	}
	return Ack{Stream: string(name), Sequence: sequence}, true
}

// needsDecoding reports whether a byte of a JSON string may not stand for itself.
func needsDecoding(b byte) bool { return b < ' ' || b > '~' || b == '"' || b == '\\' }

func decodeAck(data []byte) (Ack, error) {
	var ack struct {
		Ack
		Error *natsjs.APIError `json:"error"`
	}
	err := json.Unmarshal(data, &ack)
	switch {
	case err == nil && ack.Error != nil && ack.Error.Code != 0:
		return Ack{}, ack.Error
	case err != nil || ack.Stream == "":
		return Ack{}, fmt.Errorf("%w: the answer came from an ordinary subscriber", ErrNoStream)
	case ack.Duplicate && ack.Sequence == 0:
		return Ack{}, errStaged
	}
	return ack.Ack, nil
}

// Publish stores msg, retrying through reconnects and elections until ctx ends.
// msg needs an ID, or a condition, for a retry not to store it twice.
func (a API) Publish(ctx context.Context, msg *nats.Msg) (Ack, error) {
	ack, err := a.PublishOnce(ctx, msg)
	if err == nil {
		return ack, nil
	}
	return a.Republish(ctx, msg, err)
}

// PublishOnce makes a single try. It returns the server's error as it is, without
// [API.Explain].
func (a API) PublishOnce(ctx context.Context, msg *nats.Msg) (Ack, error) {
	reply, err := a.Request(ctx, msg, AckTimeout)
	if err != nil {
		return Ack{}, err
	}
	return ParseAck(reply)
}

// Explain wraps a stream's refusal in the error of this package that callers test
// for, and adds the fix where there is one.
func (a API) Explain(err error) error {
	switch Code(err) {
	case CodeStoreFailed, CodeAccountResources, CodeInsufficient:
		return fmt.Errorf("%w: %w", ErrFull, err)
	case CodeMessageTooLarge, CodeHeadersTooLarge:
		return fmt.Errorf("%w for the stream: %w", ErrTooLarge, err)
	case CodeTTLDisabled:
		return fmt.Errorf("%w: the stream needs allow_msg_ttl: %w", ErrInvalid, err)
	case CodeSchedulesDisabled:
		return fmt.Errorf("the stream needs allow_msg_schedules: %w", err)
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		return fmt.Errorf("%w: the server's max_payload is %d bytes, headers included", ErrTooLarge, a.Conn.MaxPayload())
	}
	return err
}

// WithDefaultTimeout limits a context that has no deadline to [PublishTimeout].
func WithDefaultTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	_, hasDeadline := ctx.Deadline()
	if hasDeadline {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, PublishTimeout)
}
