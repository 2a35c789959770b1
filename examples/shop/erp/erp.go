// Package erp plays another team's accounting system. It uses nats.go alone, and
// owns a stream that the shop reads but never changes.
package erp

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// System is the accounting system's connection to the server.
type System struct{ js natsjs.JetStream }

// Open connects to the server at url, and creates the stream ERP there.
func Open(ctx context.Context, url string) (*System, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	js, err := natsjs.New(nc)
	if err == nil {
		_, err = js.CreateStream(ctx, natsjs.StreamConfig{Name: "ERP", Subjects: []string{"erp.>"}, MaxBytes: 64 << 20, Discard: natsjs.DiscardNew})
	}
	if err != nil {
		nc.Close()
		return nil, fmt.Errorf("create the stream ERP: %w", err)
	}
	return &System{js: js}, nil
}

// Invoice announces an invoice for an order.
func (s *System) Invoice(ctx context.Context, number, orderID string) error {
	_, err := s.js.Publish(ctx, "erp.invoice.created", fmt.Appendf(nil, `{"number": %q, "order_id": %q}`, number, orderID))
	return err
}

// Close ends the connection.
func (s *System) Close() { s.js.Conn().Close() }
