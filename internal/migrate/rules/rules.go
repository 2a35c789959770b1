// Package rules holds what can be told of a migration without a network: whether one
// is possible, and whether one is under way. The binder uses it, and so it cannot write.
package rules

import (
	"fmt"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// Keys in the metadata of a backup stream.
const (
	// FormatKey marks the backups that jetbind makes.
	FormatKey = "jetbind-migration-format"
	// NestStartedAt and NestHeartbeat hold times. nestjs-jetstream leaves a backup
	// alone for a while after them.
	NestStartedAt = "nestjs-jetstream-migration-started-at"
	NestHeartbeat = "nestjs-jetstream-migration-heartbeat"

	nestStartWindow     = 90 * time.Second
	nestHeartbeatWindow = 30 * time.Second
)

// StartKey is in the metadata of a consumer that starts where its predecessor left
// off. It holds the start that was asked for, as [StartOf] writes it.
const StartKey = "jetbind-start"

// IsOurs reports whether jetbind made the backup stream.
func IsOurs(backup natsjs.StreamConfig) bool { return backup.Metadata[FormatKey] != "" }

// IsLive reports whether a backup belongs to a migration that is under way.
func IsLive(backup natsjs.StreamInfo) bool {
	if IsOurs(backup.Config) {
		return true
	}
	key, window := NestStartedAt, nestStartWindow
	_, beats := backup.Config.Metadata[NestHeartbeat]
	if beats {
		key, window = NestHeartbeat, nestHeartbeatWindow
	}
	at, err := time.Parse(time.RFC3339, backup.Config.Metadata[key])
	return err == nil && backup.TimeStamp.Sub(at) < window
}

// Leftover describes a backup that is not live.
func Leftover(backup natsjs.StreamInfo) string {
	return fmt.Sprintf("another program left %s, with %d messages; move what it holds, then delete it", backup.Config.Name, backup.State.Msgs)
}

// Obstacle says why a stream cannot be rebuilt as wanted, or is empty if it can.
// isLog says that its readers keep their place by sequence or stored time.
func Obstacle(found natsjs.StreamInfo, wanted natsjs.StreamConfig, isLog bool, version natsconfig.Version) string {
	live := found.Config
	switch {
	case live.Mirror != nil || len(live.Sources) > 0:
		return "it copies from another stream, and so cannot be closed"
	case live.Sealed:
		return "it is sealed"
	case isLog && NeedsCopying(live, wanted, version):
		return fmt.Sprintf("keeping the sequences and stored times of a stream in memory takes nats-server 2.15, and this is %v", version)
	}
	return Overflow(found.State, wanted)
}

// Overflow says how a stream holds more than a config allows, or is empty.
func Overflow(state natsjs.StreamState, wanted natsjs.StreamConfig) string {
	switch {
	case wanted.MaxMsgs > 0 && state.Msgs > uint64(wanted.MaxMsgs):
		return fmt.Sprintf("it holds %d messages, more than max_msgs %d", state.Msgs, wanted.MaxMsgs)
	case wanted.MaxBytes > 0 && state.Bytes > uint64(wanted.MaxBytes):
		return fmt.Sprintf("it holds %d bytes, more than max_bytes %s", state.Bytes, natsconfig.Format("max_bytes", wanted.MaxBytes))
	}
	return ""
}

// NeedsCopying reports whether the messages must be copied one by one. Before 2.15
// the server makes no snapshot of a stream in memory, and one that is restored to
// memory comes out empty.
func NeedsCopying(from, to natsjs.StreamConfig, version natsconfig.Version) bool {
	inMemory := from.Storage == natsjs.MemoryStorage || to.Storage == natsjs.MemoryStorage
	return inMemory && version < 15
}

// StartOf says in one string where a consumer begins to read.
func StartOf(c natsjs.ConsumerConfig) string {
	start := natsconfig.Format("deliver_policy", c.DeliverPolicy)
	if c.OptStartSeq > 0 {
		start += fmt.Sprint(" ", c.OptStartSeq)
	}
	if c.OptStartTime != nil {
		start += " " + natsconfig.Format("opt_start_time", c.OptStartTime)
	}
	return start
}

// KeepStart keeps an update from undoing a migration. A migration changes a
// consumer's start so that it goes on where it was. If live was made that way from
// the start that is still wanted, next gets the start of live.
func KeepStart(next *natsjs.ConsumerConfig, live, wanted natsjs.ConsumerConfig) {
	if live.Metadata[StartKey] == StartOf(wanted) {
		natsconfig.Copy(next, live, "deliver_policy", "opt_start_seq", "opt_start_time")
	}
}
