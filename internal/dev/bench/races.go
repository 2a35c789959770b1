//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetbind/jetbind/internal/jsoncodec"
	"github.com/jetbind/jetbind/jetstream"
)

// race is one kind of work. Its ratios are of its first contestant to each other.
type race struct {
	name, title string
	nodes       int
	events      jetstream.KindConfig
	topic       bool // the stream is a topic's, and not a workqueue
	postgres    bool // it needs PostgreSQL
	columns     []column
	contestants []contestant
}

type contestant struct {
	name     string
	messages int
	run      func(ctx context.Context, a *arena, messages int) (sample, error)
}

var (
	throughput = []column{rate, cpu, allocations}
	latency    = []column{median, tail}
	footprint  = []column{memory}

	instant = load{workers: 64}
	slow    = load{workers: 1000, work: 5 * time.Millisecond}
	large   = load{workers: 1000, work: 50 * time.Millisecond, padding: 1<<20 - 1024}
)

var races = []race{
	{name: "drain", title: "Drain a backlog, no-op handler", columns: throughput, contestants: []contestant{
		{"jetbind", 150_000, drain(instant, withJetbind(1))},
		{"`Consume`, 64 workers, `encoding/json`", 150_000, drain(instant, withConsume(json.Unmarshal))},
	}},
	{name: "ceiling", title: "Drain a backlog, against other loops", columns: throughput, contestants: []contestant{
		{"jetbind", 150_000, drain(instant, withJetbind(1))},
		{"`Consume`, 64 workers, our decoder", 150_000, drain(instant, withConsume(jsoncodec.Codec{}.Unmarshal))},
		{"`Fetch(1)` loop", 10_000, drain(instant, withFetch)},
		{"Pull and ack, no decoding (the ceiling)", 150_000, drain(instant, withoutDecoding)},
	}},
	{name: "topic", title: "Drain a topic, no-op handler", topic: true, columns: throughput, contestants: []contestant{
		{"A subscription", 150_000, drain(instant, withSubscriptions(1))},
		{"`Consume`, 64 workers, `encoding/json`", 150_000, drain(instant, withConsume(json.Unmarshal))},
	}},
	{name: "instrumented", title: "Drain a backlog, nothing sampled", columns: throughput, contestants: []contestant{
		{"With metrics and tracing", 150_000, drainUnsampled(withInstruments)},
		{"Without", 150_000, drainUnsampled(withJetbind(1))},
	}},
	{name: "boot", title: "Boot with 200 subscriptions", topic: true, columns: []column{duration, cpuTime}, contestants: []contestant{
		{"The first boot, which creates the consumers", 200, boot(false)},
		{"A later boot", 200, boot(true)},
	}},
	{name: "idle200", title: "Idle for 10 s", topic: true, columns: []column{idleCPU, goroutines}, contestants: []contestant{
		{"200 subscriptions", 10_000, idle(withSubscriptions(200))},
		{"1 subscription", 10_000, idle(withSubscriptions(1))},
	}},
	{name: "slow", title: "Drain a backlog, 5 ms handler, concurrency 1000", columns: throughput,
		events: jetstream.KindConfig{Concurrency: slow.workers}, contestants: []contestant{
			{"jetbind", 150_000, drain(slow, withJetbind(1))},
			{"`Consume`, 1000 workers", 150_000, drain(slow, withConsume(json.Unmarshal))},
		}},
	{name: "patterns", title: "Drain a backlog, many handlers", columns: throughput, contestants: []contestant{
		{"1,000 patterns", 150_000, drain(instant, withJetbind(1000))},
		{"1 pattern", 150_000, drain(instant, withJetbind(1))},
	}},
	{name: "replicated", title: "Drain a backlog, no-op handler, three replicas", nodes: 3, columns: throughput,
		events: jetstream.KindConfig{Stream: jetstream.StreamConfig{Replicas: 3}}, contestants: []contestant{
			{"jetbind", 40_000, drain(instant, withJetbind(1))},
			{"`Consume`, 64 workers, `encoding/json`", 40_000, drain(instant, withConsume(json.Unmarshal))},
		}},
	{name: "keyed", title: "Order per key, 1,024 keys, 5 ms handler, concurrency 512", columns: throughput, events: keyedQueue, contestants: []contestant{
		{"`OrderBy`", 150_000, drainInOrder(1, keyedWork)},
		{"No order", 150_000, drain(load{work: keyedWork}, withJetbind(1))},
		{"64 consumers, one message at a time", 12_800, drainSerially},
	}},
	{name: "keyed-noop", title: "Order per key, no-op handler", columns: throughput, contestants: []contestant{
		{"`OrderBy`", 150_000, drainInOrder(1, 0)},
		{"No order", 150_000, drain(instant, withJetbind(1))},
	}},
	{name: "partitions", title: "Order per key on a log, one replica, 5 ms handler", columns: throughput, events: keyedLog, contestants: []contestant{
		{"4 partitions", 60_000, drainInOrder(4, keyedWork)},
		{"1 partition", 150_000, drainInOrder(1, keyedWork)},
	}},
	{name: "takeover", title: "Order per key, until another replica goes on", columns: []column{duration}, contestants: []contestant{
		{"After a kill", 20_000, takeOver(func(_ *jetstream.Module, nc *nats.Conn) { nc.Close() })},
		{"After a stop", 20_000, takeOver(func(m *jetstream.Module, _ *nats.Conn) { _ = m.Stop(context.Background()) })},
	}},
	{name: "latency", title: "Publish to handler, one message at a time", columns: latency, contestants: []contestant{
		{"jetbind", 1500, trickle(withJetbind(1))},
		{"`Consume`, 64 workers", 1500, trickle(withConsume(json.Unmarshal))},
	}},
	{name: "publish", title: "Publish, one goroutine", columns: throughput, contestants: []contestant{
		{"jetbind", 8000, concurrently(1, jetbindPublisher)},
		{"nats.go `PublishMsg`", 8000, concurrently(1, natsPublisher)},
	}},
	{name: "publish64", title: "Publish, 64 goroutines", columns: throughput, contestants: []contestant{
		{"jetbind", 64_000, concurrently(64, jetbindPublisher)},
		{"nats.go `PublishMsg`", 64_000, concurrently(64, natsPublisher)},
	}},
	{name: "bulk", title: "Bulk publish", columns: throughput, contestants: []contestant{
		{"jetbind", 150_000, jetbindBulk},
		{"nats.go `PublishMsgAsync`", 150_000, natsAsync},
	}},
	{name: "command", title: "Core command round trip", columns: latency, contestants: []contestant{
		{"jetbind", 5000, concurrently(1, jetbindCaller)},
		{"nats.go `Request`", 5000, concurrently(1, natsCaller)},
	}},
	{name: "memory", title: "Peak memory while draining", columns: footprint,
		events: jetstream.KindConfig{Stream: jetstream.StreamConfig{MaxBytes: new(int64(-1))}}, contestants: []contestant{
			{"Backlog of 1,000,000", 1_000_000, drain(instant, withJetbind(1))},
			{"Backlog of 100,000", 100_000, drain(instant, withJetbind(1))},
		}},
	{name: "large", title: "Peak memory, 1 MiB messages, 50 ms handler, concurrency 1000", columns: footprint,
		events: jetstream.KindConfig{Concurrency: large.workers, Stream: jetstream.StreamConfig{MaxBytes: new(int64(-1))}},
		contestants: []contestant{
			{"Backlog of 1,000", 1000, drain(large, withJetbind(1))},
			{"Backlog of 250", 250, drain(large, withJetbind(1))},
		}},
	{name: "idle", title: "Idle for 3 s", columns: []column{idleCPU, goroutines}, contestants: []contestant{
		{"jetbind", 3000, idle(withJetbind(1))},
		{"`Consume`, 64 workers", 3000, idle(withConsume(json.Unmarshal))},
	}},
	searchRace("search10k", "Search the payloads of 10,000 cases", 10_000),
	searchRace("search100k", "Search the payloads of 100,000 cases", 100_000),
	{name: "dryrun", title: "A dry run of a retry, on a new desk", columns: []column{cpuTime, duration, memory}, contestants: []contestant{
		{"200,000 cases", 200_000, dryRetry},
	}},
	{name: "triage", title: "The console's summary, list, search and confirmation", columns: []column{cpuTime, duration, memory}, contestants: []contestant{
		{"200,000 cases", 200_000, triage},
	}},
	{name: "page", title: "A page of the console's list, once warm", columns: []column{median, tail, memory}, contestants: []contestant{
		{"100,000 cases", 100_000, turnPages},
		{"10,000 cases", 10_000, turnPages},
	}},
}

// run returns each contestant's samples. The order rotates, so that none always
// follows the same one.
func (r race) run(ctx context.Context, o options) ([][]sample, error) {
	a, err := newArena(r)
	if err != nil {
		return nil, err
	}
	defer a.close()
	a.dsn = o.dsn
	samples := make([][]sample, len(r.contestants))
	for round := range o.runs {
		for turn := range r.contestants {
			i := (round + turn) % len(r.contestants)
			s, err := a.stage(ctx, r.contestants[i], o.scale)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.contestants[i].name, err)
			}
			samples[i] = append(samples[i], s)
		}
	}
	return samples, nil
}
