package binder_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type Order struct {
	Cents int64  `json:"cents"`
	Total *int64 `json:"total"` // nil in messages from before the rename
}

func (o Order) Amount() int64 {
	if o.Total != nil {
		return *o.Total
	}
	return o.Cents
}

type Money struct{ cents int64 }

func (m Money) MarshalJSON() ([]byte, error)  { return json.Marshal(m.cents) }
func (m *Money) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &m.cents) }
func (Money) JSONSchema() string              { return `{"type": "integer", "format": "int64"}` }

const (
	OrderPlaced jetstream.Topic[Order]          = "orders.placed"
	Charge      jetstream.Command[Order, Money] = "charge"
)

func ExampleCheckContracts() {
	orders := planFor("orders", func(m *jetstream.Module) {
		m.Publishes(OrderPlaced)    // topics and broadcasts
		m.Sends("payments", Charge) // events, commands, ordered messages and schedules
	})
	payments := planFor("payments", func(m *jetstream.Module) {
		OrderPlaced.Subscribe(m, "charge", charge, jetstream.WithValidation())
		// Payments has its own copy of the command, and answers with the wrong type.
		jetstream.Command[Order, string](Charge).Handle(m, func(context.Context, *jetstream.Message[Order]) (string, error) {
			return "12.50", nil
		})
	})
	for _, finding := range binder.CheckContracts([]plan.Plan{orders, payments}, nil).Findings {
		fmt.Println(finding.Problem)
	}
	// Output: payments (string) writes the reply as a type that orders (binder_test.Money) cannot decode
}

func charge(_ context.Context, msg *jetstream.Message[Order]) error {
	log.Println("charged", msg.Data.Amount())
	return nil
}

func planFor(service string, register func(*jetstream.Module)) plan.Plan {
	m, err := jetstream.NewModule(jetstream.Config{Name: service, Servers: []string{"127.0.0.1"}})
	if err != nil {
		log.Fatal(err)
	}
	register(m)
	p, err := m.Plan()
	if err != nil {
		log.Fatal(err)
	}
	return p
}
