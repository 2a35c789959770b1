// Package keymark lets a boot see that a deploy has changed a key function.
//
// Each partition of a subscription reads every message, and skips those whose key is
// another's. The partitions are at different places in the stream, so if the key of a
// message changed in between, two of them could each leave it to the other.
//
// Functions cannot be compared, but their results can. A function's mark is a hash of
// the keys that it gives to a few made-up messages, and the partitions' consumers keep
// the marks in their metadata. So the made-up messages are a stored format: a release
// that changed them would refuse every consumer that exists.
package keymark

import (
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/subject"
)

// Unkeyed is the mark of a handler that has no key function.
const Unkeyed = "none"

// Marks has the mark of each handler of a subscription, by the subjects that it takes.
type Marks map[string]string

// Parse undoes [Marks.String], and leaves out what it cannot read.
func Parse(text string) Marks {
	marks := Marks{}
	for entry := range strings.FieldsSeq(text) {
		mark, pattern, isPair := strings.Cut(entry, ":")
		if isPair && subject.ValidatePattern(pattern) == nil {
			marks[pattern] = mark
		}
	}
	return marks
}

// String gives entries such as "none:orders.placed", with spaces between them.
func (m Marks) String() string {
	var entries []string
	for _, pattern := range m.patterns() {
		entries = append(entries, m[pattern]+":"+pattern)
	}
	return strings.Join(entries, " ")
}

func (m Marks) patterns() []string { return slices.Sorted(maps.Keys(m)) }

// Changed returns subjects that have a handler both before and after, with different
// marks. It need not be the same handler: a more specific one may have come or gone.
func Changed(before, after Marks) (subjects string, isChanged bool) {
	earlier, later := before.tree(), after.tree()
	for _, old := range before.patterns() {
		for _, current := range after.patterns() {
			common, overlap := subject.Intersect(old, current)
			if !overlap {
				continue
			}
			for _, example := range examplesOf(common) {
				was, _ := earlier.Find(example)
				is, _ := later.Find(example)
				if was != is {
					return common, true
				}
			}
		}
	}
	return "", false
}

func (m Marks) tree() *subject.Tree[string] {
	var tree subject.Tree[string]
	for pattern, mark := range m {
		tree.Put(pattern, mark)
	}
	return &tree
}

// examplesOf returns subjects of a pattern that as few other patterns match as possible.
// Only a wildcard matches the token "*". A final ">" stands for tails of several lengths,
// since the patterns that end in "*" may take the shorter ones.
func examplesOf(pattern string) []string {
	const longestTail = 8
	start, isOpen := strings.CutSuffix("."+pattern, ".>")
	if !isOpen {
		return []string{pattern}
	}
	examples := make([]string, longestTail)
	for i := range examples {
		examples[i] = (start + strings.Repeat(".*", i+1))[1:]
	}
	return examples
}
