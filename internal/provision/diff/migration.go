package diff

import (
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/migrate/rules"
	"github.com/jetbind/jetbind/internal/natsconfig"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// planMigration turns the changes that the server cannot make in place into
// migrations, or notes why it may not.
func (s *Step) planMigration(snapshot plan.Snapshot) {
	s.Stream.considerMigrating(&s.Change, snapshot)
	was := snapshot.Streams[s.Stream.Name()].Config.Retention
	leavesWorkqueue := s.Change.Action == plan.Migrated && was == natsjs.WorkQueuePolicy && s.Change.Stream.Retention != was
	for i := range s.Consumers {
		change := &s.Consumers[i]
		s.Stream.considerMigrating(change, snapshot)
		found, exists := snapshot.Consumer(s.Stream.Name(), change.Consumer.Durable)
		if !exists || !leavesWorkqueue {
			continue
		}
		// Messages that the server has given up on can be found only on a workqueue. So
		// the consumer starts over on what is left, and the service counts the attempts.
		change.Consumer.MaxDeliver = -1
		change.Action = plan.Migrated
		change.Fields = Fields(found.Config, *change.Consumer)
	}
}

func (s Stream) considerMigrating(change *plan.Change, snapshot plan.Snapshot) {
	if len(change.Fields.Immutable()) == 0 {
		return
	}
	change.Obstacle = s.obstacle(*change, snapshot)
	if change.Obstacle == "" && s.mayMigrate {
		change.Action = plan.Migrated
	}
}

// obstacle says why the change cannot be made by a migration, or is empty if it can.
func (s Stream) obstacle(change plan.Change, snapshot plan.Snapshot) string {
	found := snapshot.Streams[s.Name()]
	backup, hasBackup := snapshot.Streams[wire.Backup(s.Name())]
	isManual := func(sub plan.Subscription) bool { return sub.Consumer.Management == plan.Manual }
	switch {
	case s.Management == plan.Manual:
		return "the stream is Manual"
	case s.isShared(found.Config):
		return "the stream is shared with other services"
	case change.Consumer == nil && slices.ContainsFunc(s.Durables, isManual):
		return "the stream's consumer is Manual"
	case hasBackup && !rules.IsLive(backup.StreamInfo):
		return rules.Leftover(backup.StreamInfo)
	case change.Consumer != nil:
		return ""
	}
	isLog := s.Role == plan.Log || s.Role == plan.DeadLetters
	return rules.Obstacle(found.StreamInfo, change.Stream, isLog, natsconfig.Version(snapshot.ServerMinor))
}
