// Package refusal is a model of which streams and consumers nats-server refuses to
// create. It lets a config, an export or a check say so without asking a server.
//
// The model is that of the newest supported server, with no limits set for the
// server or the account. A test compares its verdicts with those of a real one.
package refusal

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Manner says how a client asks for a stream or a consumer.
type Manner bool

const (
	// Plain lets the server adjust fields that do not fit together.
	Plain Manner = false
	// Pedantic has the server refuse those instead. The Terraform provider and NACK's
	// control loop ask in this way.
	Pedantic Manner = true
)

// Reason is a demand of the server's that a config does not meet.
type Reason struct {
	// format names each field that the verdict depends on, in braces and as the API
	// does. The one to change comes first.
	format string
	args   []any
}

// StreamField stands before the name of a stream's field in a consumer's [Reason].
const StreamField = "stream."

var fieldInBraces = regexp.MustCompile(`\{[a-z_.]+\}`)

// Fields names the fields that the verdict depends on, starting with the one to change.
func (r Reason) Fields() []string {
	var fields []string
	for _, field := range fieldInBraces.FindAllString(r.format, -1) {
		fields = append(fields, strings.Trim(field, "{}"))
	}
	return fields
}

// DependsOn reports whether another value for any of the fields could lift the refusal.
func (r Reason) DependsOn(fields []string) bool {
	return slices.ContainsFunc(r.Fields(), func(field string) bool { return slices.Contains(fields, field) })
}

// In words the demand, calling each field what the user's format calls it.
func (r Reason) In(name func(field string) string) string {
	format := fieldInBraces.ReplaceAllStringFunc(r.format, func(field string) string {
		own, isStreams := strings.CutPrefix(strings.Trim(field, "{}"), StreamField)
		if isStreams {
			return "its stream's " + name(StreamField+own)
		}
		return name(own)
	})
	return fmt.Sprintf(format, r.args...)
}

// String words the demand with the API's names for the fields.
func (r Reason) String() string {
	return r.In(func(field string) string { return strings.TrimPrefix(field, StreamField) })
}

// verdict collects the reasons to refuse one request.
type verdict struct {
	manner  Manner
	reasons []Reason
}

func (v *verdict) refuseIf(isBroken bool, format string, args ...any) {
	if isBroken {
		v.reasons = append(v.reasons, Reason{format, args})
	}
}

// adjustIf is for what the server mends by itself, unless the request is pedantic.
func (v *verdict) adjustIf(isBroken bool, format string, args ...any) {
	v.refuseIf(isBroken && v.manner == Pedantic, format, args...)
}

// The server's limits on the text of a config, in bytes.
const (
	maxName        = 255
	maxDescription = 4 << 10
	maxMetadata    = 128 << 10
)

func (v *verdict) texts(nameField, name, description string, metadata map[string]string) {
	v.refuseIf(!isName(name), "{"+nameField+"} must have 1 to %d bytes, and no white space, dot, wildcard or slash", maxName)
	v.refuseIf(len(description) > maxDescription, "{description} must be at most %d bytes long", maxDescription)
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	v.refuseIf(size > maxMetadata, "{metadata} must be at most %d bytes in all", maxMetadata)
}

const whiteSpace = " \t\r\n\f"

func isName(name string) bool {
	return name != "" && len(name) <= maxName && !strings.ContainsAny(name, whiteSpace+`.*>/\`)
}

// isPattern is the server's test, which is more lenient than the one for a handler's pattern.
func isPattern(pattern string) bool {
	tokens := strings.Split(pattern, ".")
	return !slices.Contains(tokens, "") && !slices.Contains(tokens[:len(tokens)-1], ">") && !strings.ContainsAny(pattern, whiteSpace)
}
