package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/dlq"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/text/units"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning"
)

type dlqCommand struct {
	Capture captureCommand  `cmd:"" help:"Make the stream through which other clients' failures are seen."`
	List    listCommand     `cmd:"" help:"List cases, newest first."`
	Show    showCommand     `cmd:"" help:"Show one case with its message and timeline."`
	Retry   retryCommand    `cmd:"" help:"Publish the messages of cases again."`
	Resolve resolveCommand  `cmd:"" help:"Close cases without a retry."`
	Reopen  reopenCommand   `cmd:"" help:"Open closed cases again."`
	Purge   purgeCommand    `cmd:"" help:"Delete closed cases, with their dead letters, advisories and statuses."`
	Tidy    tidyCommand     `cmd:"" help:"Delete the advisories and statuses that no case needs."`
	Audit   auditCommand    `cmd:"" help:"Show who did what, newest first."`
	Plan    deskPlanCommand `cmd:"" help:"Write the plan of these commands' own streams, for export and check."`
}

func (*dlqCommand) Help() string {
	return `A case is one failure, however many dead letters and advisories report it.

Examples:

  jetbind dlq list --status open --summary
  jetbind dlq retry --all --reason "connection refused" --rate 50
  jetbind dlq audit`
}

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

// sizeLimit and ageLimit are above zero, which to a desk would mean the default.
type (
	sizeLimit int64
	ageLimit  time.Duration
)

func (s *sizeLimit) UnmarshalText(text []byte) error {
	size, err := parseLimit(string(text), units.ParseSize)
	*s = sizeLimit(size)
	return err
}

func (a *ageLimit) UnmarshalText(text []byte) error {
	age, err := parseLimit(string(text), units.ParseDuration)
	*a = ageLimit(age)
	return err
}

func parseLimit[T ~int64](text string, parse func(string) (T, error)) (T, error) {
	limit, err := parse(text)
	if err != nil {
		return 0, fmt.Errorf("%q %w", text, err)
	}
	if limit <= 0 {
		return 0, fmt.Errorf("%q is not above zero", text)
	}
	return limit, nil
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

func (s connection) jetStream() (natsjs.JetStream, error) {
	return natsjs.NewWithAPIPrefix(s.Conn, link.API{Domain: s.domain}.Subject(""))
}

type captureCommand struct {
	MaxAge   ageLimit   `placeholder:"AGE" help:"How long advisories are kept, those of open cases too. By default they do not expire."`
	MaxBytes sizeLimit  `placeholder:"SIZE" help:"The stream's size limit, such as 1GiB. The default is 256MiB."`
	Access   deskAccess `embed:""`
}

func (*captureCommand) Help() string {
	return `If the stream exists, it gets the limits and replicas that are given. If one of another name captures the advisories already, that is checked and left as it is.

Examples:

  jetbind dlq capture
  jetbind dlq capture --capture-stream ADVISORIES --max-age 30d --replicas 3`
}

func (c *captureCommand) Run(ctx context.Context, t *terminal) error {
	cfg := c.Access.Desk.config()
	cfg.Capture.Management = provisioning.Auto
	if c.Access.Desk.Manual {
		cfg.Capture.Management = provisioning.Manual
	}
	cfg.Capture.MaxAge, cfg.Capture.MaxBytes = time.Duration(c.MaxAge), int64(c.MaxBytes)
	return c.Access.useWith(ctx, t, cfg, func(_ *dlq.Desk, server connection) error { return describeCapture(ctx, t, server) })
}

func describeCapture(ctx context.Context, t *terminal, server connection) error {
	js, err := server.jetStream()
	if err != nil {
		return err
	}
	name, err := js.StreamNameBySubject(ctx, wire.MaxDeliveries+">")
	if err != nil {
		return err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	return t.print(fmt.Sprintf("stream %s captures every consumer's failures: max_age %s, max_bytes %s, replicas %d\n",
		safe(name), natsconfig.Format("max_age", config.MaxAge), natsconfig.Format("max_bytes", config.MaxBytes), config.Replicas))
}

type deskPlanCommand struct {
	Plan   []string  `short:"p" placeholder:"FILE" sep:"none" help:"The plan of a service whose cases are to be retried and purged. Repeat it for several."`
	Domain string    `name:"js-domain" placeholder:"NAME" help:"The JetStream domain."`
	Desk   deskFlags `embed:"" group:"The desk"`
}

func (*deskPlanCommand) Help() string {
	return `Examples:

  jetbind dlq plan --manual --replicas 3 | jetbind export terraform --plan -
  jetbind dlq plan --manual --plan orders.plan.json | jetbind export permissions --plan -`
}

func (c *deskPlanCommand) Run(t *terminal) (err error) {
	services := make([]provisioning.Plan, len(c.Plan))
	for i, path := range c.Plan {
		services[i], err = readFile(t, path, provisioning.ReadPlan)
		if err != nil {
			return err
		}
	}
	cfg := c.Desk.config()
	cfg.Domain = c.Domain
	if !c.Desk.Manual {
		cfg.Capture.Management = provisioning.Auto // for "dlq capture"
	}
	plan, err := cfg.Plan(services...)
	if err != nil {
		return err
	}
	return provisioning.WritePlan(t.stdout, plan)
}
