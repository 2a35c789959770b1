package main

import (
	"context"
	"errors"
	"fmt"
	neturl "net/url"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/jetstream"
)

const (
	consumer = "worker"
	// streamBytes is small because a server reserves it, used or not.
	streamBytes = 8 << 20
)

// platform plays the team that owns the infrastructure, with plain nats.go.
type platform struct {
	js                  natsjs.JetStream
	prefix, stream, dlq string
	made                []string
}

func newPlatform(url, service string) (*platform, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		// The cause can quote the URL, and so its password.
		_, quotesURL := errors.AsType[*neturl.Error](err)
		if quotesURL {
			return nil, errors.New("NATS_URL is not a URL such as nats://host:4222")
		}
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	js, err := natsjs.New(nc)
	if err != nil {
		nc.Close()
		return nil, err
	}
	p := &platform{js: js, prefix: "ext." + service + ".", stream: "ext_" + service, dlq: "ext_" + service + "_dlq"}
	p.made = []string{p.stream, p.dlq}
	return p, nil
}

// provisionBadly makes three mistakes: the stream evicts when it is full, the
// filter misses cancellations, and there is no dead letter stream.
func (p *platform) provisionBadly(ctx context.Context) error {
	err := p.provisionQueue(ctx, natsjs.DiscardOld)
	if err != nil {
		return err
	}
	return p.provisionConsumer(ctx, "order.created")
}

func (p *platform) mend(ctx context.Context) error {
	_, err := p.js.CreateStream(ctx, natsjs.StreamConfig{Name: p.dlq, Subjects: []string{p.dlq}, MaxBytes: streamBytes, Discard: natsjs.DiscardNew})
	return errors.Join(err, p.provisionQueue(ctx, natsjs.DiscardNew), p.provisionConsumer(ctx, "order.*"))
}

func (p *platform) provisionQueue(ctx context.Context, discard natsjs.DiscardPolicy) error {
	_, err := p.js.CreateOrUpdateStream(ctx, natsjs.StreamConfig{
		Name: p.stream, Subjects: []string{p.prefix + ">"},
		Retention: natsjs.WorkQueuePolicy, MaxBytes: streamBytes, Discard: discard,
	})
	return err
}

func (p *platform) provisionConsumer(ctx context.Context, filter string) error {
	_, err := p.js.CreateOrUpdateConsumer(ctx, p.stream, natsjs.ConsumerConfig{
		Durable: consumer, FilterSubject: p.prefix + filter, AckPolicy: natsjs.AckExplicitPolicy, MaxDeliver: 3,
	})
	return err
}

// deleteConsumer lets the last ack arrive first; otherwise the next consumer
// would deliver that message again.
func (p *platform) deleteConsumer(ctx context.Context) error {
	for ; ; time.Sleep(10 * time.Millisecond) {
		queue, err := p.js.Stream(ctx, p.stream)
		if err != nil {
			return err
		}
		if queue.CachedInfo().State.Msgs == 0 {
			return queue.DeleteConsumer(ctx, consumer)
		}
	}
}

func (p *platform) printDeadLetter(ctx context.Context) error {
	dlq, err := p.js.Stream(ctx, p.dlq)
	if err != nil {
		return err
	}
	letter, err := dlq.GetLastMsgForSubject(ctx, p.dlq)
	if err != nil {
		return err
	}
	fmt.Printf("%s holds %s after %s attempts: %s\n",
		p.dlq, letter.Data, letter.Header.Get("x-delivery-count"), letter.Header.Get("x-dead-letter-reason"))
	return nil
}

// deleteLater adds the streams that m will create to those that cleanUp deletes.
func (p *platform) deleteLater(m *jetstream.Module) error {
	plan, err := m.Plan()
	if err != nil {
		return err
	}
	for _, stream := range plan.Connections[0].Streams {
		p.made = append(p.made, stream.Name())
	}
	return nil
}

func (p *platform) cleanUp() error {
	defer p.js.Conn().Close()
	for _, stream := range p.made {
		err := p.js.DeleteStream(context.Background(), stream)
		if err != nil && !errors.Is(err, natsjs.ErrStreamNotFound) {
			return fmt.Errorf("clean up %v: %w", p.made, err)
		}
	}
	return nil
}
