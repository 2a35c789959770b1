package jetstream

import (
	"reflect"
	"slices"

	"github.com/jetbind/jetbind/internal/configfile"
)

// shapesStream reports whether config states anything of its stream but the name,
// which a publisher needs without having a say in the stream.
func shapesStream(config KindConfig) bool {
	config.Stream.Name = ""
	return config.Keep != nil || !reflect.ValueOf(config.Stream).IsZero()
}

// checkPublisherOnly refuses settings of the shared stream that publisher_only would
// leave unused. With a handler they are for the service's other, consuming role.
func (m *Module) checkPublisherOnly(problems *configfile.Problems, c *connectionSettings) {
	if !isTrue(c.PublisherOnly) || !shapesStream(c.Broadcast) {
		return
	}
	hasHandler := slices.ContainsFunc(m.handlers, func(h *handler) bool { return h.kind == broadcastKind })
	provisions := slices.ContainsFunc(m.connections, func(c *connectionSettings) bool { return !isTrue(c.PublisherOnly) })
	if !hasHandler && !provisions {
		problems.Add(c.key+"broadcast", "its stream and keep have no effect, since publisher_only provisions nothing; "+
			"remove publisher_only, which a service without handlers does not need, or remove them")
	}
}

// checkCoreCommands refuses settings for stored commands where none is stored. They
// would lead a reader of the config to believe that commands outlive a restart.
func (m *Module) checkCoreCommands(problems *configfile.Problems) {
	if slices.ContainsFunc(m.connections, func(c *connectionSettings) bool { return c.RPC.Mode == RPCJetStream }) {
		return
	}
	for _, c := range m.connections {
		if shapesStream(commandKind.config(c)) || !reflect.ValueOf(c.RPC.Consumer).IsZero() {
			problems.Add(c.key+"rpc", "its stream and consumer have no effect in core mode; set mode: jetstream, or remove them")
		}
	}
}
