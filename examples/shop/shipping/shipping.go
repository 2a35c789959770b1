// Package shipping is the service that packs an order when it is placed, and
// ships it when it is paid. It publishes nothing, so it owns no topic's stream.
package shipping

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

// Service is the shipping service.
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
	// One customer's orders are packed in turn, and those of different customers at once.
	byCustomer := jetstream.OrderBy(func(msg *jetstream.Message[contracts.Order]) string { return msg.Data.Customer })
	contracts.OrderPlaced.Subscribe(m, "pack", s.pack, byCustomer)
	contracts.PaymentReceived.Subscribe(m, "ship", s.ship)
	return s, nil
}

func (s *Service) pack(_ context.Context, msg *jetstream.Message[contracts.Order]) error {
	s.journal.Printf("shipping: packed %s", msg.Data.ID)
	return nil
}

func (s *Service) ship(_ context.Context, msg *jetstream.Message[contracts.Payment]) error {
	s.journal.Printf("shipping: shipped %s", msg.Data.OrderID)
	return nil
}
