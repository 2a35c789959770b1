package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/provision"
	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const (
	defaultBucketBytes = 256 << 20
	maxReplicas        = 5
)

// openBucket provisions the bucket if it is Auto, and checks it. The Bucket,
// Management and Retention of cfg must be filled in.
func openBucket(ctx context.Context, nc *nats.Conn, cfg KVConfig, log *slog.Logger) (natsjs.KeyValue, error) {
	js, err := natsjs.NewWithAPIPrefix(nc, link.API{Domain: cfg.Domain}.Subject(""))
	if err != nil {
		return nil, err
	}
	bucket, err := js.KeyValue(ctx, cfg.Bucket)
	switch {
	case cfg.Management == jetstream.Manual:
	case errors.Is(err, natsjs.ErrBucketNotFound):
		err = provisionBucket(ctx, nc, cfg, log)
		if err == nil {
			bucket, err = js.KeyValue(ctx, cfg.Bucket)
		}
	case err == nil:
		// The bucket works as it is, so a user who may not update it can still boot.
		updateErr := provisionBucket(ctx, nc, cfg, log)
		if updateErr != nil {
			log.Warn("the inbox's bucket was not brought up to date", "bucket", cfg.Bucket, "error", updateErr)
		}
	}
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, "KV_"+cfg.Bucket)
	if err != nil {
		return nil, err
	}
	return bucket, checkBucket(stream.CachedInfo().Config, cfg)
}

// planBucket describes the bucket that cfg needs.
func planBucket(cfg KVConfig) plan.Stream {
	s := plan.NewBucket(plan.KindInbox, cfg.Bucket, cfg.Retention, cmp.Or(cfg.MaxBytes, defaultBucketBytes))
	s.Management, s.Retention = cfg.Management, cfg.Retention
	if cfg.MaxBytes != 0 {
		s.Stated = append(s.Stated, "max_bytes")
	}
	if cfg.Replicas != 0 {
		s.Config.Replicas = cfg.Replicas
		s.Stated = append(s.Stated, "num_replicas")
	}
	return s
}

// provisionBucket creates the bucket, or raises its replicas and its size. Services share
// it, so nothing is ever lowered.
func provisionBucket(ctx context.Context, nc *nats.Conn, cfg KVConfig, log *slog.Logger) error {
	changes, err := provision.Apply(ctx, nc, plan.Connection{Domain: cfg.Domain, Streams: []plan.Stream{planBucket(cfg)}})
	for _, change := range changes {
		if change.Shortfall != "" {
			log.Warn("the inbox's bucket has fewer than three replicas", "bucket", cfg.Bucket, "cause", change.Shortfall)
		}
	}
	return err
}

// checkBucket refuses a bucket that would fail every message, or forget keys early.
func checkBucket(live natsjs.StreamConfig, cfg KVConfig) error {
	switch {
	case live.MaxAge > 0 && live.MaxAge < cfg.Retention:
		return fmt.Errorf("it keeps keys for %v, and Retention is %v; lower that, or raise its TTL", live.MaxAge, cfg.Retention)
	case live.Sealed:
		return errors.New("it is sealed, and takes no key; use another Bucket")
	case live.MaxMsgSize > 0 && live.MaxMsgSize < natsconfig.MinBucketValue:
		return fmt.Errorf("it takes values of %d bytes, headers included; raise its max_msg_size to at least %d", live.MaxMsgSize, natsconfig.MinBucketValue)
	case live.MaxBytes > 0 && live.MaxBytes < natsconfig.MinBucketBytes:
		return fmt.Errorf("it holds only %d bytes; raise its max_bytes", live.MaxBytes)
	}
	return nil
}

func checkBucketSize(cfg KVConfig) (err error) {
	if cfg.Replicas < 0 || cfg.Replicas > maxReplicas {
		err = invalid("Replicas", "must be from 1 to %d, not %d", maxReplicas, cfg.Replicas)
	}
	if cfg.MaxBytes != 0 && cfg.MaxBytes != -1 && cfg.MaxBytes < natsconfig.MinBucketBytes {
		err = errors.Join(err, invalid("MaxBytes", "counts bytes, and must be at least %d, or -1 for no limit, not %d", natsconfig.MinBucketBytes, cfg.MaxBytes))
	}
	return err
}
