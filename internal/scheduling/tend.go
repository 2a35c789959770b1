package scheduling

import (
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling/crontab"
	"github.com/jetbind/jetbind/internal/wire"
)

// This is the part of a Watcher's round that concerns repeating holders. Such a holder
// does not show whether it still fires, so that is inferred from its ticks, from their
// receipts, and from the times in which the stream stored nothing.

const (
	standIns = "extra." // and the tick's time in Unix seconds, and the holder's name

	// standInLead is how long before a clock change its stand-ins are stored at the
	// latest, so that they fire although the service is down on the day.
	standInLead = 7 * 24 * time.Hour
	// upgradeWindow is how soon after a tick a holder may be rewritten, which is by
	// how much that can delay the ticks of an interval.
	upgradeWindow = 10 * time.Second
	// maxSilences covers most of an hour, if the claims are all that is written.
	maxSilences = 256
)

// silence is a time in which the stream stored nothing, and so no tick.
type silence struct{ from, until time.Time }

// noteSilence remembers the time since the stream's last message, unless it is short.
func (w *Watcher) noteSilence(info *natsjs.StreamInfo) {
	present := silence{from: info.State.LastTime, until: info.TimeStamp}
	last := len(w.silences) - 1
	switch {
	case present.from.IsZero() || present.until.Sub(present.from) <= w.grace:
	case last >= 0 && w.silences[last].from.Equal(present.from):
		w.silences[last] = present
	default:
		w.silences = append(w.silences[max(len(w.silences)-maxSilences, 0):], present)
	}
}

// missedTick returns a tick from due on that the server certainly did not store, or
// the zero time.
func (w *Watcher) missedTick(table crontab.Table, due time.Time) time.Time {
	for _, s := range w.silences {
		tick := table.Following(due, s.from)
		if !tick.IsZero() && tick.Add(w.grace).Before(s.until) {
			return tick
		}
	}
	return time.Time{}
}

// tend returns when a repeating holder's next tick is due, as far as is known. On
// the way it brings an outdated holder up to date, and prepares for a clock change;
// if that fails, it returns an earlier time at which to try again.
func (r *round) tend(holder *link.Stored) (time.Time, error) {
	schedule := r.parse(holder)
	table, err := crontab.Parse(schedule.When, schedule.Zone)
	if err != nil {
		r.Log.Warn("this schedule is not watched, since it cannot be read here", "holder", holder.Subject, "error", err)
		return time.Time{}, nil
	}
	newest, err := r.newestTick(holder, table)
	due := newest.Next
	if err != nil || due.IsZero() {
		return time.Time{}, err
	}
	now := r.clock.now()
	if !due.Add(r.grace).After(now) {
		if r.leavesReceipts(holder, newest) || !r.missedTick(table, due).IsZero() {
			return due, nil
		}
		// Its ticks may have been handled without a trace, so it counts as on time.
		due = table.Following(due, now)
	}
	var upkeep []*nats.Msg
	for _, tick := range table.Skipped(now.Add(r.grace), table.Next(now.Add(standInLead))) {
		upkeep = append(upkeep, r.standIn(holder, tick))
	}
	if schedule.isOutdated && r.mayRewrite(table, newest) {
		upkeep = append(upkeep, upgraded(holder, schedule))
	}
	for _, msg := range upkeep {
		err := r.write(msg)
		if err != nil && !isConflict(err) {
			r.Log.Warn("a schedule's holder could not be written; this will be retried", "holder", msg.Subject, "error", err)
			return now.Add(min(due.Sub(now), idleInterval)), nil
		}
	}
	return due, nil
}

// newestTick returns the newest tick that anyone has seen of a holder. If there is none,
// only Next is set. It asks the server only for as long as Next is in the past.
func (r *round) newestTick(holder *link.Stored, table crontab.Table) (sighting, error) {
	known := func() sighting {
		seen := r.Ticks.newestOf(holder.Subject)
		if seen.StoredAt.Before(holder.Time) { // that tick was of a holder that this one replaced
			return sighting{Next: table.Next(holder.Time)}
		}
		return seen
	}
	isOnTime := func() bool { return known().Next.Add(r.grace).After(r.clock.now()) }
	var err error
	if !isOnTime() {
		err = r.Ticks.readReceipt(r.ctx, holder.Subject)
	}
	if err == nil && !isOnTime() {
		err = r.Ticks.readUntil(r.ctx, holder.Header.Get(headerTarget), max(known().Sequence, holder.Sequence), isOnTime)
	}
	return known(), err
}

// leavesReceipts reports whether a handled tick of the holder would have left a trace.
func (r *round) leavesReceipts(holder *link.Stored, newest sighting) bool {
	return r.info.Config.AllowMsgTTL && (holder.Header.Get(headerKeep) != "" || !newest.StoredAt.IsZero())
}

// mayRewrite reports whether writing a holder anew costs no tick at present. It
// would restart an interval's timer, or pass over a tick that is due this moment.
func (r *round) mayRewrite(table crontab.Table, newest sighting) bool {
	now := r.clock.now()
	if now.Sub(newest.StoredAt) < upgradeWindow {
		return true
	}
	return table.Interval == 0 && table.Next(now.Add(-r.grace)).After(now.Add(r.grace))
}

// upgraded returns a write that replaces a holder with one that has this release's headers.
func upgraded(holder *link.Stored, schedule Recurring) *nats.Msg {
	msg := rewritten(holder)
	schedule.mark(msg.Header)
	return msg
}

// standIn returns a one-shot holder that makes one tick for a repeating one.
func (s Store) standIn(holder *link.Stored, tick time.Time) *nats.Msg {
	subject := fmt.Sprintf("%s%s%d.%s", s.Prefix, standIns, tick.Unix(), strings.TrimPrefix(holder.Subject, s.Prefix))
	header := unconditional(holder.Header)
	s.parse(holder).mark(header)
	header.Del(headerZone)
	header.Set(headerWhen, atSpec(tick))
	header.Set(headerStandsIn, holder.Subject)
	// With an ID, a slower replica does not store it again after it has fired.
	header.Set(wire.MsgID, fmt.Sprint(subject, "@", holder.Sequence))
	return &nats.Msg{Subject: subject, Header: header, Data: holder.Data}
}

// resume re-arms a repeating holder. Like a server that was down, it makes one tick
// for all that were missed, but only if it is certain that one was: a replica that
// leaves no receipts may have handled them.
func (r *round) resume(holder *link.Stored, s *suspect) error {
	schedule := r.parse(holder)
	table, err := crontab.Parse(schedule.When, schedule.Zone)
	if err != nil {
		return err
	}
	if !s.isMadeUp && !r.missedTick(table, s.due).IsZero() {
		// Replicas may differ on which tick was missed. With the holder's own time, which
		// is past, they all write the same stand-in, and it fires at once.
		err = r.write(r.standIn(holder, holder.Time))
		if err != nil {
			return err
		}
		s.isMadeUp = true
	}
	err = r.write(upgraded(holder, schedule))
	if err == nil && !s.isMadeUp {
		r.Log.Warn("a schedule was re-armed, since nothing shows that its last tick was made", "holder", holder.Subject, "due", s.due)
	}
	return err
}
