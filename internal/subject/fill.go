package subject

import (
	"fmt"
	"strings"
)

// unfilled starts the result of a [Fill] that failed. No subject has white space, so
// it cannot be mistaken for one.
const unfilled = "not filled: "

// Fill replaces the wildcards of pattern with the values, in order.
//
// It has no error result, so that users can chain the call. If a value would change
// the subject's shape, the result is the reason instead of a subject, and
// [ValidateLiteral] and [ValidatePattern] refuse it with that reason.
func Fill(pattern string, values []string) string {
	if strings.HasPrefix(pattern, unfilled) {
		return pattern
	}
	tokens := strings.Split(pattern, ".")
	wildcards := 0
	for i, token := range tokens {
		if !isWildcard(token) {
			continue
		}
		wildcards++
		if wildcards > len(values) {
			continue
		}
		tokens[i] = values[wildcards-1]
		err := ValidateLiteral(tokens[i])
		switch {
		case err != nil:
			return fmt.Sprintf("%s%.80q cannot stand for the %s of %s: %v", unfilled, tokens[i], token, pattern, err)
		case token == "*" && strings.Contains(tokens[i], "."):
			return fmt.Sprintf("%s%.80q cannot stand for the * of %s: it has a dot", unfilled, tokens[i], pattern)
		}
	}
	if wildcards != len(values) {
		return fmt.Sprintf("%s%s has %d wildcards, and With was given %d values", unfilled, pattern, wildcards, len(values))
	}
	return strings.Join(tokens, ".")
}

// FirstToken returns the part of a subject before its first dot.
func FirstToken(s string) string {
	token, _, _ := strings.Cut(s, ".")
	return token
}
