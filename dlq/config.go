package dlq

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// ErrInvalidConfig matches when a [Config] has faults, which the error names.
var ErrInvalidConfig = errors.New("invalid config")

// Config describes a [Desk]. The zero value is ready to use. All the desks of an
// account must agree on the names of the case and audit streams.
type Config struct {
	// Domain is the JetStream domain, if any.
	Domain string
	// Cases is the stream that holds the status of each case that was acted on.
	// By default it is JETBIND_DLQ_CASES, of 256 MiB, and Auto: the first action
	// creates it. While it is full, cases can only be purged, which makes room.
	Cases StreamConfig
	// Audit is the stream of audit records. By default it is JETBIND_DLQ_AUDIT,
	// and otherwise like Cases. While it is full, every action is refused.
	Audit StreamConfig
	// Capture is the stream of the server's advisories, through which other
	// clients' failures are seen. By default it is STREAM_TRACE_DLQ, of 256 MiB,
	// and is used if it is there. Auto creates it, unless another stream
	// captures the advisories already, and writes the limits that are set here;
	// Manual requires it.
	Capture StreamConfig
	// Replay maps "{stream}/{consumer}" or "{stream}/{service}" to the subject on
	// which those cases are retried. A last token ">" stands for the original subject.
	Replay map[string]string
}

// StreamConfig describes one of a desk's streams. A zero field takes its default.
type StreamConfig struct {
	Name       string
	Management plan.ManagementMode
	// Replicas is by default three on a cluster, or as many as it allows.
	Replicas int
	// MaxAge is by default unlimited. One that is set also deletes what open cases need.
	MaxAge   time.Duration
	MaxBytes int64
}

// planName stands where a plan has the name of a service.
const planName = "dlq-desk"

const defaultMaxBytes = 256 << 20

var advisorySubjects = []string{wire.MaxDeliveries + ">", wire.Terminated + ">"}

func (c Config) capture() plan.Stream {
	return c.Capture.planned(plan.KindCapture, natsjs.StreamConfig{
		Name: "STREAM_TRACE_DLQ", Subjects: advisorySubjects, MaxBytes: defaultMaxBytes, Discard: natsjs.DiscardNew,
	})
}

func (c Config) cases() plan.Stream {
	return c.Cases.planned(plan.KindCases, natsjs.StreamConfig{
		Name: "JETBIND_DLQ_CASES", MaxBytes: defaultMaxBytes, Discard: natsjs.DiscardNew, MaxMsgsPerSubject: 1,
	})
}

func (c Config) audit() plan.Stream {
	return c.Audit.planned(plan.KindAudit, natsjs.StreamConfig{
		Name: "JETBIND_DLQ_AUDIT", MaxBytes: defaultMaxBytes, Discard: natsjs.DiscardNew, DenyDelete: true, DenyPurge: true,
	})
}

// hasManualStream reports whether the desk must change nothing unless an operator asks.
func (c Config) hasManualStream() bool {
	return slices.Contains([]plan.ManagementMode{c.Cases.Management, c.Audit.Management, c.Capture.Management}, plan.Manual)
}

// planned lays what is set in s over the defaults in config.
func (s StreamConfig) planned(kind plan.Kind, config natsjs.StreamConfig) plan.Stream {
	config.Name, config.Replicas = cmp.Or(s.Name, config.Name), s.Replicas
	config.MaxAge, config.MaxBytes = cmp.Or(s.MaxAge, config.MaxAge), cmp.Or(s.MaxBytes, config.MaxBytes)
	config.Duplicates = min(2*time.Minute, cmp.Or(config.MaxAge, time.Hour))
	if config.Subjects == nil {
		config.Subjects = []string{config.Name + ".>"}
	}
	planned := plan.Stream{Kind: kind, Role: plan.Records, Management: cmp.Or(s.Management, plan.Auto), Config: config}
	for field, stated := range map[string]bool{"max_age": s.MaxAge != 0, "max_bytes": s.MaxBytes != 0, "num_replicas": s.Replicas != 0} {
		if stated {
			planned.Stated = append(planned.Stated, field)
		}
	}
	slices.Sort(planned.Stated)
	return planned
}

func (c Config) validate() error {
	var faults []error
	check := func(key string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", key, err))
		}
	}
	check("domain", wire.ValidateName(cmp.Or(c.Domain, "unset")))
	for _, s := range []plan.Stream{c.capture(), c.cases(), c.audit()} {
		key := "the " + string(s.Kind) + " stream"
		check(key+"'s name", wire.ValidateName(s.Name()))
		if s.Management != plan.Auto && s.Management != plan.Manual {
			check(key, errors.New("its management must be auto or manual"))
		}
		if s.Config.Replicas < 0 || s.Config.MaxAge < 0 || s.Config.MaxBytes < -1 {
			check(key, errors.New("its replicas, age or size is negative"))
		}
	}
	capture, cases, audit := c.capture().Name(), c.cases().Name(), c.audit().Name()
	if capture == cases || capture == audit || cases == audit {
		check("streams", errors.New("the three need different names"))
	}
	for _, from := range slices.Sorted(maps.Keys(c.Replay)) {
		key := fmt.Sprintf("replay for %q", from)
		stream, party, _ := strings.Cut(from, "/")
		if wire.ValidateName(stream) != nil || wire.ValidateName(party) != nil {
			check(key, errors.New("write STREAM/CONSUMER or STREAM/SERVICE"))
		}
		check(key, subject.ValidateLiteral(strings.TrimSuffix(c.Replay[from], ".>")))
	}
	if faults != nil {
		return fmt.Errorf("%w: %w", ErrInvalidConfig, errors.Join(faults...))
	}
	return nil
}

// isCapture reports whether the stream takes advisories of failures.
func isCapture(stream natsjs.StreamConfig) bool {
	return subject.AnyOverlap(stream.Subjects, advisorySubjects...)
}
