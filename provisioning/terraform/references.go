package terraform

import (
	"cmp"
	"regexp"
	"strings"
)

// scope is one instance of a module, in which references are resolved.
type scope struct {
	// prefix starts the addresses in it, as `module.a["x"].` does.
	prefix string
	parent *scope
	call   moduleCall
}

// enter gives the child that step, such as `a["x"]`, names.
func (s *scope) enter(step string) *scope {
	child := &scope{prefix: s.prefix + "module." + step + ".", parent: s}
	name, _, _ := strings.Cut(step, "[")
	if s.call.Module != nil {
		child.call = s.call.Module.Calls[name]
	}
	return child
}

// origin is where a value that is not known yet can come from.
type origin struct {
	// stream is a stream that is yet to be created, if the value can be its id.
	stream *resource
	// doubt says why the value can also be something else.
	doubt string
}

func (o origin) or(other origin) origin {
	if o.stream != nil && other.stream != nil && o.stream != other.stream {
		o.doubt = cmp.Or(o.doubt, "may be the id of "+o.stream.Address+" or of "+other.stream.Address)
	}
	return origin{cmp.Or(o.stream, other.stream), cmp.Or(o.doubt, other.doubt)}
}

// tracer follows references back to the streams that a plan creates.
type tracer struct {
	// streams is keyed by address, both with and without the instance's key.
	streams map[string]origin
	traced  map[traceKey]origin
}

type traceKey struct {
	prefix     string
	expression *expression
}

func newTracer(resources []*resource) *tracer {
	t := &tracer{streams: map[string]origin{}, traced: map[traceKey]origin{}}
	for _, r := range resources {
		// A stream that stays has a known id, so an unknown one is not from there.
		if r.Type == streamType && r.change.does("create") {
			whole := r.scope.prefix + r.Type + "." + r.Name
			t.streams[r.Address] = origin{stream: r}
			t.streams[whole] = t.streams[whole].or(origin{stream: r})
		}
	}
	return t
}

// trace follows e, which is written in s, in a block that repeats for forEach.
func (t *tracer) trace(s *scope, e, forEach *expression) origin {
	key := traceKey{s.prefix, e}
	found, seen := t.traced[key]
	if seen || e == nil {
		return found
	}
	t.traced[key] = origin{doubt: "refers to itself"}
	for i, reference := range e.References {
		// Terraform follows each reference with its shorter prefixes.
		if i == 0 || !extends(e.References[i-1], reference) {
			found = found.or(t.follow(s, reference, forEach))
		}
	}
	t.traced[key] = found
	return found
}

func extends(long, short string) bool {
	return strings.HasPrefix(long, short+".") || strings.HasPrefix(long, short+"[")
}

// referenceParts takes `module.a["x"].out` apart as module, a, ["x"] and out.
var referenceParts = regexp.MustCompile(`^([^.\[]+)\.([^.\[]+)(\[(?:\d+|"(?:[^"\\]|\\.)*")\])?(?:\.([^.\[]+))?`)

func (t *tracer) follow(s *scope, reference string, forEach *expression) origin {
	opaque := origin{doubt: "comes from " + reference + ", which the plan does not show"}
	parts := referenceParts.FindStringSubmatch(reference)
	if parts == nil {
		return opaque
	}
	kind, name, key, member := parts[1], parts[2], parts[3], parts[4]
	switch kind {
	case streamType:
		return t.streams[s.prefix+kind+"."+name+key]
	case "count", "path", "terraform":
		return origin{}
	case "each":
		if name == "key" {
			return origin{}
		}
		return t.trace(s, forEach, nil)
	case "var":
		if s.parent == nil {
			return origin{}
		}
		return t.trace(s.parent, s.call.Expressions[name], s.call.ForEach)
	case "module":
		child := s.enter(name + key)
		if child.call.Module != nil && child.call.Module.Outputs[member].Expression != nil {
			return t.trace(child, child.call.Module.Outputs[member].Expression, nil)
		}
	}
	return opaque
}
