package main

import (
	"context"
	"errors"
	"log"

	"github.com/jetbind/jetbind/examples/shop/orders"
	"github.com/jetbind/jetbind/examples/shop/payments"
	"github.com/jetbind/jetbind/examples/shop/shipping"
	"github.com/jetbind/jetbind/jetstream"
)

// shop holds the three services. A real shop would run each in a process of its own.
type shop struct {
	orders   *orders.Service
	payments *payments.Service
	shipping *shipping.Service
}

// newShop makes the services from their config files, after adjust has changed each config.
func newShop(journal *log.Logger, bank payments.Bank, adjust func(*jetstream.Config)) (*shop, error) {
	ordersConfig, ordersErr := orders.Config()
	paymentsConfig, paymentsErr := payments.Config()
	shippingConfig, shippingErr := shipping.Config()
	err := errors.Join(ordersErr, paymentsErr, shippingErr)
	if err != nil {
		return nil, err
	}
	adjust(&ordersConfig)
	adjust(&paymentsConfig)
	adjust(&shippingConfig)

	var s shop
	s.orders, ordersErr = orders.New(ordersConfig, journal)
	s.payments, paymentsErr = payments.New(paymentsConfig, journal, bank)
	s.shipping, shippingErr = shipping.New(shippingConfig, journal)
	return &s, errors.Join(ordersErr, paymentsErr, shippingErr)
}

func (s *shop) modules() []*jetstream.Module {
	return []*jetstream.Module{s.orders.Module, s.payments.Module, s.shipping.Module}
}

// start boots the services. Any order would do, since a subscription waits for its stream.
func (s *shop) start(ctx context.Context) error {
	for _, m := range s.modules() {
		err := m.Start(ctx)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *shop) stop(ctx context.Context) error {
	var failures []error
	for _, m := range s.modules() {
		failures = append(failures, m.Stop(ctx))
	}
	return errors.Join(failures...)
}
