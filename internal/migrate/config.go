package migrate

import (
	"context"
	"encoding/json"
	"maps"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
)

// heldKey is in a stream's metadata for as long as a migration holds it.
const heldKey = "jetbind-migration"

// Config is a stream's config as the server writes it, with the fields that
// nats.go does not know.
type Config map[string]json.RawMessage

// IsHeld reports whether the stream's config is a migration's, and so not to be mended.
func IsHeld(stream natsjs.StreamConfig) bool { return stream.Metadata[heldKey] != "" }

func (c Config) typed() (config natsjs.StreamConfig) {
	data, _ := json.Marshal(c)
	_ = json.Unmarshal(data, &config) // The server or nats.go wrote it, so it is valid.
	return config
}

// with returns a copy with the fields set; nil removes one.
func (c Config) with(changes map[string]any) Config {
	next := maps.Clone(c)
	for name, value := range changes {
		if value == nil {
			delete(next, name)
		} else {
			next[name], _ = json.Marshal(value)
		}
	}
	return next
}

// held returns a copy that is marked as a migration's. It also suspends interest
// retention, which would drop the messages of a consumer that is absent for a moment.
func (c Config) held() Config {
	config := c.typed()
	metadata := natsconfig.WithoutServerKeys(config.Metadata)
	metadata[heldKey] = "under way"
	if config.Retention == natsjs.InterestPolicy {
		config.Retention = natsjs.LimitsPolicy
	}
	return c.with(map[string]any{"metadata": metadata, "retention": config.Retention})
}

// closed takes the stream's subjects away, so that a publish finds no stream.
func (c Config) closed(subject string) Config {
	return c.with(map[string]any{"subjects": []string{subject}, "subject_transform": nil, "republish": nil})
}

// staged is the new stream's config until it opens. It lets nothing be evicted or
// refused before the messages are counted.
func (m *migration) staged() Config {
	return m.target().held().closed(m.closedSubject()).with(map[string]any{
		"max_age": 0, "max_msgs": -1, "max_msgs_per_subject": -1, "max_msg_size": -1,
		"discard_new_per_subject": nil, "deny_purge": false, "first_seq": nil, "no_ack": nil,
	})
}

func (m *migration) closedSubject() string { return m.backup + ".closed" }

// target is the config that the stream ends with.
func (m *migration) target() Config {
	if m.Undone || m.Job.Stream == nil {
		return m.Before
	}
	return m.Job.Stream
}

func (m *migration) readConfig(ctx context.Context) (Config, error) {
	var info struct {
		Config Config `json:"config"`
	}
	err := m.api.Call(ctx, "STREAM.INFO."+m.stream, nil, &info)
	return info.Config, err
}

func (m *migration) writeConfig(ctx context.Context, c Config) error {
	return wrap(m.api.UpdateStream(ctx, m.stream, c), "update the stream")
}
