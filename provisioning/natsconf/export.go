// Package natsconf turns a plan into what the NATS tools take: the configs of
// streams and consumers for the nats CLI, and a user's permissions for the server.
package natsconf

import (
	"encoding/json"
	"io"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/iac"
	"github.com/jetbind/jetbind/provisioning/plan"
)

type export struct {
	Streams   []natsjs.StreamConfig `json:"streams"`
	Consumers []consumer            `json:"consumers"`
}

// consumer has the shape of the API's request to create one.
type consumer struct {
	Stream string                `json:"stream_name"`
	Config natsjs.ConsumerConfig `json:"config"`
}

// Export writes every entity of c, Auto or Manual, as one JSON object. Each of its
// "streams" is a file for "nats stream add --config", and each of its "consumers"
// one for "nats consumer add --config".
//
// Unless the service's config states otherwise, a stream has three replicas and a
// broadcast stream has interest retention. A log that would fill with handled
// messages is an error, which names the limit to state.
func Export(w io.Writer, c plan.Connection) error {
	streams, err := iac.Streams(c)
	if err != nil {
		return err
	}
	all := export{Streams: []natsjs.StreamConfig{}, Consumers: []consumer{}}
	for _, s := range streams {
		if !s.Foreign { // Its publisher exports it.
			all.Streams = append(all.Streams, s.Config)
		}
	}
	for _, s := range c.Subscriptions {
		if s.Consumer != nil {
			all.Consumers = append(all.Consumers, consumer{s.Stream, s.Consumer.Config})
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(all)
}
