package wire

import (
	"regexp"
	"strconv"
	"strings"
)

// Source is what a [StreamSource] header says.
type Source struct {
	Stream   string
	Sequence uint64
	Subject  string
}

// sourceHashes matches what the server appends to the name of a source in another
// account or domain, and of one that is read through a named consumer.
var sourceHashes = regexp.MustCompile(`(:[0-9A-Za-z]{8})?(:C=[0-9A-Za-z]{8})?$`)

// ParseSource reads a [StreamSource] header. Newer servers write more fields:
//
//	{stream} {sequence}                                           stored before 2.10
//	{stream} {sequence} {filters} {destinations}                  2.10 and 2.11
//	{stream} {sequence} {filters} {destinations} {subject}        2.12 and 2.14
//	{stream} {sequence} {filters} {destinations} {subject} {tag}  2.15
func ParseSource(header string) (Source, bool) {
	name, rest, _ := strings.Cut(header, " ")
	if rest == "" {
		return Source{}, false
	}
	if strings.Contains(name, ":") {
		name = sourceHashes.ReplaceAllLiteralString(name, "")
	}
	fields := strings.SplitN(rest, " ", 5) // strings.Fields would also split at the form feeds between filters.
	sequence, err := strconv.ParseUint(fields[0], 10, 64)
	if err != nil || name == "" {
		return Source{}, false
	}
	source := Source{Stream: name, Sequence: sequence}
	if len(fields) > 3 {
		source.Subject = fields[3]
	}
	return source, true
}
