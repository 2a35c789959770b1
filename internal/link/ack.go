package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/wire"
)

const (
	ackPrefix = "$JS.ACK."
	// UnusedSequence is one that no stream reaches. A probe is a progress ack for it,
	// which a consumer answers and which changes nothing.
	UnusedSequence = math.MaxInt64 / 16
	// twinPatience is how long a twin gets to answer a probe. A twin is a consumer in
	// another domain that has the same name, on a stream of the same name.
	twinPatience = 300 * time.Millisecond
	// defaultAccount is the only account of a server that configures none.
	defaultAccount = "$G"
)

// ErrSharedAcks means that a consumer's acks would also settle the messages of a
// consumer in another domain.
var ErrSharedAcks = errors.New("another JetStream domain has a stream and a consumer of the same names, and would take this one's acks")

// AckRoute addresses acks so that they reach the consumer of one domain only.
//
// The subject that a server gives a delivery names just the stream and the
// consumer, and crosses leaf links. So with the same names in two domains, an ack
// settles that sequence in both. From 2.14 on a consumer also listens on a longer
// subject, which has its domain and its account.
//
// The zero value leaves subjects as they are.
type AckRoute struct {
	short, long string // how the two forms of the subject begin
}

// Confine returns the subject on which to settle a delivery, given its reply subject.
func (r AckRoute) Confine(reply string) string {
	const shortFormDots = 8
	if r.long == "" || !strings.HasPrefix(reply, r.short) || strings.Count(reply, ".") != shortFormDots {
		return reply
	}
	return r.long + reply[len(r.short):]
}

// AckRoute finds out how to address the acks of a consumer that exists. Where they
// cannot be confined and another domain would take them, it returns [ErrSharedAcks].
// Without a domain it asks the server nothing.
func (a API) AckRoute(ctx context.Context, stream, consumer string) (AckRoute, error) {
	if a.DomainName() == "" {
		return AckRoute{}, nil
	}
	// A consumer is silent while it elects a leader.
	delay := backoff.Backoff{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond}
	began := time.Now()
	for {
		route, err := a.findAckRoute(ctx, stream, consumer)
		if !errors.Is(err, nats.ErrTimeout) || time.Since(began) > apiTimeout {
			return route, err
		}
		if !delay.Wait(ctx) {
			return route, err
		}
	}
}

func (a API) findAckRoute(ctx context.Context, stream, consumer string) (AckRoute, error) {
	domain := a.DomainName()
	name := stream + "." + consumer + "."
	probe := wire.AckSubject(stream, consumer, UnusedSequence)
	// The account's name in another domain cannot be asked for, so try the likely ones.
	for _, account := range slices.Compact([]string{cmp.Or(a.Conn.RemoteAccount(), defaultAccount), defaultAccount}) {
		route := AckRoute{short: ackPrefix + name, long: ackPrefix + domain + "." + accountHash(account) + "." + name}
		err := a.probeAcks(ctx, route.Confine(probe))
		if err == nil {
			return route, nil
		}
		if !errors.Is(err, nats.ErrNoResponders) && !errors.Is(err, nats.ErrTimeout) && !errors.Is(err, ErrDenied) {
			return AckRoute{}, err
		}
	}
	shared, err := a.hasTwin(ctx, probe)
	if shared {
		err = fmt.Errorf(`consumer %s of stream %s in domain %q: %w: give the services different names, deny "$JS.ACK.%s>" on the leaf link, `+
			`or use nats-server 2.14 with the same account name as in that domain and the permission "$JS.ACK.*.*.%[5]s>"`,
			consumer, stream, domain, ErrSharedAcks, name)
	}
	return AckRoute{}, err
}

// Settle sends an ack, a Nak or a Term for a message that we do not hold, to the
// consumer in this domain only, and waits for the confirmation.
func (a API) Settle(ctx context.Context, stream, consumer string, sequence uint64, body string) error {
	route, err := a.AckRoute(ctx, stream, consumer)
	if err != nil {
		return err
	}
	subject := route.Confine(wire.AckSubject(stream, consumer, sequence))
	_, err = a.Request(ctx, &nats.Msg{Subject: subject, Data: []byte(body)}, AckTimeout)
	return err
}

func progressOn(subject string) *nats.Msg { return &nats.Msg{Subject: subject, Data: []byte("+WPI")} }

func (a API) probeAcks(ctx context.Context, subject string) error {
	return a.optional(subject, func() error {
		_, err := a.Request(ctx, progressOn(subject), AckTimeout)
		return err
	})
}

// hasTwin reports whether more than one consumer answers on an ack subject.
func (a API) hasTwin(ctx context.Context, subject string) (bool, error) {
	err := a.probeAcks(ctx, subject)
	switch {
	case errors.Is(err, ErrDenied): // Then our acks on this subject reach no twin either.
		return false, nil
	case errors.Is(err, nats.ErrNoResponders):
		return false, fmt.Errorf("the consumer takes no acks, so it is gone or has no leader: %w", nats.ErrTimeout)
	case err != nil:
		return false, err
	}
	answers, err := a.Conn.SubscribeSync(a.Conn.NewInbox())
	if err != nil {
		return false, err
	}
	defer func() { _ = answers.Unsubscribe() }() // It fails only on a closed connection.
	probe := progressOn(subject)
	probe.Reply = answers.Subject
	err = a.Post(ctx, probe)
	if err != nil {
		return false, err
	}
	awaitAnswer := func(patience time.Duration) bool {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_, err := answers.NextMsgWithContext(ctx)
		return err == nil
	}
	answered := awaitAnswer(AckTimeout)
	if !answered {
		return false, cmp.Or(ctx.Err(), nats.ErrTimeout)
	}
	answeredTwice := awaitAnswer(twinPatience)
	return answeredTwice, ctx.Err()
}

// accountHash is the token by which the server names an account in an ack subject.
func accountHash(account string) string {
	const alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	sum := sha256.Sum256([]byte(account))
	token := make([]byte, 8)
	for i := range token {
		token[i] = alphabet[int(sum[i])%len(alphabet)]
	}
	return string(token)
}
