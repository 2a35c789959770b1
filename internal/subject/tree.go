package subject

import "strings"

// Tree finds the most specific pattern that matches a subject: token by token
// from the left, a literal beats "*", which beats ">". The zero value is empty.
type Tree[V any] struct {
	literals map[string]V
	root     node[V]
}

type node[V any] struct {
	children map[string]*node[V]
	value    V
	ends     bool // whether a pattern ends at this node
}

// Put adds a pattern, or replaces its value.
func (t *Tree[V]) Put(pattern string, value V) {
	if IsLiteral(pattern) {
		if t.literals == nil {
			t.literals = map[string]V{}
		}
		t.literals[pattern] = value
		return
	}
	n := &t.root
	for token := range strings.SplitSeq(pattern, ".") {
		if n.children == nil {
			n.children = map[string]*node[V]{}
		}
		if n.children[token] == nil {
			n.children[token] = &node[V]{}
		}
		n = n.children[token]
	}
	n.value = value
	n.ends = true
}

// Find returns the value of the best match for s. It is safe for concurrent use
// once nothing more is put.
func (t *Tree[V]) Find(s string) (V, bool) {
	value, ok := t.literals[s]
	if ok {
		return value, true
	}
	n := t.root.find(s)
	if n != nil {
		return n.value, true
	}
	return value, false
}

func (n *node[V]) find(s string) *node[V] {
	token, rest, more := strings.Cut(s, ".")
	candidates := []string{token, "*"}
	if isWildcard(token) { // A message can be published with such a token. Only a wildcard matches it.
		candidates = candidates[1:]
	}
	for _, key := range candidates {
		child := n.children[key]
		if child != nil && more {
			child = child.find(rest)
		}
		if child != nil && child.ends {
			return child
		}
	}
	return n.children[">"]
}
