// Package provisioning says who owns a service's streams and consumers, stores its
// plan as a file, and creates or updates what the service owns.
//
// A service needs only [Auto] and [Manual], since it provisions for itself when it
// starts. The rest is for tools that do so in its place, or that check a server with
// package binder. Package [plan] documents the fields of the data.
package provisioning

import (
	"context"
	"io"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/planfile"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// ManagementMode says who owns a stream or a consumer.
type ManagementMode = plan.ManagementMode

const (
	// Auto means that the service creates the entity and keeps it up to date.
	Auto = plan.Auto
	// Manual means that someone else does: the service only reads and uses it.
	Manual = plan.Manual
)

// Plan is everything that a service needs of JetStream, with every name, mode and
// default resolved. It holds no server address and no credential.
type Plan = plan.Plan

// ErrInvalidPlan matches when [ReadPlan] is given something other than a plan that
// it can use.
var ErrInvalidPlan = planfile.ErrInvalid

// WritePlan writes the plan file: indented JSON, the same bytes for the same plan.
func WritePlan(w io.Writer, p Plan) error { return planfile.Write(w, p) }

// ReadPlan reads a plan file, and checks its names and subjects. It converts a file of
// an earlier version to [plan.Version], and refuses one of a later version. Unless
// reading r fails, the error matches [ErrInvalidPlan].
func ReadPlan(r io.Reader) (Plan, error) { return planfile.Read(r) }

// Apply creates, updates and, where c allows it, migrates the Auto entities of one
// connection of a plan. It returns what it did with each stream, followed by what it
// did with that stream's durable consumers.
//
// If the server cannot make one of the changes, or one would delete a message that is
// still needed, Apply makes none. It lowers the defaults that the account or the server
// does not allow, replicas included. Any number of replicas may call it at once.
//
// Whatever c allows, Apply waits for a migration that another replica performs, and
// finishes it if that replica has died.
func Apply(ctx context.Context, nc *nats.Conn, c plan.Connection) ([]plan.Change, error) {
	return provision.Apply(ctx, nc, c)
}

// Inspect reads the part of a server's infrastructure that bears on c, and finds out
// whether nc may use it. The result is what binder.Check takes. Inspect changes nothing
// and receives no message.
func Inspect(ctx context.Context, nc *nats.Conn, c plan.Connection) (plan.Snapshot, error) {
	return provision.Inspect(ctx, nc, c)
}

// Survey reads every stream and consumer that nc can list in a JetStream domain, which
// is usually "". The result is what binder.Lint takes. Survey changes nothing.
func Survey(ctx context.Context, nc *nats.Conn, domain string) (plan.Snapshot, error) {
	return provision.Survey(ctx, nc, domain)
}
