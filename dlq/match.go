package dlq

import (
	"bytes"
	"encoding/json"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/theory/jsonpath"

	"github.com/jetbind/jetbind/internal/text/display"
)

// phrase is text to look for. An operator copies it from a page, where JSON is laid
// out and escapes are resolved, so it has to be found however the text is stored.
// One goroutine uses it at a time.
type phrase struct {
	// forms are the folded text, as it was typed and with its escapes resolved.
	forms [][]byte
	// number is set if the text is a number that could be stored with fewer zeros.
	number *value
	// folded is reused from one text to the next.
	folded []byte
}

func newPhrase(text string) *phrase {
	text = strings.TrimSpace(text)
	p := &phrase{forms: [][]byte{fold(nil, []byte(text)), fold(nil, display.Unescape([]byte(text)))}}
	p.forms = slices.DeleteFunc(slices.CompactFunc(p.forms, bytes.Equal), func(form []byte) bool { return len(form) == 0 })
	if decimal.MatchString(text) && strings.Contains(text, ".") && strings.HasSuffix(text, "0") {
		p.number = newValue(text)
	}
	return p
}

func (p *phrase) isIn(text []byte) bool {
	return p.isInAsItIs(text) || bytes.IndexByte(text, '\\') >= 0 && p.isInAsItIs(display.Unescape(text))
}

func (p *phrase) isInAsItIs(text []byte) bool {
	p.folded = fold(p.folded[:0], text)
	return slices.ContainsFunc(p.forms, func(form []byte) bool { return bytes.Contains(p.folded, form) })
}

// fold appends text in lower case, with one space for each run of white space, and
// with none next to the punctuation of JSON.
func fold(folded, text []byte) []byte {
	isPunctuation := func(r rune) bool { return r == ':' || r == ',' || r == '{' || r == '}' || r == '[' || r == ']' }
	previous, spaced := ',', false
	for _, r := range string(text) {
		if r <= ' ' && unicode.IsSpace(r) {
			spaced = true
			continue
		}
		if spaced && !isPunctuation(previous) && !isPunctuation(r) {
			folded = append(folded, ' ')
		}
		folded = utf8.AppendRune(folded, unicode.ToLower(r))
		previous, spaced = r, false
	}
	return folded
}

// decimal matches a number whose exponent is small enough to calculate with.
var decimal = regexp.MustCompile(`^-?\d{1,400}(\.\d{1,400})?([eE][-+]?\d{1,3})?$`)

// value is what a path has to select.
type value struct {
	// readings are what the typed text may stand for. Without any, all values match.
	readings []string
	// number is nil unless the text is one.
	number *big.Rat
}

// newValue allows for what comes along when a value is copied from a page: spaces,
// a comma, and the quotes and escapes of a string.
func newValue(text string) *value {
	if text == "" {
		return &value{}
	}
	trimmed := strings.TrimSpace(text)
	v := &value{readings: []string{text}}
	if trimmed != "" {
		v.readings = append(v.readings, trimmed)
	}
	bare := strings.TrimSuffix(trimmed, ",")
	var unquoted string
	err := json.Unmarshal([]byte(bare), &unquoted)
	if err == nil && bare != "null" {
		v.readings = append(v.readings, unquoted)
	}
	v.number = parseNumber(bare)
	return v
}

func parseNumber(text string) *big.Rat {
	if !decimal.MatchString(text) {
		return nil
	}
	number, _ := new(big.Rat).SetString(text)
	return number
}

// isAt reports whether the path selects the value in a payload. A nil value is nowhere.
func (v *value) isAt(path *jsonpath.Path, payload []byte) bool {
	if v == nil || !v.mayBeIn(payload) {
		return false
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	var document any
	err := decoder.Decode(&document)
	return err == nil && slices.ContainsFunc(path.Select(document), v.is)
}

// mayBeIn spares most payloads the decoding: without escapes, a string is there only
// if its text is. A number has too many spellings for that.
func (v *value) mayBeIn(payload []byte) bool {
	return v.readings == nil || v.number != nil || bytes.IndexByte(payload, '\\') >= 0 ||
		slices.ContainsFunc(v.readings, func(reading string) bool { return bytes.Contains(payload, []byte(reading)) })
}

func (v *value) is(node any) bool {
	if v.readings == nil {
		return true
	}
	switch node := node.(type) {
	case string:
		return slices.Contains(v.readings, node)
	case json.Number:
		number := parseNumber(string(node))
		return v.number != nil && number != nil && v.number.Cmp(number) == 0
	case map[string]any, []any:
		return false
	}
	literal, _ := json.Marshal(node) // true, false or null
	return slices.Contains(v.readings, string(literal))
}
