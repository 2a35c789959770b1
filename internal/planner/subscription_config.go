package planner

import "github.com/jetbind/jetbind/internal/configfile"

// defaultSubscription is the entry of a config's subscriptions that all the others inherit.
const defaultSubscription = "default"

// subscriptionsAt is a table of subscriptions as the user wrote it, with the start of its keys.
type subscriptionsAt struct {
	entries map[string]any
	path    string
}

// subscriptionsIn takes the root of a config or a connection's part of it.
func subscriptionsIn(config any, path string) subscriptionsAt {
	return subscriptionsAt{read[struct{ Subscriptions map[string]any }](config).Subscriptions, path + "subscriptions."}
}

// inheritDefaults returns the settings of each subscription that the tables name, laid
// over those of the default entry. Among the tables, a later one wins.
func inheritDefaults(zeroed configfile.Zeroed, tables ...subscriptionsAt) map[string]block {
	resolve := func(name string) (b block) {
		for _, entry := range []string{defaultSubscription, name} {
			for _, table := range tables {
				settings, found := table.entries[entry]
				if found {
					configfile.Overlay(&b, settings, table.path+entry, zeroed)
				}
			}
		}
		return b
	}
	resolved := map[string]block{}
	for _, table := range tables {
		for name := range table.entries {
			resolved[name] = resolve(name)
		}
	}
	return resolved
}

// subscriptionConfig returns the settings of the named subscription.
func (c *connection) subscriptionConfig(name string) block {
	own, hasOwn := c.Subscriptions[name]
	if hasOwn {
		return own
	}
	return c.Subscriptions[defaultSubscription]
}

func (c *connection) checkDefaultSubscription(problems *configfile.Problems) {
	if statedIn(c.Subscriptions[defaultSubscription].Consumer).has("durable_name") {
		problems.Add(c.path+"subscriptions.default.consumer.durable_name", "each subscription needs a consumer of its own; set this under the subscription's name")
	}
	if c.Subscriptions[defaultSubscription].Partitions > 1 {
		problems.Add(c.path+"subscriptions.default.partitions", "a subscription's number cannot be changed in passing; set this under the subscription's name")
	}
}
