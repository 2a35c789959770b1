// Package iac works out what infrastructure code should declare for a plan,
// and what a server would hold for a config that it declares.
package iac

import (
	"cmp"
	"reflect"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning"
)

const (
	// BucketPrefix starts the name of a key-value bucket's stream.
	BucketPrefix = "KV_"
	// AckWait is the server's default.
	AckWait = 30 * time.Second

	duplicateWindow = 2 * time.Minute
)

// Stream fills in what the server would.
func Stream(c natsjs.StreamConfig) natsjs.StreamConfig {
	c.MaxBytes, c.MaxMsgs, c.MaxMsgsPerSubject = cmp.Or(c.MaxBytes, -1), cmp.Or(c.MaxMsgs, -1), cmp.Or(c.MaxMsgsPerSubject, -1)
	c.MaxMsgSize, c.MaxConsumers, c.Replicas = cmp.Or(c.MaxMsgSize, -1), cmp.Or(c.MaxConsumers, -1), cmp.Or(c.Replicas, 1)
	if c.Duplicates == 0 && c.Mirror == nil {
		c.Duplicates = min(duplicateWindow, cmp.Or(c.MaxAge, duplicateWindow))
	}
	return c
}

// Bucket gives the stream of a key-value bucket that has the limits of c.
func Bucket(name string, c natsjs.StreamConfig) natsjs.StreamConfig {
	if name != "" {
		c.Name, c.Subjects = BucketPrefix+name, []string{"$KV." + name + ".>"}
	}
	c.Discard, c.AllowRollup, c.DenyDelete, c.AllowDirect = natsjs.DiscardNew, true, true, true
	c.MaxMsgsPerSubject, c.AllowMsgTTL, c.Duplicates = max(c.MaxMsgsPerSubject, 1), c.SubjectDeleteMarkerTTL > 0, 0
	return Stream(c)
}

// Consumer fills in what the server would.
func Consumer(c natsjs.ConsumerConfig) natsjs.ConsumerConfig {
	c.Name, c.MaxDeliver = c.Durable, cmp.Or(c.MaxDeliver, -1)
	if len(c.FilterSubjects) > 0 {
		natsconfig.SetFilters(&c, c.FilterSubjects)
	}
	if len(c.BackOff) > 0 {
		c.AckWait = cmp.Or(c.AckWait, c.BackOff[0])
	}
	if c.AckPolicy != natsjs.AckNonePolicy {
		c.AckWait, c.MaxAckPending = cmp.Or(c.AckWait, AckWait), cmp.Or(c.MaxAckPending, 1000)
	}
	if c.DeliverSubject == "" {
		c.MaxWaiting, c.DeliverGroup = cmp.Or(c.MaxWaiting, 512), ""
	}
	if c.SampleFrequency != "" {
		c.SampleFrequency = strings.TrimSuffix(c.SampleFrequency, "%") + "%"
	}
	return c
}

// Edited returns config with the wanted values of the changed fields.
func Edited[C natsconfig.Config](config C, changed []provisioning.Field) C {
	for field, value := range reflect.ValueOf(&config).Elem().Fields() {
		for _, f := range changed {
			if f.Name == natsconfig.Name(field) && reflect.TypeOf(f.Wanted) == field.Type {
				value.Set(reflect.ValueOf(f.Wanted))
			}
		}
	}
	return config
}
