package subject

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Set is a union of patterns. The zero value is empty.
type Set []term

// A term has exceptions because a transform takes subjects out of a pattern.
type term struct {
	pattern string
	except  []string
}

// SetOf returns the subjects that match any of the patterns.
func SetOf(patterns ...string) Set {
	set := make(Set, len(patterns))
	for i, p := range patterns {
		set[i].pattern = p
	}
	return set
}

// Patterns returns the patterns whose union holds the set.
func (s Set) Patterns() []string {
	patterns := make([]string, len(s))
	for i, t := range s {
		patterns[i] = t.pattern
	}
	return Minimize(patterns)
}

// Uncovered returns the patterns that the set does not cover.
func (s Set) Uncovered(patterns []string) []string {
	return slices.DeleteFunc(slices.Clone(patterns), s.Covers)
}

// Covers reports whether every subject that p matches is in the set.
//
// Tokens are unbounded, so it is enough to try the least special subjects: p
// with a token that no pattern names in place of each wildcard, at every length
// that the set can tell apart, and the same inside each exception.
func (s Set) Covers(p string) bool {
	if IsLiteral(p) {
		return s.has(p)
	}
	regions, depth := []string{p}, 0
	for _, t := range s {
		depth = max(depth, strings.Count(t.pattern, ".")+1)
		for _, e := range t.except {
			depth = max(depth, strings.Count(e, ".")+1)
			for _, r := range regions {
				if both, ok := Intersect(r, e); ok && !slices.Contains(regions, both) {
					regions = append(regions, both)
				}
			}
		}
	}
	return !slices.ContainsFunc(regions, func(r string) bool { return !s.hasPlainest(r, depth) })
}

func (s Set) hasPlainest(p string, depth int) bool {
	const unnamed = " " // no valid pattern has a space
	tokens := strings.Split(p, ".")
	longest := len(tokens)
	if tokens[longest-1] == ">" {
		longest = max(longest, depth+1)
	}
	for i, token := range tokens {
		if isWildcard(token) {
			tokens[i] = unnamed
		}
	}
	for ; len(tokens) <= longest; tokens = append(tokens, unnamed) {
		if !s.has(strings.Join(tokens, ".")) {
			return false
		}
	}
	return true
}

func (s Set) has(literal string) bool {
	matches := func(p string) bool { return Contains(p, literal) }
	return slices.ContainsFunc(s, func(t term) bool {
		return matches(t.pattern) && !slices.ContainsFunc(t.except, matches)
	})
}

// Within returns the part of the set that filter matches.
func (s Set) Within(filter string) Set {
	var within Set
	for _, t := range s {
		if both, ok := Intersect(t.pattern, filter); ok {
			within = append(within, term{both, t.except})
		}
	}
	return within
}

// Without returns the part of the set that filter does not match.
func (s Set) Without(filter string) Set {
	var without Set
	for _, t := range s {
		if !Contains(filter, t.pattern) {
			without = append(without, term{t.pattern, append(slices.Clip(t.except), filter)})
		}
	}
	return without
}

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
			if both, overlap := Intersect(e, t.pattern); overlap {
				// If the hole is narrower in a dropped token, other subjects fill it.
				if hole, its, _ := rewrite(source, destination, both); slices.Equal(its, dropped) {
					mapped.except = append(mapped.except, hole)
				}
			}
		}
		image = append(image, mapped)
	}
	return image, true
}

var wildcardReference = regexp.MustCompile(`^(?:\$(\d+)|\{\{\s*[wW]ildcard\s*\(\s*(\d+)\s*\)\s*\}\})$`)

// rewrite also returns the captured tokens that destination leaves out.
func rewrite(source, destination, p string) (image string, dropped []string, ok bool) {
	captured := Captures(source, p)
	used := make([]bool, len(captured))
	tokens := strings.Split(destination, ".")
	for i, token := range tokens {
		n := len(captured)
		if match := wildcardReference.FindStringSubmatch(token); match != nil {
			n, _ = strconv.Atoi(match[1] + match[2])
		} else if strings.HasPrefix(token, "{{") {
			return "", nil, false
		} else if token != ">" {
			continue
		}
		if n < 1 || n > len(captured) || used[n-1] {
			return "", nil, false
		}
		tokens[i], used[n-1] = captured[n-1], true
	}
	for i, token := range captured {
		if !used[i] {
			dropped = append(dropped, token)
		}
	}
	return strings.Join(tokens, "."), dropped, true
}
