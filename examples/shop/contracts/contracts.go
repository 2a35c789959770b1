// Package contracts declares the shop's messages. Publishers and subscribers
// import the same constants, so the compiler holds them to one payload type.
package contracts

import "github.com/jetbind/jetbind/jetstream"

// The shop's own topics. The first token of a subject names its stream.
const (
	OrderPlaced     jetstream.Topic[Order]   = "orders.placed"
	PaymentReceived jetstream.Topic[Payment] = "payments.received"
)

// InvoiceCreated comes from another team's system, which knows nothing of jetbind.
const InvoiceCreated jetstream.Topic[Invoice] = "erp.invoice.created"

// Order is what a customer has bought.
type Order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

// Payment says that an order is paid for.
type Payment struct {
	OrderID string `json:"order_id"`
	Cents   int    `json:"cents"`
}

// Invoice is the accounting department's record of an order.
type Invoice struct {
	Number  string `json:"number"`
	OrderID string `json:"order_id"`
}
