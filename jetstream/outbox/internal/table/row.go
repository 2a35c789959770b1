package table

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jetbind/jetbind/jetstream"
	"github.com/jetbind/jetbind/jetstream/postgres"
)

// ErrNewerFormat means that a row was written by a newer release, whose relay can send it.
var ErrNewerFormat = errors.New("the row has a format that this release does not know")

// newRow is a message as the insert takes it.
type newRow struct {
	Format       int        `json:"format"`
	Connection   string     `json:"connection"`
	Stream       string     `json:"stream"`
	Subject      string     `json:"subject"`
	Header       []byte     `json:"header"`
	Data         []byte     `json:"data"`
	Holder       string     `json:"holder"`
	HolderPrefix string     `json:"holder_prefix"`
	Cancels      bool       `json:"cancels"`
	At           *time.Time `json:"at,omitempty"`
	Delay        *int64     `json:"delay_us,omitempty"`
}

func newRowOf(m jetstream.Prepared) newRow {
	row := newRow{
		Format: format, Connection: m.Connection, Stream: m.Stream, Subject: m.Subject,
		Header: encodeHeader(m.Header), Data: m.Data, Holder: m.Holder, HolderPrefix: m.HolderPrefix, Cancels: m.Cancels,
	}
	switch {
	case m.Holder == "" || m.Cancels:
	case m.At.IsZero():
		row.Delay = new(m.Delay.Microseconds())
	case m.At.Unix() < 0:
		// Any time in the past means "now", and PostgreSQL does not read every year.
		row.At = new(time.Unix(0, 0).UTC())
	default:
		row.At = new(m.At.UTC())
	}
	return row
}

// encodeHeader writes the lines that NATS sends. Unlike JSON, they can hold any bytes.
func encodeHeader(header jetstream.Header) []byte {
	lines := make([]byte, 0, 256)
	for name, values := range header {
		for _, value := range values {
			lines = fmt.Appendf(lines, "%s: %s\r\n", name, value)
		}
	}
	return lines
}

func decodeHeader(lines string) (jetstream.Header, error) {
	count := strings.Count(lines, "\r\n")
	header := make(jetstream.Header, count)
	values := make([]string, count) // One array for all saves an allocation for each.
	for i := 0; lines != ""; i++ {
		line, rest, isEnded := strings.Cut(lines, "\r\n")
		name, value, isPair := strings.Cut(line, ": ")
		if !isEnded || !isPair {
			return nil, fmt.Errorf(`line %d of its header is not of the form "name: value\r\n"`, i+1)
		}
		values[i] = value
		if header[name] == nil {
			header[name] = values[i : i+1 : i+1]
		} else {
			header[name] = append(header[name], value)
		}
		lines = rest
	}
	return header, nil
}

// Row is a stored message.
type Row struct {
	ID      int64
	Message jetstream.Prepared
	// Unreadable says why Message cannot be sent, or is nil.
	Unreadable error
}

// rowColumns are those that a rowScanner reads.
const rowColumns = "id, format, subject, header, data, holder, holder_prefix, due_at, cancels"

// rowScanner reads rows, and reuses what it needs for that.
type rowScanner struct {
	row    Row
	format int64
	header []byte
	due    *time.Time
	into   []any
}

// newRowScanner takes the places for any columns that follow rowColumns.
func newRowScanner(more ...any) *rowScanner {
	s := &rowScanner{}
	m := &s.row.Message
	s.into = append([]any{&s.row.ID, &s.format, &m.Subject, &s.header, &m.Data, &m.Holder, &m.HolderPrefix, &s.due, &m.Cancels}, more...)
	return s
}

func (s *rowScanner) scan(from postgres.Row) (Row, error) {
	s.row = Row{}
	err := from.Scan(s.into...)
	if err != nil {
		return Row{}, err
	}
	if s.due != nil {
		s.row.Message.At = *s.due
	}
	s.row.Message.Header, s.row.Unreadable = decodeHeader(string(s.header))
	if s.format > format {
		s.row.Unreadable = fmt.Errorf("%w: row %d has format %d; a replica of the release that wrote it will send it", ErrNewerFormat, s.row.ID, s.format)
	}
	return s.row, nil
}
