package wire

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Escape writes each byte of text as "=xx", but for letters, digits, "_", "-"
// and those in keep. The result is valid in a subject and in a key of a bucket.
func Escape(text, keep string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("_-"+keep, b) >= 0 {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "=%02x", b)
		}
	}
	return escaped.String()
}

// Unescape undoes [Escape]. Text with a malformed escape is returned as it is.
func Unescape(escaped string) string {
	text, err := url.PathUnescape(strings.NewReplacer("%", "%25", "=", "%").Replace(escaped))
	if err != nil {
		return escaped
	}
	return text
}

// Time formats t as JavaScript's toISOString does.
func Time(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Duration formats d in its largest whole unit, rounded up to a millisecond.
func Duration(d time.Duration) string {
	switch {
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d%time.Minute == 0:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d%time.Second == 0:
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dms", (d-1)/time.Millisecond+1)
}

// Line makes text safe for a header or a terminal: control characters and bytes
// that are not UTF-8 become Go escapes, and the text is cut after limit bytes.
func Line(text string, limit int) string {
	var line strings.Builder
	for len(text) > 0 {
		if line.Len() >= limit {
			return line.String() + "…"
		}
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			line.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			line.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return line.String()
}
