// Package payments is the service that charges for orders, and files the invoices
// that another team's system makes for them.
package payments

import (
	"context"
	_ "embed"
	"fmt"
	"log"

	"github.com/jetbind/jetbind/examples/shop/contracts"
	"github.com/jetbind/jetbind/jetstream"
)

//go:embed config.yaml
var configFile []byte

// Config returns the service's settings, which config.yaml holds.
func Config() (jetstream.Config, error) { return jetstream.ParseConfig(configFile) }

// Bank takes a customer's money. A message can be delivered twice, so a second
// call for the same order must take nothing.
type Bank func(context.Context, contracts.Order) error

// Service is the payments service.
type Service struct {
	*jetstream.Module
	journal *log.Logger
	bank    Bank
}

// New returns the service, ready to be planned or started. It writes what it does to journal.
func New(cfg jetstream.Config, journal *log.Logger, bank Bank) (*Service, error) {
	m, err := jetstream.NewModule(cfg)
	if err != nil {
		return nil, err
	}
	s := &Service{Module: m, journal: journal, bank: bank}
	m.Publishes(contracts.PaymentReceived)
	contracts.OrderPlaced.Subscribe(m, "charge", s.charge)
	contracts.InvoiceCreated.Subscribe(m, "file-invoice", s.fileInvoice)
	return s, nil
}

func (s *Service) charge(ctx context.Context, msg *jetstream.Message[contracts.Order]) error {
	order := msg.Data
	err := s.bank(ctx, order)
	if err != nil {
		return fmt.Errorf("charge order %s: %w", order.ID, err)
	}
	s.journal.Printf("payments: charged %d cents for %s", order.Cents, order.ID)

	payment := contracts.Payment{OrderID: order.ID, Cents: order.Cents}
	_, err = contracts.PaymentReceived.Publish(ctx, s.Self(), payment, jetstream.WithID(order.ID))
	return err
}

func (s *Service) fileInvoice(_ context.Context, msg *jetstream.Message[contracts.Invoice]) error {
	s.journal.Printf("payments: filed invoice %s for %s", msg.Data.Number, msg.Data.OrderID)
	return nil
}
