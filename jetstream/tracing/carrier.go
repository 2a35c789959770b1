package tracing

import (
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/jetbind/jetbind/jetstream"
)

// carrier writes names in lower case, the only one that nestjs-jetstream reads.
// It reads them in any, since Go's HTTP carrier writes "Traceparent" and only some
// servers lower that.
type carrier jetstream.Header

var _ propagation.ValuesGetter = carrier{}

func (c carrier) Values(name string) []string {
	if values := c[name]; values != nil {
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
	if values := c.Values(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (c carrier) Set(name, value string) {
	maps.DeleteFunc(c, func(found string, _ []string) bool { return strings.EqualFold(found, name) })
	c[strings.ToLower(name)] = []string{value}
}

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }
