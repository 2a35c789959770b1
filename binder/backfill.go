package binder

import (
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// checkBackfills looks for the temporary consumers through which an added handler catches
// up, where this version will not pull from them: it lacks the handler, keeps order per
// key, or no longer owns its consumer.
func (e entity) checkBackfills() {
	if e.subscription.IsFurtherPartition() {
		return
	}
	handled := subject.SetOf(e.subscription.Subjects()...)
	for _, name := range wire.BackfillNames(wire.WholeConsumer(e.Consumer.Durable)) {
		found, exists := e.snapshot.Consumer(e.Stream.Name, name)
		filters := natsconfig.Filters(found.Config)
		if !exists || e.subscription.MayBackfill() && len(handled.Uncovered(filters)) == 0 {
			continue
		}
		e.warn(Finding{
			Code:    CodeBackfillLeft,
			Problem: "an added handler was getting the stored messages through " + name + ", which this version does not go on with; it keeps the stream from being trimmed",
			Found:   list(filters),
			Fix: "run the version that added the handler until it has caught up; or, after a replay if the messages are needed: " +
				e.command("consumer rm", []string{e.Stream.Name, name}),
		})
	}
}
