package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/backoff"
	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/jetstream"
)

// The values of a key.
const (
	claimed  = "claimed"
	released = "released"
	done     = "done"
)

const kvTimeout = 5 * time.Second

// KVConfig describes a [KV] inbox. Only Scope is required.
type KVConfig struct {
	// Scope keeps these keys apart from others in the bucket. Give the replicas of
	// a service one scope, and each service its own.
	Scope string
	// Bucket is "jetbind_inbox" by default.
	Bucket string
	// Connection is for [NewKV], and names one of the Module's; "" is the default one.
	Connection string
	// Domain is for [OpenKV], and names the JetStream domain, if any.
	Domain string
	// Management says whether the bucket is created and kept up to date. The default
	// is the connection's for [NewKV], and [jetstream.Auto] for [OpenKV].
	Management jetstream.ManagementMode
	// Replicas is by default 3 on a cluster, or as many as the system allows.
	// Auto also raises a bucket with one replica, 30 days and 256 MiB to that, unless
	// Replicas or MaxBytes is set.
	Replicas int
	// MaxBytes is by default 256 MiB, which is about two million keys. A full bucket
	// fails the handlers. Services share a bucket, so Auto may raise its Replicas and
	// MaxBytes, but never lowers them.
	MaxBytes int64
	// Retention is how long a key is kept, at least. The default is 30 days.
	Retention time.Duration
	// Lease is how long after a key was claimed its handler is taken for dead. The
	// default is 30 s. The server's clock must agree with ours to well within it.
	Lease time.Duration
	// Logger defaults to [slog.Default]. Duplicates are logged at debug level.
	Logger *slog.Logger
}

// KV is an inbox in a JetStream key-value bucket. It is safe for concurrent use.
//
// It cannot commit with the handler's effect, and so promises less than [SQL]: an
// effect repeats if the process dies between it and the recording of its key, or
// if a handler outlasts the lease.
//
// The zero value lets handlers be registered, for a plan file. They must not run.
type KV struct {
	open  func(context.Context) (natsjs.KeyValue, error)
	scope string
	lease time.Duration
	log   *slog.Logger
}

// NewKV adds the inbox's bucket to the Module's plan, and uses no network. The Module
// provisions or checks the bucket when it starts, and the inbox uses its connection.
// A mistake in cfg matches [jetstream.ErrInvalidConfig].
func NewKV(m *jetstream.Module, cfg KVConfig) (*KV, error) {
	box, err := newKV(&cfg)
	switch {
	case m == nil:
		err = errors.Join(err, invalid("Module", "is nil"))
	case cfg.Domain != "":
		err = errors.Join(err, invalid("Domain", "is for OpenKV; NewKV takes that of the Module's connection"))
	}
	if err != nil {
		return nil, err
	}
	box.open = m.UseBucket(cfg.Connection, planBucket(cfg))
	return box, nil
}

// OpenKV is for a bucket on a connection of the caller's, who keeps nc and closes it.
// That bucket is in no plan, export or exported permission; for that, use [NewKV].
//
// It creates the bucket if it is missing and Auto, and proves that it keeps keys for
// long enough. A mistake in cfg matches [jetstream.ErrInvalidConfig].
//
// The NATS user needs $KV.{bucket}.>, and STREAM.INFO and DIRECT.GET on KV_{bucket}.
// Auto also needs INFO, STREAM.CREATE and STREAM.UPDATE. An update of the bucket that
// fails is only logged.
func OpenKV(ctx context.Context, nc *nats.Conn, cfg KVConfig) (*KV, error) {
	cfg.Management = cmp.Or(cfg.Management, jetstream.Auto)
	box, err := newKV(&cfg)
	switch {
	case nc == nil:
		err = errors.Join(err, invalid("connection", "is nil"))
	case cfg.Connection != "":
		err = errors.Join(err, invalid("Connection", "is for NewKV; OpenKV uses the connection that it is given"))
	}
	if err != nil {
		return nil, err
	}
	bucket, err := openBucket(ctx, nc, cfg, box.log)
	if err != nil {
		return nil, fmt.Errorf("open the inbox's bucket %s: %w", cfg.Bucket, err)
	}
	box.open = func(context.Context) (natsjs.KeyValue, error) { return bucket, nil }
	return box, nil
}

// newKV fills in the defaults of cfg and checks it. The inbox has no bucket yet.
func newKV(cfg *KVConfig) (*KV, error) {
	cfg.Bucket = cmp.Or(cfg.Bucket, "jetbind_inbox")
	cfg.Retention = cmp.Or(cfg.Retention, defaultRetention)
	log := cmp.Or(cfg.Logger, slog.Default()).With("inbox", cfg.Scope)
	box := &KV{scope: cfg.Scope, lease: cmp.Or(cfg.Lease, 30*time.Second), log: log}
	return box, errors.Join(checkScope(cfg.Scope), checkManagement(cmp.Or(cfg.Management, jetstream.Auto)), checkBucketSize(*cfg),
		checkDuration("Retention", cfg.Retention), checkDuration("Lease", cfg.Lease))
}

// KVHandler returns a handler that runs fn, and records the message's key if fn
// returns nil. A message whose key is recorded is acked without fn; one whose key
// is being handled waits for that to end, or for the lease.
//
// If an argument is nil, so is the handler, which Handle reports as a mistake.
func KVHandler[T any](box *KV, key Key[T], fn func(context.Context, *jetstream.Message[T]) error) func(context.Context, *jetstream.Message[T]) error {
	if box == nil || key == nil || fn == nil {
		return nil
	}
	return func(ctx context.Context, msg *jetstream.Message[T]) error {
		digest, err := key.digest(msg)
		if err != nil {
			return err
		}
		bucket, err := box.open(ctx)
		if err != nil {
			return fmt.Errorf("reach the inbox: %w", err)
		}
		name := hash(box.scope + " " + digest)
		revision, err := box.claim(ctx, bucket, name)
		if err != nil {
			return fmt.Errorf("claim a key in bucket %s: %w", bucket.Bucket(), err)
		}
		if revision == 0 {
			logDuplicate(ctx, box.log, msg)
			return nil
		}
		handled := false // This stands if fn panics.
		defer func() { box.settle(ctx, bucket, name, revision, handled) }()
		err = fn(ctx, msg)
		handled = err == nil
		return err
	}
}

// claim marks the key as being handled, and waits while another handler has it. It
// returns the revision of the claim, or 0 if the key is recorded as done.
func (box *KV) claim(ctx context.Context, bucket natsjs.KeyValue, name string) (uint64, error) {
	delay := backoff.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}
	var seen uint64 // the key's revision when it was last read
	vacant := true
	for {
		if vacant {
			revision, err := bucket.Update(ctx, name, []byte(claimed), seen)
			if !isContested(err) {
				return revision, err
			}
		}
		if !delay.Wait(ctx) {
			return 0, ctx.Err()
		}
		entry, err := bucket.Get(ctx, name)
		switch {
		case errors.Is(err, natsjs.ErrKeyNotFound):
			// It has expired or was deleted by hand, or the replica that answered lags.
			revision, err := bucket.Create(ctx, name, []byte(claimed))
			if !isContested(err) {
				return revision, err
			}
			continue
		case err != nil || string(entry.Value()) == done:
			return 0, err
		}
		// The lease counts from when the claim was stored. Counting from the start of
		// this call would never get there if each attempt is shorter than the lease.
		seen = entry.Revision()
		vacant = string(entry.Value()) != claimed || time.Since(entry.Created()) >= box.lease
	}
}

// isContested reports whether a write lost to another of the same key. A cluster
// has a code of its own for a rival that it is still replicating.
func isContested(err error) bool {
	code := link.Code(err)
	return errors.Is(err, natsjs.ErrKeyExists) || code == link.CodeWrongLastSequence || code == link.CodeSequenceInFlight
}

// settle records the key as done, or releases it. It only logs a failure, since
// failing a message that was handled would make it run again.
func (box *KV) settle(ctx context.Context, bucket natsjs.KeyValue, name string, revision uint64, handled bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), kvTimeout)
	defer cancel()
	if !handled {
		_, _ = bucket.Update(ctx, name, []byte(released), revision) // If this fails, the lease ends the claim.
		return
	}
	_, err := bucket.Put(ctx, name, []byte(done))
	if err != nil {
		box.log.Warn("a handled message's key was not recorded, so a duplicate of it would run", "bucket", bucket.Bucket(), "error", err)
	}
}
