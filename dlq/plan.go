package dlq

import (
	"maps"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// Plan returns what a desk needs, for the same checks and exports as a service's
// plan. Its permissions let it read every stream, retry on the replay subjects,
// and retry and purge the dead letters of the given services.
func (c Config) Plan(services ...plan.Plan) (plan.Plan, error) {
	err := c.validate()
	if err != nil {
		return plan.Plan{}, err
	}
	capture, cases, audit := c.capture(), c.cases(), c.audit()
	if c.Capture.Management == "" {
		capture.Management = plan.Manual // the desk would not create it
	}
	whole := c.planOf(capture, cases, audit)
	own := &whole.Connections[0]
	own.Purges = []string{capture.Name(), cases.Name()}
	own.Replays = map[string][]string{}
	for _, replay := range subject.Minimize(slices.Collect(maps.Values(c.Replay))) {
		own.Publications = append(own.Publications, plan.Publication{Subject: replay, Kind: plan.KindEvent, Service: planName})
	}
	for _, service := range services {
		for _, connection := range service.Connections {
			addService(own, service.Service, connection)
		}
	}
	return whole, nil
}

// addService lets the desk purge the service's dead letters, replay its subscriptions,
// and publish again whatever the service takes from a stream.
func addService(desk *plan.Connection, service string, c plan.Connection) {
	letters, hasLetters := c.DLQ()
	if hasLetters && !slices.Contains(desk.Purges, letters.Name()) {
		desk.Purges = append(desk.Purges, letters.Name())
	}
	for _, s := range c.Subscriptions {
		stream, isStored := c.Stream(s.Stream)
		if !isStored {
			continue
		}
		if s.Consumer != nil && stream.Config.Retention == natsjs.LimitsPolicy {
			desk.Replays[s.Stream] = append(desk.Replays[s.Stream], s.Consumer.Name())
		}
		for _, handled := range s.Subjects() {
			desk.Publications = append(desk.Publications, plan.Publication{Subject: handled, Kind: s.Kind, Service: service, Shared: stream.Shared})
		}
	}
}

// planOf returns a plan with some of the desk's streams.
func (c Config) planOf(streams ...plan.Stream) plan.Plan {
	own := plan.Connection{Name: "default", Management: c.cases().Management, Domain: c.Domain, Streams: streams}
	for _, s := range streams {
		if !isCapture(s.Config) { // the server publishes the advisories
			own.Publications = append(own.Publications, plan.Publication{Subject: s.Config.Subjects[0], Kind: s.Kind, Stream: s.Name(), Own: true})
		}
	}
	return plan.Plan{Version: plan.Version, Service: planName, Connections: []plan.Connection{own}}
}
