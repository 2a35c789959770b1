package provisioning

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/jetbind/jetbind/internal/text/textfile"
	"github.com/jetbind/jetbind/internal/wire"
)

// ErrInvalidPlan matches when [ReadPlan] is given something other than a plan
// that it can use.
var ErrInvalidPlan = errors.New("invalid plan file")

const howToWrite = "write one with jetstreamtest.KeepPlanFile or provisioning.WritePlan"

// WritePlan writes the plan file: indented JSON, the same bytes for the same plan.
func WritePlan(w io.Writer, plan Plan) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false) // ">" is in most subjects
	encoder.SetIndent("", "  ")
	return encoder.Encode(plan)
}

// ReadPlan reads a plan file of any version up to [PlanVersion], and checks its
// names and subjects. Unless reading r fails, the error matches [ErrInvalidPlan].
func ReadPlan(r io.Reader) (Plan, error) {
	text, err := textfile.ReadAll(r)
	if err != nil {
		return Plan{}, fmt.Errorf("read the plan file: %w", err)
	}
	plan, err := decodePlan(text)
	if err != nil {
		return Plan{}, fmt.Errorf("%w: %s", ErrInvalidPlan, wire.Line(err.Error(), 512))
	}
	if err := plan.validate(); err != nil {
		return Plan{}, err
	}
	return plan, nil
}

func decodePlan(text []byte) (plan Plan, err error) {
	var keys map[string]json.RawMessage
	if err := json.Unmarshal(text, &keys); err != nil {
		return plan, explainText(text, err)
	}
	var version int
	switch err := json.Unmarshal(keys["version"], &version); {
	case keys["version"] == nil, keys["terraform_version"] != nil:
		return plan, fmt.Errorf("it is %s; %s", identifyJSON(keys), howToWrite)
	case err == nil && version > PlanVersion:
		return plan, fmt.Errorf("its format is version %d, and this jetbind reads up to %d; upgrade jetbind", version, PlanVersion)
	case err != nil || version < 1:
		return plan, errors.New("its version is not a whole number from 1 up")
	}
	// Unknown keys are skipped: a later release may add some within a version.
	if err := json.Unmarshal(text, &plan); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s cannot be a JSON %s", mismatch.Field, mismatch.Value)
		}
		return plan, err
	}
	return plan, nil
}

// explainText says what a file is that is no JSON object. It quotes none of it,
// since a config that was given by mistake may hold credentials.
func explainText(text []byte, err error) error {
	trimmed := bytes.TrimSpace(text)
	hasLine := func(start string) bool {
		return bytes.HasPrefix(trimmed, []byte(start)) || bytes.Contains(trimmed, []byte("\n"+start))
	}
	syntax, malformed := errors.AsType[*json.SyntaxError](err)
	what := "not a JSON object"
	switch {
	case len(trimmed) == 0:
		what = "empty"
	case bytes.HasPrefix(text, []byte("PK\x03\x04")):
		what = "a zip archive, such as Terraform's binary plan"
	case hasLine("<<<<<<< "):
		what = "in a merge conflict"
	case trimmed[0] == '{' && malformed:
		line := 1 + bytes.Count(text[:min(syntax.Offset, int64(len(text)))], []byte("\n"))
		what = fmt.Sprintf("damaged or cut short at line %d", line)
	case hasLine("apiVersion:"):
		what = "a Kubernetes manifest"
	case hasLine(`resource "`):
		what = "Terraform code"
	case hasLine("name:"):
		what = "YAML, such as a service's config"
	}
	return fmt.Errorf("it is %s; %s", what, howToWrite)
}

func identifyJSON(keys map[string]json.RawMessage) string {
	switch {
	case keys["terraform_version"] != nil, keys["format_version"] != nil:
		return "a plan or state of Terraform's"
	case keys["apiVersion"] != nil:
		return "a Kubernetes manifest"
	case keys["subjects"] != nil, keys["durable_name"] != nil:
		return "the config of a stream or a consumer"
	case keys["name"] != nil:
		return "a service's config, or other JSON"
	}
	return `JSON without a plan's "version"`
}
