package wire

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ValidateName reports why name cannot be that of a stream, consumer or bucket.
func ValidateName(name string) error {
	switch {
	case name == "":
		return errors.New("it is empty")
	case len(name) > 255:
		return errors.New("it is longer than 255 bytes")
	case !utf8.ValidString(name), strings.ContainsAny(name, `.*>/\`),
		strings.ContainsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return errors.New(`it may not contain white space or any of . * > / \`)
	}
	return nil
}
