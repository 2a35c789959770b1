// Package subject is the algebra of NATS subjects. A pattern stands for the set
// of subjects that it matches; a literal is a pattern without wildcards.
package subject

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxLength keeps a subject, with its reply address, inside the server's 4 KiB
// control line. The server closes a connection that sends a longer one.
const MaxLength = 1024

// ValidatePattern reports why p cannot be used as a filter.
func ValidatePattern(p string) error { return validate(p, true) }

// ValidateLiteral reports why a message cannot be published to s.
func ValidateLiteral(s string) error { return validate(s, false) }

func validate(s string, wildcards bool) error {
	switch {
	case s == "":
		return errors.New("it is empty")
	case strings.HasPrefix(s, unfilled):
		return errors.New(strings.TrimPrefix(s, unfilled))
	case len(s) > MaxLength:
		return fmt.Errorf("it is longer than %d bytes", MaxLength)
	case !utf8.ValidString(s):
		return errors.New("it is not valid UTF-8")
	case strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return errors.New("it contains white space or a control character")
	}
	for more := true; more; {
		var token string
		token, s, more = strings.Cut(s, ".")
		switch {
		case token == "":
			return errors.New("it has an empty token")
		case !wildcards && isWildcard(token):
			return fmt.Errorf("it has the wildcard %q, which only a handler's pattern may have", token)
		case token == ">" && more:
			return errors.New(`">" must be the last token`)
		case wildcards && len(token) > 1 && strings.ContainsAny(token, "*>"):
			return fmt.Errorf("a wildcard must be a whole token, not part of %q", token)
		}
	}
	return nil
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

// IsLiteral reports whether p has no wildcard.
func IsLiteral(p string) bool {
	for token := range strings.SplitSeq(p, ".") {
		if isWildcard(token) {
			return false
		}
	}
	return true
}

// Contains reports whether outer matches every subject that inner matches.
// With a literal for inner, it is the ordinary match.
func Contains(outer, inner string) bool {
	for {
		o, outerRest, outerMore := strings.Cut(outer, ".")
		i, innerRest, innerMore := strings.Cut(inner, ".")
		switch {
		case o == ">":
			return true
		case i == ">", o != "*" && o != i, outerMore != innerMore:
			return false
		case !outerMore:
			return true
		}
		outer, inner = outerRest, innerRest
	}
}

// Overlaps reports whether some subject matches both a and b.
func Overlaps(a, b string) bool {
	for {
		x, aRest, aMore := strings.Cut(a, ".")
		y, bRest, bMore := strings.Cut(b, ".")
		switch {
		case x == ">" || y == ">":
			return true
		case x != "*" && y != "*" && x != y, aMore != bMore:
			return false
		case !aMore:
			return true
		}
		a, b = aRest, bRest
	}
}

// FirstOverlap returns the first pair of a pattern in as and one in bs that overlap.
func FirstOverlap(as, bs []string) (a, b string, ok bool) {
	for _, a := range as {
		for _, b := range bs {
			if Overlaps(a, b) {
				return a, b, true
			}
		}
	}
	return "", "", false
}

// AnyOverlap reports whether some pattern in as overlaps one of bs.
func AnyOverlap(as []string, bs ...string) bool {
	_, _, ok := FirstOverlap(as, bs)
	return ok
}

// PartialOverlap finds two patterns that share some subjects, in a list that
// [Minimize] has returned. In such a list only wildcards can.
func PartialOverlap(patterns []string) (a, b string, ok bool) {
	wildcards := slices.DeleteFunc(slices.Clone(patterns), IsLiteral)
	for i := 0; i < len(wildcards) && !ok; i++ {
		a, b, ok = FirstOverlap(wildcards[:i], wildcards[i:i+1])
	}
	return a, b, ok
}

// Intersect returns the pattern of the subjects that match both a and b.
func Intersect(a, b string) (string, bool) {
	if !Overlaps(a, b) {
		return "", false
	}
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	for i := range as {
		switch {
		case as[i] == ">":
			return strings.Join(append(as[:i], bs[i:]...), "."), true
		case bs[i] == ">":
			return strings.Join(as, "."), true
		case as[i] == "*":
			as[i] = bs[i]
		}
	}
	return strings.Join(as, "."), true
}

// Minimize returns the patterns sorted and without those that another one
// contains, which the server refuses in one consumer or stream.
func Minimize(patterns []string) []string {
	unique := slices.Compact(slices.Sorted(slices.Values(patterns)))
	wild := slices.DeleteFunc(slices.Clone(unique), IsLiteral)
	return slices.DeleteFunc(unique, func(p string) bool {
		return slices.ContainsFunc(wild, func(w string) bool { return w != p && Contains(w, p) })
	})
}

// Captures returns what each wildcard of pattern matched in s, which it must match.
func Captures(pattern, s string) []string {
	var captured []string
	for token := range strings.SplitSeq(pattern, ".") {
		if token == ">" {
			return append(captured, s)
		}
		var matched string
		matched, s, _ = strings.Cut(s, ".")
		if token == "*" {
			captured = append(captured, matched)
		}
	}
	return captured
}
