package ledger

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var began = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// story tells a ledger what happened.
type story struct {
	*Ledger
	closing Closing
}

func newStory() *story { return &story{New(), Closing{RowsRead: true}} }

func (s *story) accept(path Path, fate Fate) int {
	id := s.Open(path, fate).ID
	s.Mark(id, Accepted)
	return id
}

// handle has the message handled at each of the receivers, under its ID as its sequence.
func (s *story) handle(id int, receivers ...int) {
	path := s.entries[id].path
	for _, receiver := range receivers {
		s.Record(Record{ID: id, Sequence: uint64(id), Path: path, Receiver: uint8(receiver), Process: 1, At: began.UnixNano()})
	}
}

func (s *story) deadLetter(id, receiver int) {
	r := s.entries[id].path.Traits().Receivers[receiver]
	s.DeadLetter(Letter{ID: id, Service: r.Service, Consumer: r.Service + "_" + r.Subscription})
}

func (s *story) tick(sequence uint64, after time.Duration) {
	s.closing.Ticking, s.closing.Began = true, began
	s.Record(Record{Path: Tick, Sequence: sequence, At: began.Add(after).UnixNano()})
}

// twoOfOneKey returns the IDs of two accepted messages, in order.
func (s *story) twoOfOneKey() (first, second int) {
	first = s.accept(Keyed, Sound)
	for {
		next := s.Open(Keyed, Sound)
		if next.Key() == (Message{ID: first}).Key() {
			s.Mark(next.ID, Accepted)
			return first, next.ID
		}
	}
}

type verdict struct {
	Path    Path
	Offence Offence
}

func (s *story) verdicts() (found []verdict) {
	for _, b := range s.Balance(s.closing).Breaches {
		found = append(found, verdict{b.Path, b.Offence})
	}
	return found
}

func TestEveryReceiverOfEveryPathIsOwedEachMessage(t *testing.T) {
	t.Parallel()
	for path := range Paths {
		if path == Tick {
			continue
		}
		for forgotten := range path.Traits().Receivers {
			s := newStory()
			id := s.accept(path, Sound)
			serve := func(receiver int) {
				s.handle(id, receiver)
				s.Row(id, receiver)
			}
			for receiver := range path.Traits().Receivers {
				if receiver != forgotten {
					serve(receiver)
				}
			}
			assert.Equal(t, []verdict{{path, Lost}}, s.verdicts())
			assert.ErrorContains(t, s.Balance(s.closing).Breaches.Err(), path.String()+": 1 lost")

			serve(forgotten)
			assert.Empty(t, s.verdicts(), path)
			assert.NoError(t, s.Balance(s.closing).Breaches.Err())

			s.deadLetter(id, forgotten)
			if path != Command {
				assert.Equal(t, []verdict{{path, SoundInDLQ}}, s.verdicts())
			}
		}
	}
}

func TestEachCheckerCanFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		want verdict
		tell func(*story)
	}{
		"poison vanishes": {verdict{Event, Lost}, func(s *story) { s.accept(Event, Poison) }},
		"poison takes another subscription's message along": {verdict{Broadcast, SoundInDLQ}, func(s *story) {
			id := s.accept(Broadcast, Poison)
			s.deadLetter(id, 0)
			s.deadLetter(id, 1)
		}},
		"a letter has no message":         {verdict{Paths, SoundInDLQ}, func(s *story) { s.DeadLetter(Letter{Reason: "expired"}) }},
		"a retry from the DLQ is missing": {verdict{Event, Stuck}, func(s *story) { s.deadLetter(s.accept(Event, Mendable), 0) }},
		"a retry reaches another subscription": {verdict{Broadcast, Stray}, func(s *story) {
			id := s.accept(Broadcast, Mendable)
			s.Record(Record{ID: id, Path: Broadcast, Receiver: 0, Retried: true})
			s.Record(Record{ID: id, Path: Broadcast, Receiver: 1, Retried: true})
		}},
		"a message changes its path": {verdict{Batch, Stray}, func(s *story) { s.Record(Record{ID: s.Open(Event, Sound).ID, Path: Batch}) }},
		"an ack has no row":          {verdict{Inbox, Lost}, func(s *story) { s.handle(s.accept(Inbox, Sound), 0) }},
		"a row is written twice": {verdict{Outbox, Twice}, func(s *story) {
			id := s.accept(Outbox, Sound)
			s.Row(id, 0)
			s.Row(id, 1)
			s.Row(id, 1)
		}},
		"a message leaves the outbox although its transaction failed": {verdict{Outbox, Stray}, func(s *story) {
			id := s.accept(Outbox, Poison)
			s.deadLetter(id, 0)
			s.Row(id, 1)
		}},
		"a key is overtaken": {verdict{Keyed, OutOfOrder}, func(s *story) {
			first, second := s.twoOfOneKey()
			s.handle(second, 0)
			s.handle(first, 0)
		}},
		"ordered messages change places": {verdict{Ordered, OutOfOrder}, func(s *story) {
			first, second := s.accept(Ordered, Sound), s.accept(Ordered, Sound)
			s.handle(second, 0)
			s.handle(first, 0)
		}},
		"an ordered message is repeated": {verdict{Ordered, OutOfOrder}, func(s *story) { s.handle(s.accept(Ordered, Sound), 0, 0) }},
		"one replica skips an ordered message": {verdict{Ordered, OutOfOrder}, func(s *story) {
			first, second := s.accept(Ordered, Sound), s.accept(Ordered, Sound)
			s.handle(first, 0)
			s.handle(second, 0)
			s.Record(Record{ID: second, Sequence: uint64(second), Path: Ordered, Process: 2})
		}},
		"one replica stays behind": {verdict{Ordered, Stuck}, func(s *story) {
			s.handle(s.accept(Ordered, Sound), 0)
			s.closing.Running = []uint32{1, 2}
		}},
		"a command runs twice": {verdict{Command, Twice}, func(s *story) { s.handle(s.accept(Command, Sound), 0, 0) }},
		"a command gets another's result": {verdict{Command, WrongAnswer}, func(s *story) {
			id := s.accept(Command, Sound)
			s.handle(id, 0)
			s.Answer(id, id+1)
		}},
		"a command is answered without a run": {verdict{Command, WrongAnswer}, func(s *story) {
			id := s.accept(Command, Sound)
			s.Answer(id, id)
		}},
		"a delayed message is early": {verdict{Delayed, Early}, func(s *story) {
			id := s.accept(Delayed, Sound)
			s.Delay(id, began.Add(time.Millisecond))
			s.handle(id, 0)
		}},
		"a cancelled message arrives": {verdict{Cancelled, Uncancelled}, func(s *story) {
			id := s.accept(Cancelled, Sound)
			s.Mark(id, Withdrawn)
			s.handle(id, 0)
		}},
		"the ticks end": {verdict{Tick, Stuck}, func(s *story) {
			s.tick(1, time.Second)
			s.closing.Calm = began.Add(time.Minute)
		}},
		"the ticks double": {verdict{Tick, Twice}, func(s *story) {
			for sequence := range uint64(4) {
				s.tick(sequence, 2*time.Second)
			}
		}},
		"the log stays full":     {verdict{Trimmed, Untrimmed}, func(s *story) { s.closing.Overfull = "full" }},
		"a server holds work":    {verdict{Paths, Stuck}, func(s *story) { s.closing.Leftovers = []string{"one"} }},
		"a replica has panicked": {verdict{Paths, Crash}, func(s *story) { s.closing.Crashes = []string{"one"} }},
	} {
		s := newStory()
		c.tell(s)
		assert.Equal(t, []verdict{c.want}, s.verdicts(), name)
	}
}

func TestWhatAFaultMayCauseIsNoBreach(t *testing.T) {
	t.Parallel()
	s := newStory()
	s.Open(Event, Sound)
	s.handle(s.accept(Event, Sound), 0, 0)
	s.deadLetter(s.accept(Event, Killer), 0)
	s.deadLetter(s.accept(Command, Sound), 0)
	s.deadLetter(s.accept(Outbox, Poison), 0)
	s.Mark(s.accept(Cancelled, Sound), Withdrawn)
	s.tick(1, time.Second)
	s.tick(1, time.Second)

	mended := s.accept(Event, Mendable)
	s.deadLetter(mended, 0)
	s.Record(Record{ID: mended, Path: Event, Retried: true})

	first, second := s.twoOfOneKey()
	s.handle(s.accept(Keyed, Sound), 0)
	for _, id := range []int{first, second, first, second} {
		s.handle(id, 0)
	}

	balance := s.Balance(s.closing)
	assert.NoError(t, balance.Breaches.Err())
	assert.Equal(t, Account{Accepted: 3, Unconfirmed: 1, Handled: 2, Repeated: 1, DeadLettered: 2, Retried: 1}, balance.Accounts[Event])
}

func TestTheWatchCatchesOnlyAServiceThatIsWellAndStandsStill(t *testing.T) {
	t.Parallel()
	both := map[string]bool{Shop: true, Mail: true}
	for name, c := range map[string]struct {
		path   Path
		well   map[string]bool
		moves  bool
		caught int
	}{
		"well and still":              {Event, both, false, 1},
		"well and behind, but moving": {Event, both, true, 0},
		"still, and says so":          {Event, map[string]bool{Mail: true}, false, 0},
		"behind one that says so":     {Outbox, map[string]bool{Mail: true}, false, 0},
		"no more ticks":               {Tick, both, false, 1},
	} {
		s := newStory()
		watch := NewWatch(s.Ledger)
		oldest := s.accept(c.path, Sound)
		if c.path == Tick {
			s.handle(oldest, 0)
		}
		for range 2 * stillLooks {
			watch.Look(c.well)
			next := s.accept(c.path, Sound)
			if c.moves {
				s.handle(oldest, 0)
				oldest = next
			}
		}
		caught := 0
		for _, b := range s.Balance(s.closing).Breaches {
			if b.Offence == FalseHealth {
				caught += b.Count
			}
		}
		assert.Equal(t, c.caught, caught, name)
	}
}

func TestTheJournalGivesEachWholeRecordOnce(t *testing.T) {
	t.Parallel()
	name := filepath.Join(t.TempDir(), "journal")
	journal, err := OpenJournal(name)
	require.NoError(t, err)
	defer func() { assert.NoError(t, journal.Close()) }()
	var written, read []Record
	for id := range 1500 {
		written = append(written, Record{ID: id, Sequence: 1 << 40, At: began.UnixNano(), Process: 70_000, Path: Outbox, Receiver: 1, Retried: id%2 == 0})
	}
	collect := func(r Record) { read = append(read, r) }

	require.NoError(t, journal.Append(written[:1]...))
	require.NoError(t, journal.ReadNew(collect))
	require.NoError(t, journal.Append(written[1:]...))
	require.NoError(t, os.Truncate(name, int64(len(written))*recordSize+5)) // as if another were being written
	require.NoError(t, journal.ReadNew(collect))
	assert.Equal(t, written, read)
}
