package binder

import (
	"fmt"
	"strings"

	"github.com/jetbind/jetbind/internal/schema"
)

// String names the service, and says if it is the version from before the change.
func (p party) String() string {
	if p.isEarlier {
		return p.service() + " before this change"
	}
	return p.service()
}

// wording is the text of a finding about an exchange. [exchange.say] fills in what is in braces.
type wording struct {
	code         Code
	severity     Severity
	problem, fix string
}

const (
	// outlived ends a step that must wait for what the old writer has sent.
	outlived = "its older messages are handled and will not be replayed"

	replaceField = "keep the field as it was, and add one of the new type under a new name: 1. {writer} writes both; " +
		"2. {reader} reads the new one, as a pointer, and falls back on the old; 3. {writer} drops the old one once " + outlived
	replacePayload = "keep this contract as it was, and add one on a new subject: 1. {reader} handles both; " +
		"2. {writer} sends only the new one; 3. {reader} drops the old handler once its messages are handled"
)

func (x exchange) wordingOf(m schema.Mismatch) wording {
	switch m.Fault {
	case schema.Missing:
		return x.wordingOfMissing()
	case schema.Absent:
		if x.reading.Validates {
			return wording{CodeFieldOptional, SeverityError, "{writing} may leave out {field}, and {reading} validates it, so it would refuse the message",
				"make the field a pointer or omitempty in {reader}; or first have {writer} always write it, and need it once " + outlived}
		}
		return wording{CodeFieldOptional, SeverityWarning, "{writing} may have no value for {field}, which {reading} would take for a zero",
			"first make the field a pointer in {reader}, or omitempty if a zero will do; only then let {writer} leave it out"}
	case schema.Narrower:
		return wording{CodeFieldNarrower, SeverityWarning, "{writing} may write values for {field} that {reading} cannot hold",
			"first widen the type in {reader}, and only then in {writer}"}
	case schema.Unknown:
		return wording{CodeContractUnchecked, SeverityWarning, "{field} was not checked, since the type in {writing} does not say what it holds, and {reading} takes only some values",
			"give it a plain type in {writer} or, if it has its own marshaler, a JSONSchema method"}
	}
	fix := replaceField
	if m.Path == "" {
		fix = replacePayload
	}
	return wording{CodeFieldType, SeverityError, "{writing} writes {field} as a type that {reading} cannot decode", fix}
}

func (x exchange) wordingOfMissing() wording {
	w := wording{CodeFieldMissing, SeverityError, "{reading} needs {field}, and {writing} never writes it", ""}
	switch {
	case x.reading.NeedsAll:
		w.code = CodeFieldDropped
		w.problem = "{writing} no longer writes {field}, and no plan of a reader is given to show that none needs it"
		w.fix = "check with the plans of all its readers; the safe order is 1. every reader stops needing the field; 2. {writer} drops it"
	case x.writer.isEarlier:
		w.fix = "take two steps: 1. {writer} writes the field, while it is a pointer or omitempty in {reader}; " +
			"2. {reader} needs it once {writer} is deployed and " + outlived
	case x.reader.isEarlier:
		w.fix = "take two steps: 1. {reader} stops needing the field, while {writer} still writes it; 2. {writer} drops it once {reader} is deployed"
	default:
		w.fix = "to drop or rename it, {writer} must go on writing it until {reader} is deployed without needing it; " +
			"to add it, {reader} must have it as a pointer or omitempty until {writer} writes it and " + outlived
	}
	return w
}

func (x exchange) finding(m schema.Mismatch) Finding {
	found := x.say(x.wordingOf(m), m.Path)
	found.Wanted = m.Read
	found.Found = m.Written
	return found
}

func (x exchange) encodingFinding() Finding {
	found := x.say(wording{CodeEncodingDiffers, SeverityError, "{writing} writes {field} with a codec that {reading} does not have",
		"give both the same codec; to change it, " + replacePayload}, "")
	found.Wanted = string(x.reader.Encoding)
	found.Found = string(x.writer.Encoding)
	return found
}

func (x exchange) say(w wording, path string) Finding {
	field := "the payload"
	switch {
	case x.isReply && path == "":
		field = "the reply"
	case x.isReply:
		field = "field " + path + " of the reply"
	case path != "":
		field = "field " + path
	}
	reader, reading := x.reader.service(), fmt.Sprintf("%s (%s)", x.reader, x.reader.GoType)
	if x.reading.NeedsAll {
		reader = "every reader"
		reading = fmt.Sprintf("a reader of the earlier %s", x.reader.GoType)
	}
	words := strings.NewReplacer(
		"{writer}", x.writer.service(), "{writing}", fmt.Sprintf("%s (%s)", x.writer, x.writer.GoType),
		"{reader}", reader, "{reading}", reading, "{field}", field,
	)
	return Finding{Code: w.code, Severity: w.severity, Field: path, Problem: words.Replace(w.problem), Fix: words.Replace(w.fix)}
}
