package main

import (
	"slices"
	"testing"

	"github.com/jetbind/jetbind/examples/shop/tutorial/contracts"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
)

func TestOnlyAnOrderWithinTheLimitIsPaid(t *testing.T) {
	server := jetstreamtest.NewServer(t)
	m, err := jetstream.NewModule(server.Config("payments"))
	if err != nil {
		t.Fatal(err)
	}
	register(m)
	m.Publishes(contracts.OrderPlaced) // The test plays the orders service.
	recorder := server.Record(m)
	server.Start(m)

	orders := []contracts.Order{{ID: "small", Cents: 1250}, {ID: "large", Cents: 50_000}}
	for _, order := range orders {
		_, err = contracts.OrderPlaced.Publish(t.Context(), m.Self(), order)
		if err != nil {
			t.Fatal(err)
		}
	}
	server.WaitDrained(m)

	paid := jetstreamtest.Published(recorder, contracts.PaymentReceived)
	if !slices.Equal(paid, orders[:1]) {
		t.Errorf("paid: %v", paid)
	}
	letters := server.DeadLetters(m)
	if len(letters) != 1 {
		t.Errorf("dead letters: %v", letters)
	}
}
