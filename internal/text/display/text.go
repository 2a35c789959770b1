package display

import (
	"bytes"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"cmp"

	"github.com/jetbind/jetbind/internal/wire"
)

// Prose returns what a person has written, whole and with its lines. Characters that
// could act on a terminal or disguise text become Go escapes, but not the invisible
// ones that emoji and scripts such as Persian are written with.
func Prose(text string) string {
	var prose strings.Builder
	for text != "" {
		end := strings.IndexFunc(text, isPartOfWriting)
		if end < 0 {
			end = len(text)
		}
		_, size := utf8.DecodeRuneInString(text[end:])
		prose.WriteString(wire.Line(text[:end], math.MaxInt))
		prose.WriteString(text[end : end+size])
		text = text[end+size:]
	}
	return prose.String()
}

func isPartOfWriting(r rune) bool {
	const nonJoiner, joiner, leftToRightMark, rightToLeftMark = '\u200c', '\u200d', '\u200e', '\u200f'
	isFlagTag := r >= 0xe0020 && r <= 0xe007f
	return r == '\n' || r == nonJoiner || r == joiner || r == leftToRightMark || r == rightToLeftMark || isFlagTag
}

// Reason splits the reason of a failure, which is stored as one line, into its
// headline and the lines of the stack that follows a panic.
func Reason(reason string) (headline, stack string) {
	const stackStart = "goroutine "
	headline, stack, isPanic := strings.Cut(reason, `\n`+stackStart)
	if !isPanic {
		return reason, ""
	}
	return headline, Prose(strings.NewReplacer(`\n`, "\n", `\t`, "    ").Replace(stackStart + stack))
}

// Headline is the reason of a failure as a list shows it: never empty, and without a stack.
func Headline(reason string) string {
	headline, _ := Reason(reason)
	return cmp.Or(headline, "no reason given")
}

// Unescape resolves the escapes of JSON and of Go, and leaves all else as it is.
func Unescape(text []byte) []byte { return unescape(text, func(rune) bool { return true }) }

// isPlain reports whether a character needs no escape in a JSON string that is shown.
func isPlain(r rune) bool {
	return unicode.IsGraphic(r) && r != '"' && r != '\\' && r != utf8.RuneError
}

// unescape resolves the escapes of the wanted characters.
func unescape(text []byte, wanted func(rune) bool) []byte {
	resolved := make([]byte, 0, len(text))
	for {
		at := bytes.IndexByte(text, '\\')
		if at < 0 {
			return append(resolved, text...)
		}
		resolved = append(resolved, text[:at]...)
		r, size := readEscape(text[at:])
		if size > 1 && wanted(r) {
			resolved = utf8.AppendRune(resolved, r)
		} else {
			resolved = append(resolved, text[at:at+size]...)
		}
		text = text[at+size:]
	}
}

// readEscape reads what begins with a backslash. Its size is 1 if that is no escape.
func readEscape(text []byte) (r rune, size int) {
	const surrogatePair = len(`\ud83d\ude00`)
	start := string(text[:min(len(text), surrogatePair)])
	if strings.HasPrefix(start, `\/`) {
		return '/', 2
	}
	r, _, rest, err := strconv.UnquoteChar(start, '"')
	if err == nil {
		return r, len(start) - len(rest)
	}
	// JSON writes a character above U+FFFF as two escapes, which Go does not know.
	if len(start) < surrogatePair || start[:2] != `\u` || start[6:8] != `\u` {
		return 0, 1
	}
	high, _ := strconv.ParseUint(start[2:6], 16, 16)
	low, _ := strconv.ParseUint(start[8:], 16, 16)
	r = utf16.DecodeRune(rune(high), rune(low))
	if r == utf8.RuneError {
		return 0, 1
	}
	return r, surrogatePair
}
