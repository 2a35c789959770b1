//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/dlq/console"
	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

var caseStreams = []string{"orders__microservice_dlq-stream", "STREAM_TRACE_DLQ"}

// withCases runs work on a new desk, with so many cases of a letter and an advisory each.
func withCases(work func(context.Context, *arena, *dlq.Desk, int) (sample, error)) func(context.Context, *arena, int) (sample, error) {
	return func(ctx context.Context, a *arena, cases int) (s sample, err error) {
		desk, err := dlq.Open(ctx, a.js.Conn(), dlq.Config{Capture: dlq.StreamConfig{Management: provisioning.Auto}})
		if err != nil {
			return s, err
		}
		defer desk.Close()
		err = failOrders(ctx, a.js, cases)
		if err == nil {
			s, err = work(ctx, a, desk, cases)
		}
		for _, name := range caseStreams {
			err = errors.Join(err, a.discard(ctx, name))
		}
		return s, err
	}
}

func failOrders(ctx context.Context, js natsjs.JetStream, cases int) error {
	stored := time.Now().Add(-time.Hour)
	return publishAll(ctx, js, 2*cases, 4000, func(i int) *nats.Msg {
		sequence := i/2 + 1
		if i%2 == 1 {
			return &nats.Msg{Subject: wire.Terminated + streamName + "." + consumerName, Data: fmt.Appendf(nil,
				`{"type":"io.nats.jetstream.advisory.v1.terminated","stream":%q,"consumer":%q,"stream_seq":%d,"deliveries":5,"reason":%q}`,
				streamName, consumerName, sequence, wire.DeadLettered)}
		}
		msg := natsMsg(sequence, 0)
		parts, _ := letter.Encode(letter.Letter{ // it fails only for a tiny limit
			Subject: msg.Subject, Header: msg.Header, Data: msg.Data, Service: "orders", Stream: streamName, Consumer: consumerName,
			Sequence: uint64(sequence), StoredAt: stored, FailedAt: time.Now(), Attempts: 5,
			Reason: fmt.Sprintf("save order %d: dial tcp 10.0.4.17:5432: connection refused", sequence),
		}, caseStreams[0], 1<<20)
		return parts[0]
	})
}

var (
	byText = dlq.Filter{Text: newOrder(1).ID}
	byPath = dlq.Filter{Path: "$.id", Value: newOrder(1).ID}
)

// search times a filter that one case meets. A warm desk has read every case, but
// keeps no payload.
func search(f dlq.Filter, warm bool) func(context.Context, *arena, int) (sample, error) {
	return withCases(func(ctx context.Context, _ *arena, desk *dlq.Desk, cases int) (sample, error) {
		if warm {
			_, err := desk.List(ctx, dlq.Filter{}, dlq.Page{Limit: 1})
			if err != nil {
				return sample{}, err
			}
		}
		return measure(ctx, cases, func() error {
			found, err := desk.List(ctx, f, dlq.Page{})
			if err == nil && found.Total != 1 {
				err = fmt.Errorf("the search found %d cases", found.Total)
			}
			return err
		})
	})
}

var plainRead = withCases(func(ctx context.Context, a *arena, _ *dlq.Desk, cases int) (sample, error) {
	return measure(ctx, cases, func() error {
		return errors.Join(readAll(ctx, a.js, caseStreams[0], cases), readAll(ctx, a.js, caseStreams[1], cases))
	})
})

func readAll(ctx context.Context, js natsjs.JetStream, stream string, messages int) error {
	c, err := js.OrderedConsumer(ctx, stream, natsjs.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	all, err := c.Messages(natsjs.PullMaxMessages(2000))
	if err != nil {
		return err
	}
	defer all.Stop()
	for i := 0; i < messages && err == nil; i++ {
		_, err = all.Next(natsjs.NextContext(ctx))
	}
	return err
}

func consoleOf(desk *dlq.Desk) http.Handler {
	return console.New(desk, console.Config{Identify: func(*http.Request) console.User {
		return console.User{Name: "on-call", Permissions: []console.Permission{console.Read, console.Manage}}
	}})
}

func open(handler http.Handler, page string) error {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, page, nil))
	if response.Code != http.StatusOK {
		return fmt.Errorf("the page %s has status %d", page, response.Code)
	}
	return nil
}

// turnPages times pages from all over the console's list, and weighs the warm desk.
var turnPages = withCases(func(ctx context.Context, _ *arena, desk *dlq.Desk, cases int) (s sample, err error) {
	const pages = 200
	handler, before := consoleOf(desk), liveHeap()
	var skipped dlq.Listing
	for range pages {
		skipped, err = desk.List(ctx, dlq.Filter{}, dlq.Page{After: skipped.Older, Limit: cases/pages + 1})
		if err != nil {
			return s, err
		}
		began := time.Now()
		err = open(handler, "/cases?after="+skipped.Older)
		if err != nil {
			return s, err
		}
		s.latencies = append(s.latencies, time.Since(began))
	}
	s.peakBytes = max(liveHeap(), before) - before
	runtime.KeepAlive(handler)
	return s, nil
})

// triage is what an operator opens first in an outage, on a console that has just started.
var triage = withCases(func(ctx context.Context, _ *arena, desk *dlq.Desk, cases int) (sample, error) {
	handler := consoleOf(desk)
	return measure(ctx, cases, func() (err error) {
		for _, page := range []string{"/", "/cases", "/cases?text=" + byText.Text, "/confirm?verb=retry&all=on"} {
			err = errors.Join(err, open(handler, page))
		}
		return err
	})
})

var dryRetry = withCases(func(ctx context.Context, _ *arena, desk *dlq.Desk, cases int) (sample, error) {
	return measure(ctx, cases, func() error {
		tally, err := desk.Retry(ctx, dlq.Filter{}, dlq.Action{Actor: "on-call", DryRun: true})
		if err == nil && tally.Done != cases {
			err = fmt.Errorf("%d of %d cases would be retried", tally.Done, cases)
		}
		return err
	})
})

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func searchRace(name, title string, cases int) race {
	return race{name: name, title: title, columns: []column{duration, memory}, contestants: []contestant{
		{"A plain read of both streams", cases, plainRead},
		{"Text, on a cold desk", cases, search(byText, false)},
		{"JSON path, on a cold desk", cases, search(byPath, false)},
		{"Text, on a warm desk", cases, search(byText, true)},
	}}
}
