// Command writer wrote the plan files in ../v1. It compiles only in a checkout of e6327ee.
package main

import (
	"context"
	"log"
	"os"
	"path/filepath"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning"
)

var configs = map[string]string{
	// Every kind under Auto, commands in core mode, a registry, and every sort of target.
	"orders": `
events: {stream: {allow_msg_schedules: true}, consumer: {max_deliver: 7}, ack_extension: {interval: 3s}}
provisioning: {allow_destructive_migration: true}
targets:
  orders: {events: {patterns: [placed]}, broadcast: {patterns: [price]}, schedule: {patterns: [nightly]}, rpc: {patterns: [get]}}
  payments:
    events: {patterns: [placed, refunded]}
    broadcast: {subject_prefix: fx, patterns: [rate]}
    ordered: {patterns: [ledger.eu]}
    schedule: {patterns: [nightly]}
    rpc: {mode: jetstream, patterns: [get]}`,
	// Stored commands, in a domain.
	"payments": `
domain: hub
rpc: {mode: jetstream}
ordered: {stream: {storage: memory}}
targets:
  orders: {rpc: {patterns: [get]}}`,
	// Manual, with events, ordered messages and dead letters on one stream.
	"bound": `
provisioning: {management: manual}
events: {subject_prefix: ext, stream: {name: ALL, max_bytes: 1GiB}, consumer: {durable_name: worker}}
ordered: {subject_prefix: log, stream: {name: ALL, max_msgs: 9000}}
dlq: {stream: {name: ALL}}`,
}

func main() {
	plans := map[string]provisioning.Plan{}
	for name, config := range configs {
		m := must(jetstream.NewModule(must(jetstream.ParseConfig([]byte("name: " + name + "\nservers: [127.0.0.1]" + config)))))
		accept := func(context.Context, *jetstream.Message[int]) error { return nil }
		jetstream.Event[int]("placed").Handle(m, accept, jetstream.WithMeta("v1"))
		jetstream.Ordered[int]("ledger.*").Handle(m, accept)
		if name != "bound" {
			jetstream.Broadcast[int]("price").Handle(m, accept)
			jetstream.Recurring[int]("nightly").Handle(m, accept)
			jetstream.Command[int, int]("get").Handle(m, func(context.Context, *jetstream.Message[int]) (int, error) { return 0, nil })
		}
		plans[name] = must(m.Plan())
	}
	desk := dlq.Config{Replay: map[string]string{"JOBS/worker": "jobs.replay.>"}}
	plans["desk"] = must(desk.Plan(plans["orders"], plans["payments"]))
	for name, plan := range plans {
		file := must(os.Create(filepath.Join(os.Args[1], name+".plan.json")))
		must(0, provisioning.WritePlan(file, plan))
		must(0, file.Close())
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
