package iac

import (
	"cmp"
	"reflect"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/refusal"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// The server's defaults.
const (
	pinnedTTL       = 2 * time.Minute
	duplicateWindow = 2 * time.Minute
	maxAckPending   = 1000
	maxWaiting      = 512
)

// FillStream returns c as a server would hold it, with each default filled in.
func FillStream(c natsjs.StreamConfig) natsjs.StreamConfig {
	natsconfig.FillLimits(&c)
	c.Replicas = cmp.Or(c.Replicas, 1)
	if c.Duplicates == 0 && c.Mirror == nil && len(c.Sources) == 0 {
		c.Duplicates = min(duplicateWindow, cmp.Or(c.MaxAge, duplicateWindow))
	}
	hasMarkers := c.SubjectDeleteMarkerTTL > 0
	c.AllowMsgTTL = c.AllowMsgTTL || hasMarkers
	if !c.AllowRollup && (hasMarkers || c.AllowMsgSchedules) {
		c.AllowRollup, c.DenyPurge = true, false
	}
	return c
}

// FillBucket returns the stream of a key-value bucket that has the limits of c.
func FillBucket(name string, c natsjs.StreamConfig) natsjs.StreamConfig {
	if name != "" {
		c.Name, c.Subjects = natsconfig.BucketPrefix+name, []string{"$KV." + name + ".>"}
	}
	c.Discard, c.Duplicates = natsjs.DiscardNew, 0
	c.AllowRollup, c.DenyDelete, c.AllowDirect = true, true, true
	c.MaxMsgsPerSubject = max(c.MaxMsgsPerSubject, 1)
	c.AllowMsgTTL = false // Only delete markers turn it on.
	return FillStream(c)
}

// FillConsumer returns c as a server would hold it, with each default filled in.
func FillConsumer(c natsjs.ConsumerConfig) natsjs.ConsumerConfig {
	c.Name = c.Durable
	c.MaxDeliver = cmp.Or(c.MaxDeliver, -1)
	if len(c.FilterSubjects) > 0 {
		natsconfig.SetFilters(&c, c.FilterSubjects)
	}
	if len(c.BackOff) > 0 {
		c.AckWait = c.BackOff[0]
	}
	if c.AckPolicy != natsjs.AckNonePolicy {
		c.AckWait = cmp.Or(c.AckWait, refusal.DefaultAckWait)
		c.MaxAckPending = cmp.Or(c.MaxAckPending, maxAckPending)
	}
	if c.DeliverSubject == "" {
		c.MaxWaiting, c.DeliverGroup = cmp.Or(c.MaxWaiting, maxWaiting), ""
	}
	if c.PriorityPolicy == natsjs.PriorityPolicyPinned {
		c.PinnedTTL = cmp.Or(c.PinnedTTL, pinnedTTL)
	}
	if c.SampleFrequency != "" {
		c.SampleFrequency = strings.TrimSuffix(c.SampleFrequency, "%") + "%"
	}
	return c
}

// Edited returns config with the wanted values of the changed fields.
func Edited[C natsconfig.Config](config C, changed []plan.Field) C {
	for field, value := range reflect.ValueOf(&config).Elem().Fields() {
		for _, f := range changed {
			if f.Name == natsconfig.Name(field) && reflect.TypeOf(f.Wanted) == field.Type {
				value.Set(reflect.ValueOf(f.Wanted))
			}
		}
	}
	return config
}
