// Package jetbind is the root of a library for Go services that talk over NATS
// JetStream. It has no code; a service imports
// [github.com/jetbind/jetbind/jetstream].
//
// A service registers typed handlers for events, commands, broadcasts, ordered
// messages and recurring schedules, by subject pattern. For each stream and
// consumer, its config says who the owner is: the service, which provisions it,
// or a platform team, in which case the service only binds, and proves at boot
// that the infrastructure fits its handlers. A message that the server accepted
// is then handled or becomes a visible dead letter; it is never silently gone.
//
// The other packages are for those who need them:
//
//   - [github.com/jetbind/jetbind/schedule] says when a recurring schedule fires.
//   - [github.com/jetbind/jetbind/jetstream/inbox] makes a handler's effects happen once.
//   - [github.com/jetbind/jetbind/jetstream/outbox] commits a message together with the service's own rows.
//   - [github.com/jetbind/jetbind/jetstream/metrics] exports to Prometheus.
//   - [github.com/jetbind/jetbind/jetstream/tracing] makes OpenTelemetry spans.
//   - [github.com/jetbind/jetbind/jetstream/msgpack] is a MessagePack codec.
//   - [github.com/jetbind/jetbind/jetstream/jetstreamtest] gives a test a real server.
//   - [github.com/jetbind/jetbind/provisioning] holds the plan of what a service needs, and applies it.
//   - [github.com/jetbind/jetbind/binder] checks a plan against infrastructure.
//   - [github.com/jetbind/jetbind/dlq] finds, retries and closes dead letters.
//   - [github.com/jetbind/jetbind/dlq/console] does that in a browser.
package jetbind
