package dlq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetbind/jetbind/internal/link"
	"github.com/jetbind/jetbind/internal/wire"
)

// Verb names an action.
type Verb string

// The verbs.
const (
	VerbRetry   Verb = "retry"
	VerbResolve Verb = "resolve"
	VerbReopen  Verb = "reopen"
	VerbPurge   Verb = "purge"
)

// Result is how an action on a case ended.
type Result string

// The results.
const (
	// ResultRequested is that of the record with which each action begins.
	ResultRequested Result = "requested"
	// ResultDone means that it was done or, in a dry run, would be tried.
	ResultDone Result = "done"
	// ResultRefused means that a retry needs a replay subject or [Action.Force],
	// or that there is no message to publish. The case stays as it was.
	ResultRefused Result = "refused"
	// ResultFailed means that the server did not do it.
	ResultFailed Result = "failed"
	// ResultSkipped means that the case's status does not call for the action, or
	// that the case has changed since it was selected. It leaves no record.
	ResultSkipped Result = "skipped"
	// ResultStopped is that of the record which says who stopped a run.
	ResultStopped Result = "stopped"
)

// Record is an entry of the audit.
type Record struct {
	// Time is the server's.
	Time   time.Time `json:"time,omitzero"`
	Actor  string    `json:"actor"`
	Action Verb      `json:"action"`
	// Case is the case's ID. It is empty where the record is about several cases.
	Case   string `json:"case,omitempty"`
	Result Result `json:"result"`
	// Detail says what was selected, what was done, or why not.
	Detail string `json:"detail,omitempty"`
	Note   string `json:"note,omitempty"`
	// Changed says that the case was skipped because it changed after it was selected.
	Changed bool `json:"changed,omitempty"`
}

// IsException reports whether the case was one to act on, and was not done.
func (r Record) IsException() bool {
	return r.Result == ResultRefused || r.Result == ResultFailed || r.Changed
}

type storedRecord struct {
	Version int `json:"version"`
	Record
}

// Trail is a page of the audit, newest first.
type Trail struct {
	Records []Record `json:"records"`
	Paging
}

// Audit returns a page of the audit.
func (d *Desk) Audit(ctx context.Context, page Page) (Trail, error) {
	trail := Trail{Records: []Record{}}
	info, err := d.api.Stream(ctx, d.audit)
	if link.IsNotFound(err) { // nobody has acted yet
		return trail, nil
	}
	if err == nil {
		err = link.RequireLeader(info)
	}
	if err != nil {
		return Trail{}, fmt.Errorf("read the audit: %w", err)
	}
	first, last, paging, err := page.ofSequences(info.State)
	if err != nil {
		return Trail{}, err
	}
	trail.Paging = paging
	err = d.reader.between(ctx, info, first, last, func(m link.Stored) { trail.Records = append(trail.Records, decodeRecord(m)) })
	if err != nil {
		return Trail{}, fmt.Errorf("read the audit: %w", err)
	}
	slices.Reverse(trail.Records)
	return trail, nil
}

func decodeRecord(m link.Stored) Record {
	var stored storedRecord
	if json.Unmarshal(m.Data, &stored) != nil || stored.Action == "" {
		stored.Record = Record{Detail: "malformed record: " + wire.Line(string(m.Data), 256)}
	}
	stored.Time = m.Time
	return stored.Record
}

func (d *Desk) record(ctx context.Context, r Record) error {
	data, err := json.Marshal(storedRecord{formatVersion, r})
	if err == nil {
		key, _, _ := strings.Cut(cmp.Or(r.Case, string(ResultRequested)), "-")
		_, err = d.api.Publish(ctx, &nats.Msg{Subject: d.audit + "." + key, Data: data, Header: nats.Header{wire.MsgID: {nuid.Next()}}})
	}
	if errors.Is(err, link.ErrFull) {
		err = fmt.Errorf("%w; %s", err, auditFix)
	}
	if err != nil {
		return fmt.Errorf("write to the audit stream %s: %w", d.audit, err)
	}
	return nil
}

// History returns, oldest first, what the audit has recorded under a case's ID. That
// outlasts the case's purge.
func (d *Desk) History(ctx context.Context, id string) ([]Moment, error) {
	parsed, err := requireID(id)
	if err != nil {
		return nil, err
	}
	return d.history(ctx, &row{id: parsed})
}

// isSubjectOf also knows the IDs that the case has had before.
func (r *row) isSubjectOf(record Record) bool {
	id, ok := parseID(record.Case)
	if !ok || id.key != r.id.key || id.tag != r.id.tag && (id.tag != noTag || !r.wasUntagged) {
		return false
	}
	return id.stamp == r.id.stamp || id.stamp == 0 && record.Time.UnixMilli() >= r.id.stamp
}

// history returns the case's first records, or none if they may not be read.
func (d *Desk) history(ctx context.Context, r *row) ([]Moment, error) {
	var moments []Moment
	key, _, _ := strings.Cut(r.id.String(), "-")
	for next := uint64(1); len(moments) < maxShown; {
		m, err := d.api.Get(ctx, d.audit, link.Query{Sequence: next, Next: d.audit + "." + key})
		if errors.Is(err, link.ErrDenied) || link.IsNotFound(err) || err == nil && m == nil {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("read the audit: %w", err)
		}
		next = m.Sequence + 1
		record := decodeRecord(*m)
		if r.isSubjectOf(record) {
			what := strings.TrimSuffix(fmt.Sprintf("%s %s: %s", record.Action, record.Result, record.Detail), ": ")
			moments = append(moments, Moment{Time: record.Time, What: what, Actor: record.Actor, Note: record.Note})
		}
	}
	return moments, nil
}
