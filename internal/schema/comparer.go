package schema

import (
	"encoding/json"

	"github.com/jetbind/jetbind/provisioning/plan"
)

// Comparer is [Compare] with a memory. Services that share a type have equal schemas of
// it, so a hundred writers and a hundred readers take one comparison. The zero value is ready.
type Comparer struct {
	// first leads from a schema, and byText from its JSON, to the first one that was equal to it.
	first   map[*plan.Schema]*plan.Schema
	byText  map[string]*plan.Schema
	results map[question][]Mismatch
}

type question struct {
	written, read *plan.Schema
	reading       Reading
}

// Compare returns a slice that the caller must not change.
func (c *Comparer) Compare(written, read *plan.Schema, reading Reading) []Mismatch {
	if c.results == nil {
		*c = Comparer{map[*plan.Schema]*plan.Schema{}, map[string]*plan.Schema{}, map[question][]Mismatch{}}
	}
	q := question{c.firstLike(written), c.firstLike(read), reading}
	mismatches, isKnown := c.results[q]
	if !isKnown {
		mismatches = Compare(written, read, reading)
		c.results[q] = mismatches
	}
	return mismatches
}

func (c *Comparer) firstLike(s *plan.Schema) *plan.Schema {
	if c.first[s] != nil {
		return c.first[s]
	}
	text, err := json.Marshal(s)
	if err != nil {
		return s // Code has put something in it that JSON cannot hold, so it is like no other.
	}
	if c.byText[string(text)] == nil {
		c.byText[string(text)] = s
	}
	c.first[s] = c.byText[string(text)]
	return c.first[s]
}
