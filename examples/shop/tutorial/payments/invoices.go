package main

import (
	"context"
	"log"

	"github.com/jetbind/jetbind/jetstream"
)

type invoice struct {
	Number string `json:"number"`
}

const invoiceCreated jetstream.Topic[invoice] = "erp.invoice.created"

func fileInvoices(m *jetstream.Module) {
	invoiceCreated.Subscribe(m, "file-invoice", func(_ context.Context, msg *jetstream.Message[invoice]) error {
		log.Println("filed", msg.Data.Number)
		return nil
	})
}
