package ledger

// stillLooks is how often a service may say that it is well while one message waits. The
// looks are at least a second apart, so they outlast a message's default retries, and
// the minute after which a service warns of work that does not move. They are counted
// and not timed, so a machine that stands still adds none.
const stillLooks = 120

// Watch catches a service that reports well while its work stands still.
type Watch struct {
	ledger *Ledger
	lanes  [Paths][maxReceivers]lane
}

// lane follows one receiver of one path.
type lane struct {
	// mark is the same for as long as the work stands still, and 0 if there is none.
	mark  int
	looks int
}

// NewWatch returns a watch that enters what it catches in the ledger.
func NewWatch(l *Ledger) *Watch { return &Watch{ledger: l} }

// Look is told which services have a replica that is ready and not degraded.
func (w *Watch) Look(well map[string]bool) {
	l := w.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	marks := l.oldestWaiting()
	marks[Tick][0] = len(l.ticks) // Once there are ticks, another is always due.
	for path := range Paths {
		for i, receiver := range traits[path].Receivers {
			current, mark := &w.lanes[path][i], marks[path][i]
			if mark != current.mark {
				*current = lane{mark: mark}
			}
			if mark == 0 || !well[receiver.Service] || receiver.Behind != "" && !well[receiver.Behind] {
				continue
			}
			current.looks++
			if current.looks == stillLooks {
				l.breaches.add(path, FalseHealth, "%s, at message %d", receiver.Service, mark)
			}
		}
	}
}

// oldestWaiting returns the ID of the first sound message that each receiver is still owed.
func (l *Ledger) oldestWaiting() (ids [Paths][maxReceivers]int) {
	for id := len(l.entries) - 1; id > 0; id-- {
		e := &l.entries[id]
		for receiver := range traits[e.path].Receivers {
			r := e.receipts[receiver]
			isOwed := e.standing == Accepted && e.fate.At(receiver) < Mendable && !e.isCutOff(receiver)
			if isOwed && r.runs == 0 && r.letters == 0 {
				ids[e.path][receiver] = id
			}
		}
	}
	return ids
}
