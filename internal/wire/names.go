package wire

import (
	"errors"
	"fmt"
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

// Identity is the root of a service's subjects and entity names.
func Identity(service string) string { return service + "__microservice" }

// Backup names the stream that holds a stream's messages during its migration.
func Backup(stream string) string { return stream + "__migration_backup" }

// AckSubject returns the subject on which to ack a message that we do not hold. The
// numbers other than its sequence are made up.
func AckSubject(stream, consumer string, sequence uint64) string {
	return fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", stream, consumer, sequence, sequence)
}
