package natsconf

import (
	"encoding/json"
	"fmt"
	"strings"
)

// responseWindow is how long the server lets a request be answered. Its own
// default, 2 minutes, is shorter than a caller's deadline may be.
const responseWindow = "1h"

// Permissions is what a NATS user may do. Its JSON, like its String, is in the
// form of the server's config.
type Permissions struct {
	Publish []string
	// Subscribe holds subjects, some followed by a space and the only queue
	// group in which they may be subscribed to.
	Subscribe []string
	// Responses lets the user answer each request that it receives, once.
	Responses bool
}

// MarshalJSON gives the value of a user's "permissions".
func (p Permissions) MarshalJSON() ([]byte, error) {
	block := map[string]any{}
	for verb, subjects := range map[string][]string{"publish": p.Publish, "subscribe": p.Subscribe} {
		rule, listed := ruleFor(subjects)
		block[verb] = map[string][]string{rule: listed}
	}
	if p.Responses {
		block["allow_responses"] = map[string]any{"max": 1, "expires": responseWindow}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // The server's parser does not know \u003e.
	err := encoder.Encode(block)
	return []byte(text.String()), err
}

// String is a block to put beside a user's name in the server's config.
func (p Permissions) String() string {
	var block strings.Builder
	block.WriteString("permissions: {\n")
	writeRule(&block, "publish", p.Publish)
	writeRule(&block, "subscribe", p.Subscribe)
	if p.Responses {
		fmt.Fprintf(&block, "  allow_responses: {max: 1, expires: %q}\n", responseWindow)
	}
	block.WriteString("}\n")
	return block.String()
}

// escaper writes what the server's parser reads back between double quotes.
var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func writeRule(block *strings.Builder, verb string, subjects []string) {
	rule, listed := ruleFor(subjects)
	fmt.Fprintf(block, "  %s: {\n    %s: [\n", verb, rule)
	for _, subject := range listed {
		fmt.Fprintf(block, "      \"%s\"\n", escaper.Replace(subject))
	}
	block.WriteString("    ]\n  }\n")
}

// ruleFor never gives an empty list, which the server takes to allow everything.
func ruleFor(allowed []string) (rule string, subjects []string) {
	if len(allowed) == 0 {
		return "deny", []string{">"}
	}
	return "allow", allowed
}
