package main

import (
	"io"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/examples/shop/contracts"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/jetstreamtest"
	"github.com/jetbind/jetbind/provisioning"
	"github.com/jetbind/jetbind/provisioning/plan"
)

func planPath(service string) string { return filepath.Join(service, service+".plan.json") }

// Outside CI this test writes the plan files again, so run it after any change to a
// service. It is not parallel, so that the others read the files only when it is done.
func TestThePlanFilesAreCurrent(t *testing.T) {
	s, err := newShop(log.New(io.Discard, "", 0), (&bank{}).charge, func(*jetstream.Config) {})
	require.NoError(t, err)
	for _, m := range s.modules() {
		p, err := m.Plan()
		require.NoError(t, err)
		jetstreamtest.KeepPlanFile(t, m, planPath(p.Service))
	}
}

func committedPlan(t *testing.T, service string) plan.Plan {
	t.Helper()
	file, err := os.Open(planPath(service))
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	p, err := provisioning.ReadPlan(file)
	require.NoError(t, err)
	return p
}

// This is what "jetbind contracts" does with the three files.
func TestTheServicesCanReadEachOther(t *testing.T) {
	t.Parallel()
	plans := []plan.Plan{committedPlan(t, "orders"), committedPlan(t, "payments"), committedPlan(t, "shipping")}
	assert.Empty(t, binder.CheckContracts(plans, nil).Findings)
}

func TestARenamedFieldIsCaught(t *testing.T) {
	t.Parallel()
	// The next version of orders calls the cents "total". It compiles, and payments
	// would charge 0 cents for every order.
	type renamedOrder struct {
		ID       string `json:"id"`
		Customer string `json:"customer"`
		Total    int    `json:"total"`
	}
	m, err := jetstream.NewModule(jetstream.Config{Name: "orders", Servers: []string{"127.0.0.1"}})
	require.NoError(t, err)
	m.Publishes(jetstream.Topic[renamedOrder](contracts.OrderPlaced))
	next, err := m.Plan()
	require.NoError(t, err)

	report := binder.CheckContracts([]plan.Plan{next, committedPlan(t, "payments")}, nil)
	require.Error(t, report.Err())
	finding := report.Findings[0]
	assert.Equal(t, binder.CodeFieldMissing, finding.Code)
	assert.Equal(t, "orders.placed", finding.Subject)
	assert.Equal(t, "payments (contracts.Order) needs field cents, and orders (main.renamedOrder) never writes it", finding.Problem)
}
