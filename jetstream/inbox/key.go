package inbox

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"

	"github.com/jetbind/jetbind/jetstream"
)

// ErrNoKey means that a message lacks what its key is made from. An inbox
// dead-letters such a message at once, without running the handler.
var ErrNoKey = errors.New("the message has no idempotency key")

// Key returns a text that is equal for messages that are the same, and only for
// those. It may be of any length and hold any bytes; an empty one is [ErrNoKey].
// Any other error is taken as the handler's own.
//
// [StreamSequence], [MessageID] and [PayloadField] cover the usual cases. Their
// keys hold across a retry from the DLQ, and their formats do not change.
type Key[T any] func(*jetstream.Message[T]) (string, error)

// StreamSequence is the [Key] of a stored message: its connection, stream,
// sequence and time of storage, which tells a recreated stream from the old one.
// Every stored message has it, but one that is stored twice has two.
func StreamSequence[T any](msg *jetstream.Message[T]) (string, error) {
	first, stored := msg.FirstStored()
	if !stored {
		return "", fmt.Errorf("%w: no stream stored it; use inbox.MessageID or inbox.PayloadField", ErrNoKey)
	}
	return fmt.Sprintf("stream_sequence %s %s %d %d", msg.Connection, first.Stream, first.Sequence, first.StoredAt.UnixMilli()), nil
}

// MessageID is the [Key] of a publish: the subject and [jetstream.Message.ID].
// The tick of a recurring schedule has no ID.
func MessageID[T any](msg *jetstream.Message[T]) (string, error) {
	id := msg.ID()
	if id == "" {
		return "", fmt.Errorf("%w: it was published without an ID; send a Nats-Msg-Id, or use inbox.StreamSequence", ErrNoKey)
	}
	return "message_id " + msg.Subject + " " + id, nil
}

// PayloadField returns the [Key] of a business fact: the subject and the value
// that field picks from the payload. A zero value is [ErrNoKey], since that is
// what an absent field is decoded to.
//
// Floats are not allowed, because they round two large numbers to one. Declare a
// number that may pass 64 bits as [encoding/json.Number].
func PayloadField[T any, F ~string | ~int | ~int32 | ~int64 | ~uint | ~uint32 | ~uint64](field func(T) F) Key[T] {
	if field == nil {
		return nil
	}
	return func(msg *jetstream.Message[T]) (string, error) {
		// Reflection gets at the raw value. A String method might abbreviate or redact it.
		value := reflect.ValueOf(field(msg.Data))
		prefix := "payload_field " + msg.Subject + " "
		switch {
		case value.IsZero():
			return "", fmt.Errorf("%w: the payload's field is absent, empty or 0", ErrNoKey)
		case value.CanInt():
			return fmt.Sprintf("%s%d", prefix, value.Int()), nil
		case value.CanUint():
			return fmt.Sprintf("%s%d", prefix, value.Uint()), nil
		}
		return prefix + value.String(), nil
	}
}

// digest returns the message's key as it is stored. An error is fit to be returned
// from the handler.
func (key Key[T]) digest(msg *jetstream.Message[T]) (string, error) {
	text, err := key(msg)
	if err == nil && text == "" {
		err = fmt.Errorf("%w: its Key returned an empty text", ErrNoKey)
	}
	if errors.Is(err, ErrNoKey) {
		return "", jetstream.DeadLetter(err)
	}
	if err != nil {
		return "", err
	}
	// Two subscriptions of one service each handle the same message, so each has keys of its own.
	isNamed := msg.Subscription != "" && msg.Subscription != string(msg.Kind)
	if isNamed {
		text = "subscription " + msg.Subscription + " " + text
	}
	return hash(text), nil
}

// hash gives any text a size and an alphabet that every store takes.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
