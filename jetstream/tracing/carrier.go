package tracing

import (
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/jetbind/jetbind/jetstream"
)

// carrier lets a propagator use a message's headers. It writes names in lower case,
// the only case that nestjs-jetstream reads. It reads them in any case, since Go's
// HTTP carrier writes "Traceparent" and only some servers lower that.
type carrier jetstream.Header

var _ propagation.ValuesGetter = carrier{}

func (c carrier) Values(name string) []string {
	values := c[name]
	if values != nil {
		return values
	}
	for found, values := range c {
		if strings.EqualFold(found, name) {
			return values
		}
	}
	return nil
}

func (c carrier) Get(name string) string {
	values := c.Values(name)
	if len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c carrier) Set(name, value string) {
	maps.DeleteFunc(c, func(found string, _ []string) bool { return strings.EqualFold(found, name) })
	c[strings.ToLower(name)] = []string{value}
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }
