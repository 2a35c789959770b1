package planner

import (
	"maps"
	"slices"

	"github.com/jetbind/jetbind/internal/configfile"
)

// Parse fills the jetstream.Config that config points to from YAML or JSON. It returns
// what [New] needs to know besides. The error lists every fault with its line.
func Parse[T any](source configfile.Source, config *T, shorthand configfile.Shorthand) (configfile.Zeroed, error) {
	zeroed, problems := configfile.Decode(source, config, shorthand)
	checkEmptyTexts(&problems, read[input](*config), zeroed)
	return zeroed, problems.Err(ErrInvalidConfig)
}

// checkEmptyTexts refuses an empty text where its writer would expect "none" and
// get the default. Only a file can tell such a text from a key that is left out.
func checkEmptyTexts(problems *configfile.Problems, root input, zeroed configfile.Zeroed) {
	refuse := func(key, reason string) {
		line, isEmpty := zeroed[key]
		if isEmpty {
			problems.Add(configfile.Place(line, key), "is empty, but %s; leave the key out for the default", reason)
		}
	}
	refuseOnConnections := func(key string, isInherited bool, reason string) {
		refuse(key, reason)
		// An empty text is how a connection takes back a value that it would inherit.
		if isInherited {
			return
		}
		for _, name := range slices.Sorted(maps.Keys(root.Connections)) {
			refuse("connections."+name+"."+key, reason)
		}
	}
	const needsPrefix = "subjects need a prefix, such as the first token of the patterns"
	for _, k := range kinds {
		b := k.block(root.blocks)
		refuseOnConnections(k.key+".subject_prefix", b.SubjectPrefix != "", needsPrefix)
		refuseOnConnections(k.key+".consumer.durable_name", statedIn(b.Consumer).has("durable_name"), "the consumer is always durable")
		for _, name := range slices.Sorted(maps.Keys(root.Targets)) {
			refuse("targets."+name+"."+k.key+".subject_prefix", needsPrefix)
		}
	}
}
