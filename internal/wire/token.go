package wire

import (
	"fmt"
	"net/url"
	"strings"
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
	if text, err := url.PathUnescape(strings.NewReplacer("%", "%25", "=", "%").Replace(escaped)); err == nil {
		return text
	}
	return escaped
}
