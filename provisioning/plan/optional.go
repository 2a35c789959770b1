package plan

import "slices"

// SplitOptional divides the connection in two. The optional part has the streams that
// are [Stream.Optional], with what reads and writes them. The required part has the rest.
func (c Connection) SplitOptional() (required, optional Connection) {
	isOptional := func(name string) bool {
		s, _ := c.Stream(name)
		return s.Optional
	}
	return c.without(isOptional), c.without(func(name string) bool { return !isOptional(name) })
}

func (c Connection) without(isLeftOut func(stream string) bool) Connection {
	c.Streams = slices.DeleteFunc(slices.Clone(c.Streams), func(s Stream) bool { return isLeftOut(s.Name()) })
	c.Subscriptions = slices.DeleteFunc(slices.Clone(c.Subscriptions), func(s Subscription) bool { return isLeftOut(s.Stream) })
	c.Publications = slices.DeleteFunc(slices.Clone(c.Publications), func(p Publication) bool { return isLeftOut(p.Stream) })
	return c
}
