// Package contracts declares the shop's messages.
package contracts

import "github.com/jetbind/jetbind/jetstream"

// Each constant is a subject, with the type of its payload.
const (
	OrderPlaced     jetstream.Topic[Order] = "orders.placed"
	PaymentReceived jetstream.Topic[Order] = "payments.received"
)

// Order is what a customer has bought.
type Order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}
