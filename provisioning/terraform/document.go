package terraform

import (
	"encoding/json"
	"slices"
)

// document is what `terraform show -json` prints: a state, which has Values, or
// a plan, which has the rest.
type document struct {
	FormatVersion string `json:"format_version"`
	Values        *tree  `json:"values"`

	PlannedValues   *tree     `json:"planned_values"`
	ResourceChanges []*change `json:"resource_changes"`
	PriorState      struct {
		Values tree `json:"values"`
	} `json:"prior_state"`
	Configuration struct {
		Root *moduleConfig `json:"root_module"`
	} `json:"configuration"`
	Errored  bool  `json:"errored"`
	Complete *bool `json:"complete"`

	// prefix stands before each address in a finding, if there are several documents.
	prefix string
}

type tree struct {
	Root module `json:"root_module"`
}

type module struct {
	Address   string     `json:"address"`
	Resources []instance `json:"resources"`
	Children  []module   `json:"child_modules"`
}

// identity is what an instance and its change have in common.
type identity struct {
	Address string `json:"address"`
	Mode    string `json:"mode"`
	Type    string `json:"type"`
	Name    string `json:"name"`
}

func (id identity) isJetStream() bool {
	return id.Mode == "managed" && (id.Type == streamType || id.Type == bucketType || id.Type == consumerType)
}

type instance struct {
	identity
	Values values `json:"values"`
	// Sensitive mirrors the values, with true at each leaf that Terraform would not print.
	Sensitive  any    `json:"sensitive_values"`
	Tainted    bool   `json:"tainted"`
	DeposedKey string `json:"deposed_key"`
}

// values holds a resource's attributes by Terraform's names.
type values map[string]json.RawMessage

// text is "" for an attribute that is no string.
func (v values) text(name string) (text string) {
	_ = json.Unmarshal(v[name], &text)
	return text
}

type change struct {
	identity
	PreviousAddress string `json:"previous_address"`
	Deposed         string `json:"deposed"`
	Reason          string `json:"action_reason"`
	Change          struct {
		Actions []string `json:"actions"`
		Before  values   `json:"before"`
		// AfterUnknown mirrors the values, with true at each unknown leaf.
		AfterUnknown any `json:"after_unknown"`
		// These two are as in an instance.
		BeforeSensitive any     `json:"before_sensitive"`
		AfterSensitive  any     `json:"after_sensitive"`
		ReplacePaths    [][]any `json:"replace_paths"`
	} `json:"change"`
}

func (c *change) does(action string) bool {
	return c != nil && slices.Contains(c.Change.Actions, action)
}

// onlyForgets reports whether the resource leaves the state and stays on the server.
func (c *change) onlyForgets() bool { return c.does("forget") && !c.does("create") }

// leavesUnknown reports whether any part of an attribute is known only after the apply.
func (c *change) leavesUnknown(attribute string) bool {
	return c != nil && isMarked(c.Change.AfterUnknown, attribute)
}

// isMarked reports whether marks, which mirror a resource's values, have true in an attribute.
func isMarked(marks any, attribute string) bool {
	attributes, isObject := marks.(map[string]any)
	if isObject {
		return anyTrue(attributes[attribute])
	}
	return anyTrue(marks)
}

func anyTrue(v any) bool {
	switch v := v.(type) {
	case []any:
		return slices.ContainsFunc(v, anyTrue)
	case map[string]any:
		for _, item := range v {
			if anyTrue(item) {
				return true
			}
		}
	}
	return v == true
}

type moduleConfig struct {
	Resources []*resourceConfig     `json:"resources"`
	Calls     map[string]moduleCall `json:"module_calls"`
	Outputs   map[string]struct {
		Expression *expression `json:"expression"`
	} `json:"outputs"`
}

// arguments are what is written in a resource block or a module block.
type arguments struct {
	Expressions map[string]*expression `json:"expressions"`
	ForEach     *expression            `json:"for_each_expression"`
}

type resourceConfig struct {
	Address string `json:"address"`
	// Provider names the provider block, and so the server.
	Provider string `json:"provider_config_key"`
	arguments
}

type moduleCall struct {
	Module *moduleConfig `json:"module"`
	arguments
}

type expression struct {
	Constant   json.RawMessage `json:"constant_value"`
	References []string        `json:"references"`
}

// UnmarshalJSON takes a nested block, which has no fixed shape, for an
// expression that refers to nothing.
func (e *expression) UnmarshalJSON(data []byte) error {
	type plain expression
	err := json.Unmarshal(data, (*plain)(e))
	if err != nil {
		*e = expression{}
	}
	return nil
}
