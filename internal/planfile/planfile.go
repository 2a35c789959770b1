// Package planfile reads and writes the file in which a service's plan is committed.
package planfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/internal/text/textfile"
	"github.com/jetbind/jetbind/internal/wire"
	"github.com/jetbind/jetbind/provisioning/plan"
)

// ErrInvalid matches when [Read] is given something other than a plan that it can use.
var ErrInvalid = errors.New("invalid plan file")

const howToWrite = "write one with jetstreamtest.KeepPlanFile or provisioning.WritePlan"

// Write writes indented JSON, the same bytes for the same plan.
func Write(w io.Writer, p plan.Plan) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false) // ">" is in most subjects
	encoder.SetIndent("", "  ")
	return encoder.Encode(p)
}

// Read reads a file of any version up to [plan.Version], and checks its names and subjects.
func Read(r io.Reader) (plan.Plan, error) {
	text, err := textfile.ReadAll(r)
	if err != nil {
		return plan.Plan{}, fmt.Errorf("read the plan file: %w", err)
	}
	var v checker
	p, err := decode(text, &v)
	if err != nil {
		return plan.Plan{}, fmt.Errorf("%w: %s", ErrInvalid, wire.Line(err.Error(), 512))
	}
	err = v.check(p)
	if err != nil {
		return plan.Plan{}, err
	}
	return p, nil
}

func decode(text []byte, v *checker) (plan.Plan, error) {
	version, err := versionOf(text)
	if err != nil {
		return plan.Plan{}, err
	}
	if version == 1 {
		old, err := unmarshal[planV1](text)
		v.heading = " (of version 1, so some places are named as in version 2)"
		return old.upgrade(v), err
	}
	return unmarshal[plan.Plan](text)
}

// versionOf fails unless text is a plan file of a version that can be read.
func versionOf(text []byte) (int, error) {
	var keys map[string]json.RawMessage
	err := json.Unmarshal(text, &keys)
	if err != nil {
		return 0, explainText(text, err)
	}
	var version int
	err = json.Unmarshal(keys["version"], &version)
	switch {
	case keys["version"] == nil, keys["terraform_version"] != nil:
		return 0, fmt.Errorf("it is %s; %s", identifyJSON(keys), howToWrite)
	case err != nil || version < 1:
		return 0, errors.New("its version is not a whole number from 1 up")
	case version > plan.Version:
		return 0, fmt.Errorf("its format is version %d, and this jetbind reads up to %d; upgrade jetbind", version, plan.Version)
	}
	return version, nil
}

// unmarshal skips unknown keys, since a later release may add some within a version.
func unmarshal[P any](text []byte) (P, error) {
	var p P
	err := json.Unmarshal(text, &p)
	if err == nil {
		return p, nil
	}
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	if !isMismatch { // The text is valid JSON, so a type of nats.go has refused its value.
		return p, fmt.Errorf("the config of a stream or a consumer has a value that JetStream does not know (%w); %s", err, howToWrite)
	}
	// The path names embedded Go types too, which are no keys of the file.
	keys := slices.DeleteFunc(strings.Split(mismatch.Field, "."), func(key string) bool { return key != strings.ToLower(key) })
	return p, fmt.Errorf("%s cannot be a JSON %s", strings.Join(keys, "."), mismatch.Value)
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
