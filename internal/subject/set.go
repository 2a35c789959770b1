package subject

import (
	"slices"
	"strings"
)

// Set is a union of patterns. The zero value is empty.
type Set []term

// A term is a pattern without the subjects that its exceptions match. Exceptions
// arise when a transform moves some of a pattern's subjects elsewhere.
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
// A wildcard stands for infinitely many tokens, and patterns name only a few. So if
// any subject is missing, a plain one is: one that has, for each wildcard, a token
// that no pattern names. It is enough to try the plain subjects of p, and those of
// each region where p meets an exception.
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
				both, ok := Intersect(r, e)
				if ok && !slices.Contains(regions, both) {
					regions = append(regions, both)
				}
			}
		}
	}
	return !slices.ContainsFunc(regions, func(r string) bool { return !s.hasPlainest(r, depth) })
}

// hasPlainest reports whether the set has the plain subjects of p. For a final ">",
// it tries each length up to one more than depth, that of the set's longest pattern.
func (s Set) hasPlainest(p string, depth int) bool {
	const unnamed = " " // No valid pattern has a space.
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
		both, ok := Intersect(t.pattern, filter)
		if ok {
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
