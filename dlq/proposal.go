package dlq

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// maxNamed is how many cases a preview names, and how many a proposal lists.
	maxNamed = 50
	// maxExceptions is how many of the cases that are not done a preview or a run names.
	maxExceptions = 20
	// proposalAge is how long a proposal can be confirmed. It is less than runAge, so
	// that a proposal whose run was forgotten cannot start another.
	proposalAge = 24 * time.Hour
)

// ErrOutdated means that a [Proposal] can no longer be carried out as it was shown.
// Nothing was done; ask again with a new [Desk.Preview].
var ErrOutdated = errors.New("the preview is out of date")

// Preview is what an action would do.
type Preview struct {
	// Proposal carries it out, given to [Desk.Perform] or [Desk.Start].
	Proposal Proposal
	// Tally counts the cases by what would become of them without [Action.Force].
	Tally
	// Forceable counts the refused cases that Force would retry.
	Forceable int
	// Groups sums up the cases that would be done, and Cases has up to 50 of them.
	Groups []Group
	Cases  []Case
	// Exceptions says of up to 20 cases why they would not be done.
	Exceptions []Record
	Sight
}

// Proposal stands for an action on exactly the cases of a [Preview], as they were
// then. A case that arrives later is left out, and one that changes is skipped. It is
// text that is safe in a URL, and any desk of the account can carry it out.
type Proposal string

// proposal is what a [Proposal] holds. It may be about more cases than a form could
// list, so it says instead how far the streams had been read. Whatever opens a case
// or changes its status is a later message in one of them.
type proposal struct {
	// Run is the ID that its run will have.
	Run    string `json:"run"`
	Verb   Verb   `json:"verb"`
	Filter Filter `json:"filter"`
	// IDs lists the cases if they are few, so that one that has changed can be named.
	IDs []string `json:"ids,omitempty"`
	// Read has the last sequence that the preview had read of each stream. Made is the
	// servers' time then, by which a stream that was recreated since is recognised.
	Read map[string]uint64 `json:"read"`
	Made time.Time         `json:"made"`
	// The counts are those that were shown.
	Selected  int `json:"selected"`
	Done      int `json:"done"`
	Forceable int `json:"forceable"`
	// Digest stands for the IDs of all the cases.
	Digest uint64 `json:"digest"`
}

func (p Proposal) decode() (proposal, error) {
	var decoded proposal
	data, err := base64.RawURLEncoding.DecodeString(string(p))
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil || !isRunID(decoded.Run) {
		return decoded, fmt.Errorf("%w: the proposal is not one that a preview has made", ErrInvalidAction)
	}
	return decoded, nil
}

// Preview says what the verb would do to the cases that f selects. It changes nothing.
func (d *Desk) Preview(ctx context.Context, verb Verb, f Filter) (Preview, error) {
	work, err := d.newJob(ctx, verb, f, Action{DryRun: true})
	if err != nil {
		return Preview{}, err
	}
	preview := Preview{Tally: work.tally, Sight: work.sight}
	var done []*row
	for _, r := range work.rows {
		result, why := work.foresee(r)
		preview.add(result, 1)
		if why == nil {
			done = append(done, r)
			continue
		}
		if why.forceable {
			preview.Forceable++
		}
		if work.isWorthNaming(result) && len(preview.Exceptions) < maxExceptions {
			preview.Exceptions = append(preview.Exceptions, work.recordOf(r, result, why.why))
		}
	}
	preview.Groups = groupsOf(done)
	preview.Cases = casesOf(done[:min(len(done), maxNamed)])
	preview.Proposal = work.propose(preview)
	return preview, nil
}

// isWorthNaming leaves out the cases that a wide filter selects only to skip them.
func (work *job) isWorthNaming(result Result) bool {
	return result != ResultSkipped || work.filter.IDs != nil
}

func (work *job) propose(preview Preview) Proposal {
	p := proposal{
		Run: strings.ToLower(rand.Text()), Verb: work.verb, Filter: work.filter, Read: work.read, Made: work.now(),
		Selected: preview.Selected, Done: preview.Done, Forceable: preview.Forceable, Digest: digestOf(work.rows),
	}
	if len(work.rows) <= maxNamed {
		for _, r := range work.rows {
			p.IDs = append(p.IDs, r.id.String())
		}
	}
	data, _ := json.Marshal(p) // This cannot fail, since selecting the cases encoded the filter too.
	return Proposal(base64.RawURLEncoding.EncodeToString(data))
}

// now is the latest time that a server gave when the cases were selected.
func (s selection) now() (latest time.Time) {
	for _, stream := range s.streams {
		for _, t := range []time.Time{stream.TimeStamp, stream.State.LastTime} {
			if t.After(latest) {
				latest = t
			}
		}
	}
	return latest
}

func digestOf(rows []*row) (digest uint64) {
	for _, r := range rows {
		digest += binary.BigEndian.Uint64(r.id.key[:]) // a key is a hash already
	}
	return digest
}

// Perform carries out a proposal, and returns when it is done. [Desk.Resolve] says
// what the tally and the error mean.
func (d *Desk) Perform(ctx context.Context, p Proposal, a Action) (Tally, error) {
	confirmed, err := p.decode()
	if err != nil {
		return Tally{}, err
	}
	work, err := d.confirmedJob(ctx, confirmed, a)
	if err != nil {
		return Tally{}, err
	}
	return work.perform(ctx)
}

// confirmedJob finds the cases of a proposal again.
func (d *Desk) confirmedJob(ctx context.Context, p proposal, a Action) (*job, error) {
	err := a.validate()
	if err != nil {
		return nil, err
	}
	f := p.Filter
	if p.Selected <= maxNamed {
		f = Filter{IDs: append([]string{}, p.IDs...)}
	}
	work, err := d.newJob(ctx, p.Verb, f, a)
	if err != nil {
		return nil, err
	}
	work.filter, work.rows = p.Filter, nil
	work.rules, _ = rulesOf(p.Verb, p.Filter) // newJob has checked the verb
	for _, r := range work.view.rows {
		switch {
		case p.knew(r, d.cases):
			work.rows = append(work.rows, r)
		case p.Selected <= maxNamed:
			work.changed = append(work.changed, r)
		}
	}
	work.tally.Selected = p.Selected
	work.vanished = p.Selected - len(work.rows) - len(work.changed)
	return work, p.check(work)
}

// knew reports whether the case was there at the preview, with the status that it has now.
func (p proposal) knew(r *row, cases string) bool {
	isNewer := func(s *state) bool { return s.revision > p.Read[cases] }
	return slices.Max(r.main.sequences) <= p.Read[r.main.holder] && !r.main.heldAt.time().After(p.Made) &&
		!isNewer(r.state) && !slices.ContainsFunc(r.former, isNewer)
}

// check refuses a job that would do more than was shown, for a reason that left no
// message in a stream, such as a changed config.
func (p proposal) check(work *job) error {
	allowed := p.Done
	if work.Force {
		allowed += p.Forceable
	}
	// A case becomes unavailable without such a message, and may so enter the filter.
	statuses := p.Filter.Statuses
	mayHaveGrown := p.Selected > maxNamed && slices.Contains(statuses, StatusUnavailable) && !slices.Contains(statuses, StatusOpen)
	switch {
	case p.Selected > 0 && work.now().Sub(p.Made) > proposalAge:
		return fmt.Errorf("%w: it is more than a day old", ErrOutdated)
	case work.vanished < 0, work.forecast().Done > allowed, mayHaveGrown && digestOf(work.rows) != p.Digest:
		return fmt.Errorf("%w: the action would now reach other cases than it showed", ErrOutdated)
	}
	return nil
}
