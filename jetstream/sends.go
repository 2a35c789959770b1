package jetstream

import (
	"reflect"

	"github.com/jetbind/jetbind/internal/planner"
)

// Sendable is a contract that is sent to one service: an [Event], a [Command], an
// [Ordered] or a [Recurring].
type Sendable interface {
	sending() planner.Contract
}

func (e Event[T]) sending() planner.Contract     { return contractOf[T](KindEvent, string(e)) }
func (o Ordered[T]) sending() planner.Contract   { return contractOf[T](KindOrdered, string(o)) }
func (r Recurring[T]) sending() planner.Contract { return contractOf[T](KindSchedule, string(r)) }

func (c Command[Req, Res]) sending() planner.Contract {
	contract := contractOf[Req](KindCommand, string(c))
	contract.Reply = reflect.TypeFor[Res]()
	return contract
}

func contractOf[T any](kind Kind, pattern string) planner.Contract {
	return planner.Contract{Kind: kind, Pattern: pattern, Types: typesOf[T]()}
}

func typesOf[T any]() planner.Types { return planner.Types{Payload: reflect.TypeFor[T]()} }

// Sends declares what the service sends to another, or to itself. That puts the
// subjects and their schemas in its plan, and so in its permissions and in the checks
// across services. It does not limit what can be sent. The connection, the codec and
// the prefixes are those of [Module.Target].
//
// As with Handle, mistakes are returned by Start, after which Sends panics.
func (m *Module) Sends(service string, contracts ...Sendable) {
	m.engine.Setup("Sends", func() {
		for _, contract := range contracts {
			m.planner.Send(service, contract.sending())
		}
	})
}
