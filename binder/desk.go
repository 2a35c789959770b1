package binder

import (
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/provisioning"
)

// isDesks reports whether streams of the kind belong to a dead letter desk.
func isDesks(kind provisioning.Kind) bool {
	return kind == provisioning.KindCapture || kind == provisioning.KindCases || kind == provisioning.KindAudit
}

func (e entity) checkDeskStream() {
	s := e.Stream
	if s.Retention != natsjs.LimitsPolicy {
		e.fail(Finding{
			Code:    dlqUnusable,
			Problem: "it would let go of what a desk has yet to read",
			Wanted:  "limits", Found: natsconfig.Format("retention", s.Retention),
			Fix: e.editStream(func(s *natsjs.StreamConfig) { s.Retention = natsjs.LimitsPolicy }),
		})
	}
	if s.Sealed || s.NoAck && e.Kind != provisioning.KindCapture { // no one awaits an advisory's ack
		e.fail(Finding{
			Code:    dlqUnusable,
			Problem: "it confirms no publish",
			Found:   e.show("sealed", "no_ack"),
			Fix:     e.editStream(func(s *natsjs.StreamConfig) { s.Sealed, s.NoAck = false, false }),
		})
	}
}
