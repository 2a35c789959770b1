package configfile

import (
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// variable matches a reference. Its groups are the name, the operator and the default.
var variable = regexp.MustCompile(`\$?\$\{(\w+)(?:(:?[-?])([^}]*))?\}`)

// expand replaces the variables in a value. The YAML has been parsed by then, so what a
// variable holds is never read as YAML.
func (d *decoder) expand(n *yaml.Node, key string) (text string, ok bool) {
	ok = true
	text = variable.ReplaceAllStringFunc(n.Value, func(reference string) string {
		value, fault := resolve(reference)
		if fault != "" {
			d.fault(n, key, "%s", fault)
			ok = false
		}
		return value
	})
	return text, ok
}

// resolve gives a reference the meaning that it has in a shell. The fault names only the
// variable, since a default may be a secret.
func resolve(reference string) (value, fault string) {
	if strings.HasPrefix(reference, "$$") {
		return reference[1:], ""
	}
	parts := variable.FindStringSubmatch(reference)
	name, operator, fallback := parts[1], parts[2], parts[3]
	value, isSet := os.LookupEnv(name)
	switch {
	case strings.HasSuffix(operator, "?"):
		return "", "write ${" + name + "}, which must be set, or ${" + name + ":-default}"
	case strings.Contains(fallback, "${"):
		return "", "the default of " + name + " cannot have a variable in it"
	case operator == ":-" && value == "", operator == "-" && !isSet:
		return fallback, ""
	case !isSet:
		return "", "the environment variable " + name + " is not set; set it, or write ${" + name + ":-default}"
	}
	return value, ""
}

// escape returns the value that expands to text.
func escape(text string) string { return variable.ReplaceAllString(text, "$$$0") }
