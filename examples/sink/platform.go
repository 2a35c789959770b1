package main

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// platform plays the team that owns the streams, and the service that publishes.
type platform struct {
	natsjs.JetStream
	sink natsjs.Consumer
}

func openPlatform(ctx context.Context, url string) (p platform, err error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return p, err
	}
	p.JetStream, err = natsjs.New(nc)
	for _, stream := range []natsjs.StreamConfig{
		{Name: "PAYMENTS", Subjects: []string{"payments.>"}},
		{Name: "ARCHIVE", Sources: []*natsjs.StreamSource{{Name: "PAYMENTS"}}, Retention: natsjs.WorkQueuePolicy},
		{Name: "ARCHIVE_DLQ"},
	} {
		if err == nil {
			_, err = p.CreateStream(ctx, stream)
		}
	}
	if err == nil {
		p.sink, err = p.CreateConsumer(ctx, "ARCHIVE", natsjs.ConsumerConfig{Durable: "sink", FilterSubject: "payments.settled", MaxDeliver: 5})
	}
	if err != nil {
		nc.Close()
	}
	return p, err
}

// settle publishes each payment twice, and returns once the sink has acked them all.
func (p platform) settle(ctx context.Context, payments int) error {
	for i := range 2 * payments {
		_, err := p.Publish(ctx, "payments.settled", fmt.Appendf(nil, `{"id":"pay-%d","cents":%d}`, i%payments, 100+i%payments))
		if err != nil {
			return err
		}
	}
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for ; ; <-poll.C {
		info, err := p.sink.Info(ctx)
		if err != nil || info.AckFloor.Stream == uint64(2*payments) {
			return err
		}
	}
}
