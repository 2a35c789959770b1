package ledger

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Closing is what the campaign found, outside the ledger, when the faults had ended.
type Closing struct {
	// Began is when the services first started, and Calm when the last fault was over.
	Began, Calm time.Time
	// Ticking says that a schedule was declared, with a tick each second.
	Ticking bool
	// Running are the processes that must have read every ordered message.
	Running []uint32
	// Leftovers describe the work that the servers and the outbox still hold.
	Leftovers []string
	// Overfull describes the small log if it is nearly full, though all of it is handled.
	Overfull string
	// Crashes describe the processes that ended with no fault to explain it.
	Crashes []string
	// RowsRead says that the ledger has the database's rows. Until then, it takes a
	// handler's word for them.
	RowsRead bool
}

// Account sums up one path.
type Account struct {
	Accepted, Unconfirmed int
	// The others count each message once for each of its receivers.
	Handled, Repeated, DeadLettered int
	// Retried counts those that were handled after a retry from the DLQ.
	Retried int
}

// Balance is the outcome of a run.
type Balance struct {
	Accounts [Paths]Account
	Breaches Breaches
}

// Balance holds every path to its promise.
func (l *Ledger) Balance(c Closing) Balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := Balance{Breaches: slices.Clone(l.breaches)}
	for id := 1; id < len(l.entries); id++ {
		e := &l.entries[id]
		b.Accounts[e.path].add(e)
		for receiver := range traits[e.path].Receivers {
			offence := e.judge(receiver, c.RowsRead)
			if offence != "" {
				b.Breaches.add(e.path, offence, "%s", l.describe(id, receiver))
			}
		}
	}
	l.ordered.check(c.Running, &b.Breaches)
	b.Accounts[Tick].Handled = len(l.ticks)
	l.checkTicks(c, &b.Breaches)
	for _, leftover := range c.Leftovers {
		b.Breaches.add(Paths, Stuck, "%s", leftover)
	}
	for _, crash := range c.Crashes {
		b.Breaches.add(Paths, Crash, "%s", crash)
	}
	if c.Overfull != "" {
		b.Breaches.add(Trimmed, Untrimmed, "%s", c.Overfull)
	}
	return b
}

// judge returns the promise that was broken for the message at one receiver, or "".
func (e *entry) judge(receiver int, rowsRead bool) Offence {
	r, fate := e.receipts[receiver], e.fate.At(receiver)
	handled := r.runs > 0
	if traits[e.path].Rows && rowsRead {
		handled = r.rows > 0
	}
	switch {
	case r.rows > 1, e.path == Command && r.runs > 1:
		return Twice
	case e.standing == Withdrawn && handled:
		return Uncancelled
	case e.standing == Answered && !handled:
		return WrongAnswer
	case r.letters > 0 && fate < Mendable && e.path != Command:
		// A command has one attempt, so a fault that takes its delivery makes it a letter.
		return SoundInDLQ
	case e.isCutOff(receiver) && handled:
		return Stray
	case e.standing != Accepted, handled, e.isCutOff(receiver):
		return ""
	case r.letters > 0 && fate == Mendable:
		return Stuck
	case r.letters == 0:
		return Lost
	}
	return ""
}

func (l *Ledger) checkTicks(c Closing, breaches *Breaches) {
	if !c.Ticking {
		return
	}
	if l.lastTick.Before(c.Calm) {
		breaches.add(Tick, Stuck, "none was handled after the last fault")
		return
	}
	seconds := int(l.lastTick.Sub(c.Began) / time.Second)
	if len(l.ticks) > seconds+1 {
		breaches.add(Tick, Twice, "%d ticks in %d s", len(l.ticks), seconds)
	}
}

func (a *Account) add(e *entry) {
	if e.standing == Unconfirmed {
		a.Unconfirmed++
		return
	}
	a.Accepted++
	for receiver, r := range e.receipts {
		if r.runs > 0 {
			a.Handled++
		}
		if r.runs > 1 && e.path != Ordered { // Every process reads every ordered message.
			a.Repeated++
		}
		if r.letters > 0 {
			a.DeadLettered++
		}
		if r.runs > 0 && e.fate.At(receiver) == Mendable {
			a.Retried++
		}
	}
}

// Accepted is the number of messages that the servers confirmed.
func (b Balance) Accepted() (n int) {
	for _, a := range b.Accounts {
		n += a.Accepted
	}
	return n
}

// Pending counts the breaches that more time could mend.
func (b Balance) Pending() (n int) {
	for _, breach := range b.Breaches {
		if breach.Offence == Lost || breach.Offence == Stuck || breach.Offence == Untrimmed {
			n += breach.Count
		}
	}
	return n
}

func (b Balance) String() string {
	const row = "%-16v %9v %12v %9v %9v %11v %8v\n"
	var text strings.Builder
	fmt.Fprintf(&text, row, "path", "accepted", "unconfirmed", "handled", "repeated", "in the DLQ", "retried")
	for path, a := range b.Accounts {
		if a != (Account{}) {
			fmt.Fprintf(&text, row, Path(path), a.Accepted, a.Unconfirmed, a.Handled, a.Repeated, a.DeadLettered, a.Retried)
		}
	}
	return text.String()
}
