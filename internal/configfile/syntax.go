package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

var anchorName = regexp.MustCompile(`anchor '.*'`)

// parseDocuments returns the top node of each document in the text.
func parseDocuments(text []byte) (tops []*yaml.Node, err error) {
	documents := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return tops, nil
		}
		if err != nil {
			return nil, err
		}
		tops = append(tops, document.Content[0])
	}
}

// addSyntaxFault explains why the parser refused the text.
//
// Inside braces or brackets, the brace of an unquoted ${NAME} opens a table, and
// the parser blames the line on which the outer one began. So the variable is
// found by trial: it is the first that the text does not parse with.
func (p *Problems) addSyntaxFault(text []byte) {
	references := variable.FindAllIndex(text, -1)
	parseWithFirst := func(n int) error {
		trial := bytes.Clone(text)
		for _, at := range references[n:] {
			copy(trial[at[0]:], bytes.Repeat([]byte("x"), at[1]-at[0]))
		}
		_, err := parseDocuments(trial)
		return err
	}
	err := parseWithFirst(0)
	if err != nil {
		// An unquoted password that starts with * reads as an alias.
		cause := anchorName.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor (quote a value that starts with *)")
		if strings.HasSuffix(cause, "cannot start any token") {
			cause += " (indent with spaces, not tabs, and quote a value that starts with @, % or `)"
		}
		p.Add("not YAML or JSON", "%s", cause)
		return
	}
	culprit := references[sort.Search(len(references)-1, func(i int) bool { return parseWithFirst(i+1) != nil })]
	line := 1 + bytes.Count(text[:culprit[0]], []byte("\n"))
	parts := variable.FindSubmatch(text[culprit[0]:])
	shown := string(parts[1])
	if len(parts[2]) > 0 {
		shown += string(parts[2]) + "…" // The default may be a secret.
	}
	p.Add(fmt.Sprint("line ", line), `inside {} or [], a value with a variable needs quotes: write "${%s}"`, shown)
}
