package main

import (
	"context"
	"errors"
	"fmt"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/provisioning"
)

// deskFlags are a [dlq.Config].
type deskFlags struct {
	CasesStream   string            `placeholder:"NAME" help:"The stream of case statuses. The default is JETBIND_DLQ_CASES."`
	AuditStream   string            `placeholder:"NAME" help:"The stream of audit records. The default is JETBIND_DLQ_AUDIT."`
	CaptureStream string            `placeholder:"NAME" help:"The stream of advisories. The default is STREAM_TRACE_DLQ."`
	CasesMaxBytes sizeLimit         `placeholder:"SIZE" help:"Set the size limit of the stream of case statuses. The default is 256MiB."`
	AuditMaxBytes sizeLimit         `placeholder:"SIZE" help:"Set the size limit of the stream of audit records. The default is 256MiB."`
	Manual        bool              `help:"Bind to these streams, and never create or change them."`
	Replicas      int               `placeholder:"N" help:"The replicas of these streams. The default is 3 on a cluster."`
	Replay        map[string]string `placeholder:"STREAM/CONSUMER=SUBJECT" mapsep:"none" help:"Retry that consumer's cases on this subject. A last token > stands for the original subject."`
}

func (f deskFlags) config() dlq.Config {
	cfg := dlq.Config{
		Cases:   dlq.StreamConfig{Name: f.CasesStream, Replicas: f.Replicas, MaxBytes: int64(f.CasesMaxBytes)},
		Audit:   dlq.StreamConfig{Name: f.AuditStream, Replicas: f.Replicas, MaxBytes: int64(f.AuditMaxBytes)},
		Capture: dlq.StreamConfig{Name: f.CaptureStream, Replicas: f.Replicas},
		Replay:  f.Replay,
	}
	if f.Manual {
		cfg.Cases.Management, cfg.Audit.Management = provisioning.Manual, provisioning.Manual
	}
	if f.CaptureStream != "" {
		cfg.Capture.Management = provisioning.Manual
	}
	return cfg
}

// deskAccess is what every command needs in order to reach a desk.
type deskAccess struct {
	Desk   deskFlags   `embed:"" group:"The desk"`
	Create bool        `name:"create-streams" group:"The desk" help:"Let an action create the streams that --cases-stream and --audit-stream name."`
	Server serverFlags `embed:"" group:"The server"`
}

func (a deskAccess) use(ctx context.Context, t *terminal, use func(*dlq.Desk) error) error {
	return a.useWith(ctx, t, a.Desk.config(), func(desk *dlq.Desk, _ connection) error { return use(desk) })
}

func (a deskAccess) useWith(ctx context.Context, t *terminal, cfg dlq.Config, use func(*dlq.Desk, connection) error) error {
	server, err := a.Server.connect(t)
	if err != nil {
		return err
	}
	defer server.Close()
	cfg.Domain = server.domain
	err = a.checkNamedStreams(ctx, server)
	if err != nil {
		return err
	}
	desk, err := dlq.Open(ctx, server.Conn, cfg)
	if err != nil {
		return err
	}
	defer desk.Close()
	return use(desk, server)
}

// checkNamedStreams keeps a mistyped name from becoming a new stream. The desk itself
// checks the streams that are bound.
func (a deskAccess) checkNamedStreams(ctx context.Context, server connection) error {
	if a.Create || a.Desk.Manual {
		return nil
	}
	js, err := server.jetStream()
	if err != nil {
		return err
	}
	for _, named := range [][2]string{{"--cases-stream", a.Desk.CasesStream}, {"--audit-stream", a.Desk.AuditStream}} {
		if named[1] == "" {
			continue
		}
		_, err := js.Stream(ctx, named[1])
		if errors.Is(err, natsjs.ErrStreamNotFound) {
			return fmt.Errorf("%s: there is no stream %s; correct the name, or add --create-streams if it is to be a new one", named[0], named[1])
		}
	}
	return nil
}
