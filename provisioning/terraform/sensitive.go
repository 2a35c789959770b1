package terraform

import "strings"

// secrets keeps what a plan marks as sensitive out of every finding and error. Such a
// value is taken out before anything reads it, and then counts as unknown.
//
// The set holds the sensitive names of streams. Terraform does not mark the id of
// such a stream, although the name is part of it.
type secrets map[string]bool

func findSecrets(docs []*document) secrets {
	found := secrets{}
	for _, doc := range docs {
		for _, r := range doc.resources() {
			if isSensitive(r.Sensitive, r.change, "name") {
				found[r.Values.text("name")] = true
			}
		}
		for _, c := range doc.ResourceChanges {
			if c != nil && isSensitive(nil, c, "name") {
				found[c.Change.Before.text("name")] = true
			}
		}
	}
	delete(found, "")
	return found
}

// hide takes the sensitive values out of a resource, which c changes unless it is nil.
func (s secrets) hide(r *resource, c *change) {
	for attribute := range r.Values {
		isSecretID := attribute == "stream_id" && s[strings.TrimPrefix(r.Values.text(attribute), streamIDPrefix)]
		if isSecretID || isSensitive(r.Sensitive, c, attribute) {
			r.hidden = append(r.hidden, attribute)
			delete(r.Values, attribute)
		}
	}
}

// isSensitive heeds a mark on either side of a change, since the value may be the same on both.
func isSensitive(marks any, c *change, attribute string) bool {
	if isMarked(marks, attribute) {
		return true
	}
	return c != nil && (isMarked(c.Change.BeforeSensitive, attribute) || isMarked(c.Change.AfterSensitive, attribute))
}
