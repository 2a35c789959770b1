package sample

import (
	"slices"

	"github.com/jetbind/jetbind/provisioning/plan"
)

type alias = plan.Kind

func sample(s plan.Stream, kind alias, names map[plan.Kind]string) []any {
	switch s.Kind { // compares
	}
	switch {
	case s.Role == plan.Queue:
	}
	return []any{
		s.Kind == plan.KindEvent, // compares
		kind != "event",          // compares
		string(kind) == "event",  // compares
		names[kind],              // compares
		slices.Contains([]plan.Kind{plan.KindDLQ}, kind), // compares
		"the " + string(kind) + " stream",
		slices.Clone[[]plan.Kind],
	}
}
