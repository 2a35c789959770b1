package subject

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Transform returns what a subject transform makes of the part of the set that
// source matches. It reports false if the result depends on the tokens' values,
// as it does with partition and split functions, or if a token is used twice.
func (s Set) Transform(source, destination string) (Set, bool) {
	var image Set
	for _, t := range s.Within(source) {
		pattern, dropped, ok := rewrite(source, destination, t.pattern)
		if !ok {
			return nil, false
		}
		mapped := term{pattern: pattern}
		for _, e := range t.except {
			both, overlap := Intersect(e, t.pattern)
			if !overlap {
				continue
			}
			// An exception that is narrower only in a dropped token leaves no hole,
			// since other subjects are mapped to the same place.
			hole, droppedFromHole, _ := rewrite(source, destination, both)
			if slices.Equal(droppedFromHole, dropped) {
				mapped.except = append(mapped.except, hole)
			}
		}
		image = append(image, mapped)
	}
	return image, true
}

// wildcardReference matches "$1" and "{{wildcard(1)}}".
var wildcardReference = regexp.MustCompile(`^(?:\$(\d+)|\{\{\s*[wW]ildcard\s*\(\s*(\d+)\s*\)\s*\}\})$`)

// rewrite applies a transform to p, which source must contain. It also returns the
// captured tokens that destination leaves out.
func rewrite(source, destination, p string) (image string, dropped []string, ok bool) {
	captured := Captures(source, p)
	used := make([]bool, len(captured))
	tokens := strings.Split(destination, ".")
	for i, token := range tokens {
		var n int // which capture the token stands for, counted from 1
		match := wildcardReference.FindStringSubmatch(token)
		switch {
		case match != nil:
			n, _ = strconv.Atoi(match[1] + match[2])
		case token == ">":
			n = len(captured)
		case !strings.HasPrefix(token, "{{"):
			continue
		}
		if n < 1 || n > len(captured) || used[n-1] {
			return "", nil, false
		}
		tokens[i] = captured[n-1]
		used[n-1] = true
	}
	for i, token := range captured {
		if !used[i] {
			dropped = append(dropped, token)
		}
	}
	return strings.Join(tokens, "."), dropped, true
}
