package provisioning

import (
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Bucket describes an Auto key-value bucket as the stream that it is. It keeps one
// value for each key, for ttl. A maxBytes of -1 is no limit. Nothing is stated.
func Bucket(kind Kind, name string, ttl time.Duration, maxBytes int64) Stream {
	return Stream{Kind: kind, Management: Auto, Config: natsjs.StreamConfig{
		Name: "KV_" + name, Subjects: []string{"$KV." + name + ".>"},
		Discard: natsjs.DiscardNew, MaxAge: ttl, Duplicates: min(2*time.Minute, ttl),
		MaxBytes: maxBytes, MaxMsgs: -1, MaxMsgsPerSubject: 1, MaxMsgSize: -1, MaxConsumers: -1,
		AllowRollup: true, AllowDirect: true, DenyDelete: true,
	}}
}
