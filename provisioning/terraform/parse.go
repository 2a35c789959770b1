package terraform

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	showPlan  = "run `terraform plan -out=tfplan`, then `terraform show -json tfplan`"
	showState = "run `terraform show -json`"
)

func parse(data []byte) (*document, error) {
	var doc document
	err := json.Unmarshal(data, &doc)
	switch {
	case err != nil || doc.FormatVersion == "":
		return nil, identify(data, err)
	case !strings.HasPrefix(doc.FormatVersion, "1."):
		return nil, fmt.Errorf("format_version %q is not supported; the 1.x format, of Terraform 1.1 and later, is", doc.FormatVersion)
	case doc.Errored:
		return nil, errors.New("planning failed, so this plan is partial and cannot be applied; fix what `terraform plan` reports")
	case doc.Values == nil && doc.PlannedValues == nil:
		return nil, errors.New("this holds no plan and no state, as when nothing has been applied yet; " + showPlan)
	}
	return &doc, nil
}

var (
	hclBlock  = regexp.MustCompile(`(?m)^\s*((resource|data|module|provider|variable|output)\s+"|(terraform|locals)\s*\{)`)
	humanText = regexp.MustCompile(`(Terraform|OpenTofu) (will perform|used the selected providers)|No changes\.|(?m)^# \S+\.\S+:\r?$`)
)

// identify says what a file is instead, and how to get the right one.
func identify(data []byte, cause error) error {
	var first map[string]json.RawMessage
	_ = json.NewDecoder(bytes.NewReader(data)).Decode(&first) // Anything but an object has no keys.
	has := func(key string) bool { return first[key] != nil }
	text, head := bytes.TrimSpace(data), data[:min(len(data), 1<<16)]
	syntax, isSyntax := errors.AsType[*json.SyntaxError](cause)
	mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](cause)
	switch {
	case len(text) == 0:
		return errors.New("the input is empty; " + showPlan)
	case bytes.HasPrefix(data, []byte("PK\x03\x04")):
		return errors.New("this is a binary plan file; run `terraform show -json` on it")
	case has("@level"):
		return errors.New("this is the log of `terraform plan -json`, which has no values; " + showPlan)
	case has("lineage"):
		return errors.New("this is a raw state file; " + showState + " where it belongs")
	case has("resource") || has("module") || has("terraform"):
		return errors.New("this is Terraform source in JSON syntax; " + showPlan)
	case bytes.HasPrefix(text, []byte("[command]")):
		return errors.New("this was printed by the wrapper of the setup-terraform action; set terraform_wrapper: false")
	case text[0] == '{' && isSyntax:
		line := 1 + bytes.Count(data[:min(syntax.Offset, int64(len(data)))], []byte("\n"))
		return fmt.Errorf("the JSON is cut short or damaged at line %d: %w", line, cause)
	case has("format_version") && isMistyped:
		return fmt.Errorf("%s is a JSON %s, which is not what `terraform show -json` puts there", mistyped.Field, mistyped.Value)
	case isSyntax && humanText.Match(head):
		return errors.New("this is Terraform's output for people, without -json; " + showPlan)
	case isSyntax && hclBlock.Match(head):
		return errors.New("this is Terraform source (HCL); " + showPlan)
	}
	return errors.New("this is not the JSON of a Terraform plan or state; " + showPlan)
}
