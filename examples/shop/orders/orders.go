// Package orders is the service that takes orders and learns when they are paid.
package orders

import (
	"context"
	_ "embed"
	"log"

	"github.com/jetbind/jetbind/examples/shop/contracts"
	"github.com/jetbind/jetbind/jetstream"
)

//go:embed config.yaml
var configFile []byte

// Config returns the service's settings, which config.yaml holds.
func Config() (jetstream.Config, error) { return jetstream.ParseConfig(configFile) }

// Service is the orders service.
type Service struct {
	*jetstream.Module
	journal *log.Logger
}

// New returns the service, ready to be planned or started. It writes what it does to journal.
func New(cfg jetstream.Config, journal *log.Logger) (*Service, error) {
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	s := &Service{Module: m, journal: journal}
	m.Publishes(contracts.OrderPlaced)
	contracts.PaymentReceived.Subscribe(m, "mark-paid", s.markPaid)
	return s, nil
}

// Place announces an order. Once it returns nil, the server has stored the order.
func (s *Service) Place(ctx context.Context, order contracts.Order) error {
	// With the order's ID as the message's, a caller that tries again places it once.
	_, err := contracts.OrderPlaced.Publish(ctx, s.Self(), order, jetstream.WithID(order.ID))
	return err
}

func (s *Service) markPaid(_ context.Context, msg *jetstream.Message[contracts.Payment]) error {
	s.journal.Printf("orders: %s is paid", msg.Data.OrderID)
	return nil
}
