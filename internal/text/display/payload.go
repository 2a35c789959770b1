package display

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/jetbind/jetbind/internal/wire"
)

const (
	maxText = 64 << 10
	maxDump = 2 << 10
	// maxIndenting bounds the number of brackets times the number of bytes. Indenting
	// deeply nested JSON can make it about that large.
	maxIndenting = 1 << 24
)

// Payload returns data as lines without control characters: JSON indented and with
// its letters unescaped, binary as a hex dump. It reports whether that is all of it.
func Payload(data []byte) (text string, whole bool) {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return strings.TrimSuffix(hex.Dump(data[:min(len(data), maxDump)]), "\n"), len(data) <= maxDump
	}
	brackets := bytes.Count(data, []byte("{")) + bytes.Count(data, []byte("["))
	if brackets <= maxIndenting/(len(data)+1) {
		var indented bytes.Buffer
		err := json.Indent(&indented, data, "", "  ")
		if err == nil {
			data = unescape(indented.Bytes(), isPlain)
		}
	}
	shown := strings.ToValidUTF8(string(data[:min(len(data), maxText)]), "")
	lines := strings.Split(shown, "\n")
	for i, line := range lines {
		lines[i] = wire.Line(line, 4*maxText)
	}
	return strings.Join(lines, "\n"), len(data) <= maxText
}
