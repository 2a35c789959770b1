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
	Streams []natsjs.StreamConfig `json:"streams"`
	// Each consumer has the shape of the API's request to create one.
	Consumers []iac.Consumer `json:"consumers"`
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
	all := export{Streams: []natsjs.StreamConfig{}, Consumers: iac.Consumers(c)}
	for _, s := range streams {
		all.Streams = append(all.Streams, s.Config)
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(all)
}
