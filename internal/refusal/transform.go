package refusal

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/jetbind/jetbind/internal/subject"
)

func (v *verdict) transforms(c natsjs.StreamConfig) {
	if c.SubjectTransform != nil {
		v.transform("{subject_transform}", c.SubjectTransform.Source, c.SubjectTransform.Destination)
	}
	if c.RePublish == nil {
		return
	}
	source, destination := cmp.Or(c.RePublish.Source, ">"), c.RePublish.Destination
	v.adjustIf(c.RePublish.Source == "", "{republish} needs a source")
	// The server takes "> to >" for the subjects that the stream's transform gives.
	if source == ">" && destination == ">" && c.SubjectTransform != nil && slices.Equal(subjectsOf(c), []string{c.SubjectTransform.Source}) {
		v.adjustIf(true, "{republish} must name the destination of {subject_transform}, not >")
		source, destination = c.SubjectTransform.Destination, c.SubjectTransform.Destination
	}
	// Only here does the server allow white space in a source.
	source = strings.Join(strings.Fields(source), "_")
	v.transform("{republish}", source, destination)
	_, own, loops := subject.FirstOverlap([]string{destination}, subjectsOf(c))
	v.refuseIf(loops, "{republish} must not send to %s, which is among the stream's own {subjects}", own)
}

// transform checks that a destination can be made of what a source matches.
func (v *verdict) transform(field, source, destination string) {
	source = cmp.Or(source, ">")
	v.refuseIf(!isPattern(source), field+" has the source %q, which is no subject", source)
	if destination == "" {
		return
	}
	from, to := strings.Split(source, "."), strings.Split(destination, ".")
	v.refuseIf(slices.Contains(from, ">") != slices.Contains(to, ">"),
		field+" must end both or neither of %s and %s with >", source, destination)
	for i, token := range to {
		isMisplaced := token == "" || token == "*" || token == ">" && i < len(to)-1
		v.refuseIf(isMisplaced || !canFill(token, source),
			field+" cannot make the token %q of %s from %s; write {{wildcard(1)}} for what the first * matches", token, destination, source)
	}
}

var (
	numberedWildcard = regexp.MustCompile(`^\$(\d+)$`)
	mappingFunction  = regexp.MustCompile(`^\{\{\s*(\w+)\s*\((.*)\)\s*\}\}$`)
)

// canFill reports whether a token of a destination uses only wildcards that the source has.
func canFill(token, source string) bool {
	stars := len(slices.DeleteFunc(strings.Split(source, "."), func(token string) bool { return token != "*" }))
	numbered := numberedWildcard.FindStringSubmatch(token)
	if numbered != nil {
		return areWildcards(numbered[1:], stars)
	}
	call := mappingFunction.FindStringSubmatch(token)
	if call == nil {
		isBrokenCall := strings.HasPrefix(token, "{{") && strings.HasSuffix(token, "}}")
		return !isBrokenCall && !strings.ContainsAny(token, whiteSpace)
	}
	arguments := strings.Split(call[2], ",")
	switch strings.ToLower(call[1]) {
	case "random":
		return len(arguments) == 1
	case "partition": // The first argument is the number of partitions.
		return subject.IsLiteral(source) || areWildcards(arguments[1:], stars)
	case "wildcard":
		return len(arguments) == 1 && areWildcards(arguments, stars)
	case "split", "splitfromleft", "splitfromright", "slicefromleft", "slicefromright", "left", "right":
		return len(arguments) == 2 && areWildcards(arguments[:1], stars)
	}
	return false
}

func areWildcards(numbers []string, stars int) bool {
	return !slices.ContainsFunc(numbers, func(number string) bool {
		n, err := strconv.Atoi(strings.TrimSpace(number))
		return err != nil || n > stars
	})
}
