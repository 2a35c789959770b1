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
	natsjs "github.com/nats-io/nats.go/jetstream"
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
	// ResultSkipped means that the case's status does not call for the action, as
	// when another operator was first. It leaves no record.
	ResultSkipped Result = "skipped"
)

// Record is an entry of the audit.
type Record struct {
	// Time is the server's.
	Time   time.Time `json:"time,omitzero"`
	Actor  string    `json:"actor"`
	Action Verb      `json:"action"`
	// Case is the case's ID. It is empty for [ResultRequested].
	Case   string `json:"case,omitempty"`
	Result Result `json:"result"`
	// Detail says what was selected, what was done, or why not.
	Detail string `json:"detail,omitempty"`
	Note   string `json:"note,omitempty"`
}

type storedRecord struct {
	Version int `json:"version"`
	Record
}

// Trail is a page of the audit, newest first.
type Trail struct {
	Records []Record `json:"records"`
	// Total counts those on all pages.
	Total int `json:"total"`
}

// Audit returns a page of the audit.
func (d *Desk) Audit(ctx context.Context, page Page) (Trail, error) {
	trail := Trail{Records: []Record{}}
	info, err := d.api.Stream(ctx, d.audit)
	if link.IsNotFound(err) { // nobody has acted yet
		return trail, nil
	}
	if err == nil && info.State.Msgs > 0 {
		trail.Total = int(info.State.LastSeq - info.State.FirstSeq + 1)
		from, to := page.bounds(trail.Total)
		err = d.reader.between(ctx, info, info.State.LastSeq+1-uint64(to), info.State.LastSeq-uint64(from), func(m link.Stored) {
			trail.Records = append(trail.Records, decodeRecord(m))
		})
	}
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

// isSubjectOf also knows the IDs that the case has had before.
func (r *row) isSubjectOf(record Record) bool {
	id, ok := parseID(record.Case)
	if !ok || id.key != r.id.key || id.tag != r.id.tag && (id.tag != noTag || !r.wasUntagged) {
		return false
	}
	return id.stamp == r.id.stamp || id.stamp == 0 && record.Time.UnixMilli() >= r.id.stamp
}

// addActions adds the case's records to its timeline, if they may be read.
func (d *Desk) addActions(ctx context.Context, detail *Detail, r *row, audit *natsjs.StreamInfo) error {
	key, _, _ := strings.Cut(r.ID, "-")
	for next := uint64(1); audit != nil && len(detail.Timeline) < 2*maxShown; {
		m, err := d.api.Get(ctx, d.audit, link.Query{Sequence: next, Next: d.audit + "." + key})
		if errors.Is(err, link.ErrDenied) || err == nil && m == nil {
			break
		}
		if err != nil {
			return fmt.Errorf("read the audit: %w", err)
		}
		next = m.Sequence + 1
		record := decodeRecord(*m)
		if r.isSubjectOf(record) {
			what := strings.TrimSuffix(fmt.Sprintf("%s %s: %s", record.Action, record.Result, record.Detail), ": ")
			detail.Timeline = append(detail.Timeline, Moment{Time: record.Time, What: what, Actor: record.Actor, Note: record.Note})
		}
	}
	return nil
}
