package asyncapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/jetbind/jetbind/internal/schema"
	"github.com/jetbind/jetbind/provisioning/plan"
)

const schemaPrefix = "#/components/schemas/"

// addSchemas makes a component of each schema and of each of its definitions. In AsyncAPI
// a reference starts from the document, not from the schema that it is in.
func (d *document) addSchemas(schemas map[string]*plan.Schema) error {
	d.Components.Schemas = map[string]*plan.Schema{}
	d.schemaIDs = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		root, err := clone(schemas[name])
		if err != nil {
			return fmt.Errorf("schema %.80q: %w", name, err)
		}
		ids := map[string]string{"": d.addSchema(name, root)}
		d.schemaIDs[name] = ids[""]
		for _, def := range slices.Sorted(maps.Keys(root.Defs)) {
			ids[def] = d.addSchema(name+"."+def, root.Defs[def])
		}
		for part := range schema.Parts(root) {
			if part.Ref != "" {
				part.Ref = schemaPrefix + ids[schema.DefName(part.Ref)]
			}
		}
		root.Defs = nil
	}
	return nil
}

func (d *document) addSchema(name string, s *plan.Schema) (id string) {
	id = schema.FreeName(name, d.Components.Schemas)
	d.Components.Schemas[id] = s
	return id
}

// clone returns a deep copy, since the plan's schemas are shared.
func clone(s *plan.Schema) (*plan.Schema, error) {
	err := schema.Check(s)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	copied := &plan.Schema{}
	return copied, json.Unmarshal(text, copied)
}
