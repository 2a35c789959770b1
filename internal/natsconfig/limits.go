package natsconfig

import (
	"cmp"

	natsjs "github.com/nats-io/nats.go/jetstream"
)

// FillLimits writes each limit that is not set as a server does, which is as -1.
func FillLimits(c *natsjs.StreamConfig) {
	c.MaxBytes = cmp.Or(c.MaxBytes, -1)
	c.MaxMsgs = cmp.Or(c.MaxMsgs, -1)
	c.MaxMsgsPerSubject = cmp.Or(c.MaxMsgsPerSubject, -1)
	c.MaxMsgSize = cmp.Or(c.MaxMsgSize, -1)
	c.MaxConsumers = cmp.Or(c.MaxConsumers, -1)
}

// MostGenerous returns c with those limits and features of other that allow more.
// Since it moves each in one direction only, services that disagree about a shared
// stream settle on one config.
func MostGenerous(c, other natsjs.StreamConfig) natsjs.StreamConfig {
	c.MaxAge = Looser(c.MaxAge, other.MaxAge)
	c.MaxBytes = Looser(c.MaxBytes, other.MaxBytes)
	c.MaxMsgs = Looser(c.MaxMsgs, other.MaxMsgs)
	c.MaxMsgsPerSubject = Looser(c.MaxMsgsPerSubject, other.MaxMsgsPerSubject)
	c.MaxMsgSize = Looser(c.MaxMsgSize, other.MaxMsgSize)
	c.MaxConsumers = Looser(c.MaxConsumers, other.MaxConsumers)
	c.Replicas = max(c.Replicas, other.Replicas)
	c.AllowMsgTTL = c.AllowMsgTTL || other.AllowMsgTTL
	c.AllowAtomicPublish = c.AllowAtomicPublish || other.AllowAtomicPublish
	return c
}

// Looser returns the limit that allows more. One that is not positive is unlimited.
func Looser[T ~int | ~int32 | ~int64](a, b T) T {
	if a > 0 && (b <= 0 || b > a) {
		return b
	}
	return a
}

// EvictsBySize reports whether a full stream deletes its oldest message to take a new one.
func EvictsBySize(c natsjs.StreamConfig) bool {
	return c.Discard == natsjs.DiscardOld && (c.MaxBytes > 0 || c.MaxMsgs > 0)
}

// EvictsBySubject reports whether a subject at its limit loses its oldest message to a new one.
func EvictsBySubject(c natsjs.StreamConfig) bool {
	return c.MaxMsgsPerSubject > 0 && !c.DiscardNewPerSubject
}

// FreesItself reports whether the server removes old messages from the stream unasked.
func FreesItself(c natsjs.StreamConfig) bool {
	return c.Retention != natsjs.LimitsPolicy || c.MaxAge > 0 || EvictsBySize(c)
}
