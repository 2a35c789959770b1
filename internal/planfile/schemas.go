package planfile

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// schemas checks that every schema can be used, and that each payload's is there.
func (v *checker) schemas(p plan.Plan) {
	for _, name := range slices.Sorted(maps.Keys(p.Schemas)) {
		err := schema.Check(p.Schemas[name])
		if err != nil {
			v.fault("schemas", fmt.Sprintf("%.80q is not valid: %v", name, err))
		}
	}
	payloads := func(key string, payload, reply plan.Payload) {
		for _, name := range []string{payload.Schema, reply.Schema} {
			_, isListed := p.Schemas[name]
			if name != "" && !isListed {
				v.fault(key, fmt.Sprintf("%.80q is not among the plan's schemas", name))
			}
		}
	}
	for i, c := range p.Connections {
		for j, s := range c.Subscriptions {
			for k, route := range s.Routes {
				payloads(fmt.Sprintf("connections[%d].subscriptions[%d].routes[%d]", i, j, k), route.Payload, route.Reply)
			}
		}
		for j, sent := range c.Publications {
			payloads(fmt.Sprintf("connections[%d].publications[%d]", i, j), sent.Payload, sent.Reply)
		}
	}
}
