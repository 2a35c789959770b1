package natsconfig

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// Filters returns the patterns that a consumer receives.
func Filters(c natsjs.ConsumerConfig) []string {
	switch {
	case len(c.FilterSubjects) > 0:
		return c.FilterSubjects
	case c.FilterSubject != "":
		return []string{c.FilterSubject}
	}
	return []string{">"}
}

// SetFilters makes a consumer receive the patterns, in the one field that fits.
func SetFilters(c *natsjs.ConsumerConfig, patterns []string) {
	c.FilterSubject, c.FilterSubjects = "", patterns
	if len(patterns) == 1 {
		c.FilterSubject, c.FilterSubjects = patterns[0], nil
	}
}

// Origins returns the streams that a stream mirrors or sources.
func Origins(c natsjs.StreamConfig) []*natsjs.StreamSource {
	origins := append(slices.Clone(c.Sources), c.Mirror)
	return slices.DeleteFunc(origins, func(origin *natsjs.StreamSource) bool { return origin == nil })
}
