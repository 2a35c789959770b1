package dlq

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/letter"
	"github.com/jetbind/jetbind/internal/link"
)

// lookUpSources finds out whether the messages of new advisories are still there,
// and notes those that their streams have let go of since.
func (x *index) lookUpSources(ctx context.Context, s *search) error {
	byStream := map[string][]*report{}
	for _, r := range x.unlooked {
		if !r.lost && r.envelope == nil {
			byStream[r.stream] = append(byStream[r.stream], r)
		}
	}
	x.unlooked = nil
	var failure error
	for _, stream := range slices.Sorted(maps.Keys(byStream)) {
		reports := byStream[stream]
		if x.streams[stream] == nil && slices.Contains(x.silent, stream) {
			x.unlooked = append(x.unlooked, reports...)
			continue
		}
		err := fetch(ctx, x.reader, x.streams[stream], reports, func(r *report, m link.Stored) {
			r.envelope = x.shared.envelope(m.Subject, m.Header)
			x.sourced[stream] = append(x.sourced[stream], r)
			x.touch(r.id.key)
			s.judge(r, m.Data)
		})
		slices.SortFunc(x.sourced[stream], func(a, b *report) int { return cmp.Compare(a.sequence, b.sequence) })
		if err != nil {
			x.unlooked = append(x.unlooked, reports...)
			failure = cmp.Or(failure, x.tolerate(stream, err))
			continue
		}
		for _, r := range reports {
			if r.envelope == nil {
				x.lose(r)
			}
		}
	}
	x.noteLosses()
	return failure
}

// noteLosses finds the advisories whose message is now outside its stream's sequences.
func (x *index) noteLosses() {
	for stream, reports := range x.sourced {
		info := x.streams[stream]
		for len(reports) > 0 && !slices.Contains(x.silent, stream) &&
			(info == nil || reports[0].sequence < info.State.FirstSeq || reports[0].sequence > info.State.LastSeq) {
			x.lose(reports[0])
			reports = reports[1:]
		}
		x.sourced[stream] = reports
	}
}

// recheckSources finds the advisories whose message was deleted from the middle of
// its stream, which no stream's state tells.
func (x *index) recheckSources(ctx context.Context, rows []*row) error {
	byStream := map[string][]*report{}
	for _, r := range rows {
		if r.main.advisory && r.main.failure != TypeMalformed && r.main.envelope != nil && !r.main.lost {
			byStream[r.main.stream] = append(byStream[r.main.stream], r.main)
		}
	}
	for stream, reports := range byStream {
		if x.streams[stream] == nil {
			continue
		}
		found := map[*report]bool{}
		err := fetch(ctx, x.reader, x.streams[stream], reports, func(r *report, _ link.Stored) { found[r] = true })
		if err != nil {
			return fmt.Errorf("read stream %s: %w", stream, err)
		}
		for _, r := range reports {
			if !found[r] {
				x.lose(r)
			}
		}
	}
	return nil
}

// lose notes that an advisory's message has left its stream.
func (x *index) lose(r *report) {
	if !r.lost {
		r.lost = true
		x.touch(r.id.key)
	}
}

// place is where the message of a report is kept.
func (r *report) place() (stream string, sequences []uint64) {
	if r.advisory && r.failure != TypeMalformed {
		return r.stream, []uint64{r.sequence}
	}
	return r.holder, r.sequences
}

// fetch visits the reports whose message the stream, which may be nil, still has.
// The message is as it was first stored, where its report says.
func fetch(ctx context.Context, reader *reader, stream *natsjs.StreamInfo, reports []*report, visit func(*report, link.Stored)) error {
	if stream == nil {
		return nil
	}
	// A letter can be in several messages, and several advisories can be about one.
	type want struct {
		sequence uint64
		report   *report
	}
	wants := make([]want, 0, len(reports))
	for _, r := range reports {
		_, sequences := r.place()
		for _, sequence := range sequences {
			wants = append(wants, want{sequence, r})
		}
	}
	slices.SortFunc(wants, func(a, b want) int { return cmp.Compare(a.sequence, b.sequence) })
	sequences := make([]uint64, len(wants))
	for i, w := range wants {
		sequences[i] = w.sequence
	}
	var decoder letter.Decoder
	return reader.pick(ctx, stream, slices.Compact(sequences), func(m link.Stored) {
		for ; len(wants) > 0 && wants[0].sequence <= m.Sequence; wants = wants[1:] {
			if wants[0].sequence < m.Sequence { // the stream no longer has it
				continue
			}
			r := wants[0].report
			// In a stream that was recreated, the sequence is that of a later message.
			if r.advisory {
				if !m.Time.After(r.heldAt.time()) {
					visit(r, m)
				}
				continue
			}
			entry, whole := decoder.Add(m)
			if whole && (len(r.sequences) > 1 || m.Time.Equal(r.heldAt.time())) {
				visit(r, link.Stored{Subject: entry.Subject, Header: entry.Header, Data: entry.Data, Sequence: entry.Sequence, Time: entry.StoredAt})
			}
		}
	})
}

// message returns a case's message, or nil if no copy of it is left.
func (d *Desk) message(ctx context.Context, selected selection, r *row) (found *link.Stored, err error) {
	stream, _ := r.main.place()
	err = selected.silence(stream)
	if err != nil {
		return nil, err
	}
	err = fetch(ctx, d.reader, selected.streams[stream], []*report{r.main}, func(_ *report, m link.Stored) { found = &m })
	if link.IsNotFound(err) {
		err = nil
	}
	if err == nil && found == nil && r.main.advisory {
		err = d.withIndex(ctx, func(x *index) error {
			x.lose(r.main)
			return nil
		})
	}
	return found, err
}
