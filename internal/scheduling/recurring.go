package scheduling

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/scheduling/crontab"
	"github.com/jetbind/jetbind/internal/wire"
)

// What follows a store's prefix in the subjects of its holders.
const (
	Declared = "decl." // and the pattern
	Dynamic  = "dyn."  // and the ID
)

// Recurring is a recurring schedule, in the form that the server takes.
type Recurring struct {
	// Name is the holder's subject without the store's prefix.
	Name    string
	Pattern string
	When    string
	Zone    string
	// TickTTL is zero if a tick waits until a newer one replaces it, and negative
	// if every tick is handled.
	TickTTL time.Duration
	Data    []byte
	// Header is passed on to the ticks. It is not compared or read back, so a new
	// trace context alone does not restart a timer.
	Header nats.Header

	// gap is the TTL that nestjs-jetstream gives a tick by default.
	gap time.Duration
	// keep says which waiting ticks are handled: keepNewest or keepAll.
	keep string
	// wallClock is Zone, if the schedule names times of day in it.
	wallClock string

	// SetAt and the rest are known only of one that was read back.
	SetAt    time.Time
	sequence uint64
	hash     string
	// isOutdated says that the holder lacks headers that give it keep and wallClock.
	isOutdated bool
}

// resolved returns r with what follows from its fields at the time t.
func (r Recurring) resolved(t time.Time) Recurring {
	r.keep = keepAll
	table, err := crontab.Parse(r.When, r.Zone)
	if err != nil { // it fires once, or the server will refuse it
		return r
	}
	r.gap = table.ShortestGap(t)
	if r.TickTTL == 0 {
		r.keep = keepNewest
	}
	if table.FollowsWallClock() {
		r.wallClock = r.Zone
	}
	return r
}

// version tells apart the schedules that have one digest and treat their ticks differently.
func (r Recurring) version(digest string) string { return digest + "/" + r.keep }

// matches reports whether a stored schedule is the wanted one.
func (r Recurring) matches(wanted Recurring) bool {
	return r.version(r.hash) == wanted.version(wanted.digest())
}

// digest sums up the schedule as nestjs-jetstream does, so that neither library rewrites
// the other's holders. For that it counts that library's default TTL where none is
// stated, although our holder has no TTL then.
func (r Recurring) digest() string {
	ttl := ""
	lifetime := cmp.Or(r.TickTTL, r.gap)
	if lifetime > 0 {
		ttl = strconv.FormatInt(int64(lifetime/time.Second), 10)
	}
	sum := sha256.New()
	for _, part := range []string{r.Pattern, r.When, r.Zone, ttl, string(r.Data)} {
		_, _ = fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// WarnOfClockChange logs the next day, if there is one within a year, on which a
// change of the zone's clocks may make the server get a schedule wrong.
func WarnOfClockChange(log *slog.Logger, pattern, when, zone string) {
	table, err := crontab.Parse(when, zone)
	if err != nil {
		return // it fires once
	}
	day, isTroubled := table.TroubledDay(time.Now())
	if isTroubled {
		log.Warn("the server may miss or add a tick around this day, when the zone's clocks skip midnight or split an hour; use UTC or another zone if every tick matters",
			"pattern", pattern, "when", when, "zone", zone, "day", day.Format(time.DateOnly))
	}
}

// Store is the recurring schedules of one service.
type Store struct {
	API    link.API
	Stream string
	// Prefix starts the holders' subjects, and TickPrefix those of the ticks.
	Prefix, TickPrefix string
}

// Set writes a schedule unless the server has it already: any write restarts the
// timer of an interval.
func (s Store) Set(ctx context.Context, r Recurring) error {
	r = r.resolved(time.Now())
	for {
		stored, err := s.get(ctx, link.Query{Last: s.Prefix + r.Name})
		if err != nil {
			return err
		}
		var old Recurring
		if stored != nil {
			old = s.parse(stored)
		}
		if old.matches(r) {
			return nil
		}
		err = s.replace(ctx, old, r)
		if link.Code(err) != link.CodeWrongLastSequence {
			return Explain(err, s.Prefix+r.Name)
		}
	}
}

// replace fails with [link.CodeWrongLastSequence] if old is no longer there.
func (s Store) replace(ctx context.Context, old, r Recurring) error {
	header := nats.Header{}
	maps.Copy(header, r.Header)
	maps.Copy(header, nats.Header{
		headerWhen: {r.When}, headerTarget: {s.TickPrefix + r.Pattern}, headerPattern: {r.Pattern},
		headerHash: {r.digest()}, headerExpected: {strconv.FormatUint(old.sequence, 10)}, wire.TTL: {forever},
	})
	if strings.HasPrefix(r.When, atPrefix) {
		// Its one tick removes the holder. A repeated try would then meet the expected
		// sequence again, and only the ID keeps it from firing twice.
		header.Set(wire.MsgID, nuid.Next())
	}
	if r.Zone != "" {
		header.Set(headerZone, r.Zone)
	}
	r.mark(header)
	if r.TickTTL > 0 {
		header.Set(headerTickTTL, fmt.Sprintf("%ds", r.TickTTL/time.Second))
	}
	msg := &nats.Msg{Subject: s.Prefix + r.Name, Header: header, Data: r.Data}
	_, err := s.API.Publish(ctx, msg)
	if link.Code(err) == link.CodeTTLDisabled { // the binder has warned of it
		header.Del(wire.TTL)
		header.Del(headerTickTTL)
		_, err = s.API.Publish(ctx, msg)
	}
	return err
}

// mark gives a holder the headers by which its ticks are judged.
func (r Recurring) mark(header nats.Header) {
	header.Set(headerKeep, r.keep)
	if r.keep == keepNewest {
		header.Del(headerTickTTL)
	}
	header.Del(headerWallClock)
	if r.wallClock != "" {
		header.Set(headerWallClock, r.wallClock)
	}
}

func (s Store) get(ctx context.Context, q link.Query) (*link.Stored, error) {
	return read(ctx, func(ctx context.Context) (*link.Stored, error) { return s.API.Get(ctx, s.Stream, q) })
}

// Cancel ends a schedule, if it exists.
func (s Store) Cancel(ctx context.Context, name string) error {
	return Cancel(ctx, s.API, s.Prefix, s.Prefix+name)
}

// List returns the schedules whose names start with group, in the order of their
// last writes. The first release cancelled one by leaving an empty message, which has no
// When and is left out unless asked for.
func (s Store) List(ctx context.Context, group string, withCancelled bool) ([]Recurring, error) {
	var all []Recurring
	err := s.scan(ctx, group, func(stored *link.Stored) {
		r := s.parse(stored)
		if r.When != "" || withCancelled {
			all = append(all, r)
		}
	})
	return all, err
}

// scan visits the stored messages of a group, oldest first.
func (s Store) scan(ctx context.Context, group string, visit func(*link.Stored)) error {
	for sequence := uint64(0); ; {
		stored, err := s.get(ctx, link.Query{Sequence: sequence + 1, Next: s.Prefix + group + ">"})
		if stored == nil {
			return err
		}
		visit(stored)
		sequence = stored.Sequence
	}
}

// parse reads a schedule back from its holder.
func (s Store) parse(stored *link.Stored) Recurring {
	h := stored.Header
	r := Recurring{
		Name: strings.TrimPrefix(stored.Subject, s.Prefix), Pattern: strings.TrimPrefix(h.Get(headerTarget), s.TickPrefix),
		When: h.Get(headerWhen), Zone: h.Get(headerZone), TickTTL: -1, Data: stored.Data,
		SetAt: stored.Time, sequence: stored.Sequence, hash: h.Get(headerHash),
	}
	ttl, err := time.ParseDuration(h.Get(headerTickTTL))
	if err == nil {
		r.TickTTL = ttl
	}
	r.keep = h.Get(headerKeep)
	if r.keep != "" {
		r.wallClock = h.Get(headerWallClock)
		if r.keep == keepNewest {
			r.TickTTL = 0
		}
		return r
	}
	// An earlier release or nestjs-jetstream wrote it. Neither says whether a TTL
	// was stated, so one that equals their default is taken for the default.
	r = r.resolved(r.SetAt)
	if r.TickTTL == r.gap {
		r.keep = keepNewest
	}
	r.isOutdated = r.keep == keepNewest || r.wallClock != ""
	return r
}
